"""The composed config as typed settings, checked once. conf/ has the defaults and meanings."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field, ValidationError, model_validator

from kneeoa.data.framing import Framing
from kneeoa.data.options import Options, SourceOptions, SplitOptions, Texts
from kneeoa.errors import UserError, listing
from kneeoa.evaluation.report_options import ReportOptions
from kneeoa.imaging.preprocessing import FRAME
from kneeoa.models.architecture import Head, Pool
from kneeoa.runs.stored import flatten
from kneeoa.tasks import Task

Auto = Literal["auto"]
Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Amount = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]


def _names_a_class(part: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(part.get("_target_"), str) or part["_target_"] == "???":
        raise ValueError("needs the class to use, as _target_=MODULE.CLASS")
    return part


# A class and its arguments.
Part = Annotated[dict[str, Any], AfterValidator(_names_a_class)]
Sources = str | dict[str, Any] | list[str | dict[str, Any]]


class AugmentSettings(Options):
    flip: bool | Auto
    rotate: Annotated[float, Field(ge=0, le=180)]
    shift: tuple[Share, Share]
    scale: tuple[Positive, Positive]
    keep_ratio: bool
    interpolation: Literal["linear", "cubic"]
    gamma: Share
    look: Annotated[float, Field(ge=0, le=1)]
    handling: Annotated[float, Field(ge=0, le=1)]
    mixup: Amount
    copies_only: bool


class DataSettings(SourceOptions, SplitOptions):
    source: Sources | None
    external: dict[str, Sources] = {}  # noqa: RUF012 (pydantic copies defaults)
    kaggle: str | None
    phantoms: Annotated[int, Field(ge=20)]
    size: Annotated[int, Field(ge=32, le=2048)] | Auto
    framing: Framing
    band: tuple[Natural, Natural] | Auto
    one_side: bool | Auto
    fix_negatives: bool
    per_grade: Count | None
    balance: Annotated[float, Field(ge=0, le=1)]
    fixed_subset: bool
    epoch_passes: Positive
    min_steps: Count
    # BatchNorm cannot train on one image.
    batch_size: Annotated[int, Field(ge=2)]
    workers: Natural | Auto
    augment: AugmentSettings
    transforms: list[Part] = []  # noqa: RUF012

    @model_validator(mode="after")
    def _ordered(self) -> DataSettings:
        if self.band != "auto" and not self.band[0] < self.band[1] <= FRAME:
            raise ValueError(f"data.band needs a top row, then a bottom row of at most {FRAME}")
        if self.augment.scale[0] > self.augment.scale[1]:
            raise ValueError("data.augment.scale needs the smaller factor first")
        if odd := [name for name in self.external if not re.fullmatch(r"\w[\w-]*", name)]:
            raise ValueError(f"data.external needs names of letters and digits, not {odd[0]}")
        return self


class TransformerSettings(Options):
    patch: Count
    width: Count
    depth: Count
    heads: Count


class ModelSettings(Options):
    weights: str
    backbone: str
    network: Part | None = None
    head: Head = "softmax"
    dropout: Share
    front_end: bool
    transformer: TransformerSettings
    mirror: bool | Auto
    pool: Pool | Auto
    freeze: Natural | Auto
    front_end_epochs: Natural | Auto | None
    classifier: Literal["shares", "random"]
    blur: Annotated[float, Field(ge=0, le=2)]

    @model_validator(mode="after")
    def _divisible(self) -> ModelSettings:
        if self.transformer.width % self.transformer.heads:
            raise ValueError("model.transformer.width must be a multiple of its heads")
        if self.network and (
            self.dropout or self.backbone not in ("auto", self.network["_target_"])
        ):
            raise ValueError("model.backbone and model.dropout are for timm, not for model.network")
        return self


class LossSettings(Options):
    name: Literal["gce", "cross_entropy"]
    gradient: Literal["mean", "delta"]
    label_smoothing: Share
    ordinal: Amount
    criterion: Part | None = None
    teachers: Texts
    teacher_share: Annotated[float, Field(gt=0, le=1)]
    consistency: Amount

    @model_validator(mode="after")
    def _has_delta(self) -> LossSettings:
        if self.gradient == "delta" and self.name != "gce":
            raise ValueError("loss.gradient=delta needs loss=gce")
        for name in ("label_smoothing", "ordinal"):
            if self.criterion and getattr(self, name):
                raise ValueError(f"loss.{name} must be 0 with a criterion, as in loss=custom")
        return self


class MacroSettings(Options):
    enabled: bool
    warmup: Count | Auto
    window: Count | Literal["relative"] | None
    tolerance: Amount | Auto
    confirm: Count
    batch_growth: Annotated[float, Field(ge=1)] | Auto
    max_batch_size: Count | Auto


class MicroSettings(Options):
    enabled: bool
    watch: Literal["gce", "val"]
    probe_size: Annotated[int, Field(ge=2)]
    interval: Count
    min_share: Share
    evidence: Amount


class StoppingSettings(Options):
    monitor: Literal["loss", "accuracy", "qwk"]
    calibrated: bool | Auto
    static_patience: Count | None
    macro: MacroSettings
    micro: MicroSettings

    @property
    def kept_by(self) -> str:
        """The validation score that picks the weights."""
        return "calibrated_loss" if self.calibrated and self.monitor == "loss" else self.monitor


class OptimSettings(Options):
    name: str
    lr: Positive
    front_end_rate: Positive
    classifier_rate: Positive | Auto
    betas: tuple[Share, Share] | None
    clip_norm: Positive | None
    weight_decay: Amount
    warmup_steps: Natural
    schedule: Literal["constant", "cosine"]
    cooldown: Amount | Auto
    averaging: Share
    optimizer: Part | None = None

    @model_validator(mode="after")
    def _said_once(self) -> OptimSettings:
        if twice := sorted({"lr", "weight_decay"} & {*(self.optimizer or ())}):
            raise ValueError(f"set optim.{twice[0]}, not optim.optimizer.{twice[0]}")
        return self


class SchedulerSettings(Options):
    """Further keys are the scheduler's `_target_` and arguments."""

    model_config = ConfigDict(extra="allow")
    interval: Literal["auto", "epoch", "step"] = "auto"
    monitor: Literal["val_loss", "val_accuracy", "val_qwk"] = "val_loss"

    @model_validator(mode="after")
    def _whole(self) -> SchedulerSettings:
        if self.model_extra:
            _names_a_class(self.model_extra)
        return self


