"""A run's loggers. Those that send anything get settings and aggregates, and no free text."""

import importlib.util
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import (
    CSVLogger,
    Logger,
    MLFlowLogger,
    TensorBoardLogger,
    WandbLogger,
)

from kneeoa.errors import UserError
from kneeoa.evaluation.metrics import HEADLINE
from kneeoa.runs import ranks
from kneeoa.runs.labels import public_settings
from kneeoa.runs.parts import build, trying
from kneeoa.runs.settings import LoggerSettings
from kneeoa.storage import private_folder, write_text

# By default the clients also send the command line, the terminal's text, paths and user names.
_WANDB_PRIVACY = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "disable_job_creation": True,
    "host": "unknown",
    "program": "kneeoa",
    "program_abspath": "kneeoa",
    "program_relpath": "kneeoa",
    "save_code": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}
_MLFLOW_PRIVACY = dict.fromkeys(
    (f"mlflow.{tag}" for tag in ("user", "source.name", "source.git.repoURL", "source.git.branch")),
    "kneeoa",
)


class Tracking:
    """Opens the loggers on first use. `logs` keeps each service's id, for a resumed run."""

    def __init__(self, choice: LoggerSettings, logs: Path):
        self._choice, self._logs = choice, logs
        self.settings: dict[str, Any] = {}  # by dotted key, once they are resolved
        for name in {*choice.names} - {"csv"}:
            if not importlib.util.find_spec(name):
                raise UserError(f"logger={name} needs its library: pip install {name}")
        extra = (choice.model_extra or {}).items()
        self._own = [build(part, f"logger.{name}", Logger) for name, part in extra]

    def _stored_id(self, service: str) -> str | None:
        path = self._logs / f"{service}-id.txt"
        return path.read_text() if path.exists() else None

    def _wandb(self) -> Logger:
        os.environ["WANDB_ERROR_REPORTING"] = "false"
        options = {**self._choice.wandb}
        options["settings"] = _WANDB_PRIVACY | options.get("settings", {})
        own = self._stored_id("wandb") or secrets.token_hex(6)
        logger = WandbLogger(**{"save_dir": self._logs, "id": own, **options})
        write_text(self._logs / "wandb-id.txt", own)
        return logger

    def _mlflow(self) -> Logger:
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        store = os.environ.get("MLFLOW_TRACKING_URI")
        store = store or f"sqlite:///{private_folder(self._logs) / 'mlflow.db'}"
        options = {"tracking_uri": store, **self._choice.mlflow}
        options["tags"] = _MLFLOW_PRIVACY | options.get("tags", {})
        logger = MLFlowLogger(**{"run_id": self._stored_id("mlflow"), **options})
        write_text(self._logs / "mlflow-id.txt", str(logger.run_id))
        return logger

    @cached_property
    def _services(self) -> list[Logger]:
        """The loggers that also get the settings and the final scores."""
        opened = [*self._own]
        for name, create in {"wandb": self._wandb, "mlflow": self._mlflow}.items():
            if name in self._choice.names and ranks.is_first():
                with trying(f"logger={name} cannot start"):
                    opened.append(logger := create())
                    _ = getattr(logger, "experiment", None)  # This connects.
        for logger in opened:
            if not (isinstance(logger, MLFlowLogger) and self._has_parameters(logger)):
                logger.log_hyperparams(public_settings(self.settings))
        return opened

    @staticmethod
    def _has_parameters(logger: MLFlowLogger) -> bool:
        """MLflow refuses to change them, as a run that resumes on another device would."""
        return bool(logger.experiment.get_run(str(logger.run_id)).data.params)

    def loggers(self) -> list[Logger]:
        files: list[Logger] = [CSVLogger(self._logs, "csv")] if "csv" in self._choice.names else []
        if "tensorboard" in self._choice.names:
            files.append(TensorBoardLogger(self._logs, "tensorboard", default_hp_metric=False))
        return [*files, *self._services]

    def log_scores(self, metrics: dict[str, Any]) -> None:
        scored: dict[str, Any] = {
            split: metrics[split] for split in ("val", "test") if split in metrics
        }
        scored |= {f"external/{name}": own for name, own in metrics.get("external", {}).items()}
        numbers = {
            f"final/{split}/{name}": own[name]
            for split, own in scored.items()
            for name in ("n", *HEADLINE)
            if own[name] is not None
        }
        for logger in self._services:
            logger.log_metrics(numbers)
            logger.finalize("success")

    @contextmanager
    def closing(self) -> Iterator[None]:
        """Ends W&B's run, which the next job of a sweep would otherwise go on with."""
        failed = True
        try:
            yield
            failed = False
        finally:
            for logger in self.__dict__.get("_services", []):
                if isinstance(logger, WandbLogger):
                    logger.experiment.finish(exit_code=int(failed))
