"""Initial weights: a timm name, a local file, a model folder, the shipped model, or none."""

import difflib
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
from timm.layers import resample_abs_pos_embed
from timm.models import adapt_input_conv
from torch import Tensor

from kneeoa.errors import UserError, one_line
from kneeoa.models import hub
from kneeoa.models.architecture import Architecture
from kneeoa.models.bundle import SHIPPED_MODEL, SHIPPED_NAME, Bundle, load_bundle
from kneeoa.models.growth import can_grow, grow
from kneeoa.models.network import Network, create_backbone
from kneeoa.models.state_files import below, read_state
from kneeoa.storage import checksum
from kneeoa.tasks import Task

PAPER_BACKBONE = "densenet169"


def _as_tuple(names: str | tuple[str, ...]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names


def _tagged(name: str) -> str:
    """A timm name with its weights tag spelled out."""
    known = timm.list_pretrained()
    if name in known:
        return name
    config = timm.get_pretrained_cfg(name) if name in timm.list_models() else None
    if config and config.tag:
        return f"{name}.{config.tag}"
    close = difflib.get_close_matches(name, known, 1)
    hint = f" Did you mean {close[0]}?" if close else ""
    raise UserError(f"{name} is no file, folder or timm weights name.{hint}\n{hub.ALTERNATIVES}")


@dataclass
class InitialWeights:
    """Weights that are found and ready to load.

    `source` is the full name or path. `name` has no path in it, so it is safe to hand on.
    """

    backbone: str
    source: str
    name: str
    file: Path | None = None
    bundle: Bundle | None = None

    def has_head_for(self, network: Network, task: Task) -> bool:
        """Whether the classifier is kept too."""
        if self.bundle is None or self.bundle.task.classes != task.classes:
            return False
        theirs, ours = self.bundle.architecture, network.architecture
        return (theirs.head, theirs.pool) == (ours.head, ours.pool)

    def load_into(self, network: Network, task: Task) -> str:
        """Loads the weights, growing a shallower DenseNet. Returns what it did, for the record."""
        keep_head = False
        if self.bundle:
            whole = {name: torch.tensor(values) for name, values in self.bundle.weights.items()}
            state, parent = below(whole, "backbone."), self.bundle.architecture
            keep_head = self.has_head_for(network, task)
            self._load_front_end(network, parent, below(whole, "front_end."))
        elif self.file is None:
            return "its own initial weights" if network.architecture.own else "random weights"
        elif self.source == self.name:
            source = self.name.split(".")[0]
            state = create_backbone(network.architecture, self.name, self.file).state_dict()
            if source != self.backbone and not source.startswith("densenet"):
                state = {}
        else:
            state = read_state(self.file, network.backbone.state_dict())
        if network.architecture.own:
            try:
                network.backbone.load_state_dict(state)
            except RuntimeError as error:
                cause = one_line(error)
                raise UserError(f"{self.source} does not fit {self.backbone}: {cause}") from error
            return self.name
        grown = self._load_backbone(network, state, keep_head)
        return f"{self.name}, grown into {self.backbone}" if grown else self.name

    def _load_backbone(self, network: Network, state: dict[str, Tensor], keep_head: bool) -> bool:
        own, config = network.backbone.state_dict(), network.backbone.pretrained_cfg
        for name in (f"{conv}.weight" for conv in _as_tuple(config["first_conv"])):
            if name in state and state[name].shape[1] == 3:
                state[name] = adapt_input_conv(1, state[name])
        if growing := can_grow(state, own):
            state = grow(state, own)
        head = tuple(f"{name}." for name in _as_tuple(config["classifier"]))
        for name, tensor in own.items():
            fits = name in state and state[name].shape == tensor.shape
            if name.startswith(head) and not keep_head:
                continue
            if fits:
                own[name] = state[name]
            elif not name.endswith("num_batches_tracked"):
                raise UserError(
                    f"The weights {self.source} do not fit {self.backbone}: they lack a matching "
                    f"{name}. Set model.backbone to their architecture."
                )
        if not growing and self.backbone.startswith("densenet") and can_grow(own, state):
            raise UserError(f"{self.source} is deeper than {self.backbone}. Set model.backbone.")
        network.backbone.load_state_dict(own)
        return growing

    def _load_front_end(
        self, network: Network, parent: Architecture, state: dict[str, Tensor]
    ) -> None:
        if parent.front_end is None:
            return
        if parent.front_end != network.architecture.front_end:
            raise UserError(
                f"{self.source} was trained with the front end {parent.front_end}. "
                "Keep model.front_end on, and model.transformer at those values."
            )
        new, old = (
            [length // parent.front_end.patch for length in own.shape]
            for own in (network.architecture, parent)
        )
        if new != old:
            state["position"] = resample_abs_pos_embed(state["position"].float(), new, old, 0)
        network.front_end.load_state_dict(state)

    def checksum(self) -> str | None:
        return checksum(self.file) if self.file else None


def find_weights(weights: str, backbone: str = "auto", own: bool = False) -> InitialWeights:
    """Finds, and if need be downloads, `weights`. `auto` is the backbone's default in timm.

    An `auto` backbone is that of the weights, except that DenseNet121 grows into DenseNet169.
    With `own`, the backbone is the name of a user's class, and `auto` loads nothing into it.
    """
    if not own and backbone != "auto" and backbone not in timm.list_models():
        close = ", ".join(difflib.get_close_matches(backbone, timm.list_models())) or "resnet18"
        raise UserError(f"model.backbone={backbone} is not a timm model. Did you mean {close}?")

    def backbone_or(usual: str) -> str:
        return usual if backbone == "auto" else backbone

    path = Path(weights).expanduser()
    if weights == "none" or (own and weights == "auto"):
        return InitialWeights(backbone_or(PAPER_BACKBONE), "none", "none")
    if weights == SHIPPED_NAME or (weights != "auto" and path.is_dir()):
        bundle = load_bundle(path)
        if bundle.architecture.own and not own:
            raise UserError(
                f"{weights} holds weights of {bundle.architecture.backbone}. Name that class "
                "with model=custom model.network._target_=MODULE.CLASS."
            )
        shipped = bundle.folder == SHIPPED_MODEL
        start = "a kneeoa model trained from "
        name = start + bundle.initial_weights.removeprefix(start)
        origin = (weights, "the shipped model") if shipped else (str(path.resolve()), name)
        return InitialWeights(backbone_or(bundle.architecture.backbone), *origin, bundle=bundle)
    if weights != "auto" and path.is_file():
        name = f"a file with SHA-256 {checksum(path)[:12]}"  # Its name is anybody's text.
        return InitialWeights(backbone_or(PAPER_BACKBONE), str(path.resolve()), name, path)
    if own:
        raise UserError(
            f"For a network of your own, model.weights={weights} must be a file or run."
        )
    name = _tagged(backbone_or(PAPER_BACKBONE) if weights == "auto" else weights)
    usual = name.split(".")[0].replace("densenet121", PAPER_BACKBONE)
    return InitialWeights(backbone_or(usual), name, name, hub.fetch(name))