class TrainerSettings(Options):
    """Further keys go to Lightning's Trainer."""

    model_config = ConfigDict(extra="allow")
    accelerator: Literal["auto", "cpu", "cuda", "gpu", "mps"]
    devices: Count | Auto
    precision: Literal["auto", "bf16-mixed", "16-mixed", "32-true", "32"]
    max_epochs: Count
    max_time: str | dict[str, float] | None = None
    compile: bool


class LoggerSettings(Options):
    """Further keys are loggers of the user's own."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Part]
    names: list[Literal["csv", "tensorboard", "wandb", "mlflow"]]
    wandb: dict[str, Any] = {}  # noqa: RUF012
    mlflow: dict[str, Any] = {}  # noqa: RUF012


class Settings(Options):
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    test: bool
    resume: None
    synthetic: bool = False
    task: Task
    data: DataSettings
    model: ModelSettings
    loss: LossSettings
    stopping: StoppingSettings
    optim: OptimSettings
    scheduler: SchedulerSettings = SchedulerSettings()
    callbacks: dict[str, Part] = {}  # noqa: RUF012
    trainer: TrainerSettings
    logger: LoggerSettings
    report: ReportOptions

    @model_validator(mode="after")
    def _tiled(self) -> Settings:
        size, patch = self.data.size, self.model.transformer.patch
        if self.model.front_end and size != "auto" and size % patch:
            raise ValueError(f"data.size={size} must be a multiple of the patch size, {patch}")
        return self

    @property
    def has_own_parts(self) -> bool:
        return any(targets(self.model_dump()))


def targets(config: object) -> Iterator[str]:
    """The class names in a config, however deep."""
    if isinstance(config, dict):
        yield from (str(value) for key, value in config.items() if key == "_target_")
        config = [*config.values()]
    if isinstance(config, list | tuple):
        for item in config:
            yield from targets(item)


def parse_settings(config: dict[str, Any]) -> Settings:
    """Raises one UserError that names each impossible value."""
    try:
        return Settings.model_validate(config)
    except ValidationError as error:
        given, faults = flatten(config), dict[str, list[str]]()
        for fault in error.errors():
            place = ".".join(map(str, fault["loc"]))
            key = next((key for key in given if f"{place}.".startswith(f"{key}.")), None)
            why = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
            why = "is not a setting" if fault["type"] == "extra_forbidden" else why
            faults.setdefault(f"{key}={given[key]}" if key else place, []).append(why)
        lines = [f"{key or 'config'}: {', or '.join(whys)}" for key, whys in faults.items()]
        raise UserError(f"Mend these settings:{listing(lines)}") from None
