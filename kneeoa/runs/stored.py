"""Reading finished, failed and unfinished runs back from their folders."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import yaml

from kneeoa.data.options import SourceOptions
from kneeoa.errors import UserError
from kneeoa.spreadsheet import read_csv
from kneeoa.storage import check_format, read_json

# Version 1 has no `directory` or `ids_known`, and its fingerprints may come from another decoder.
FORMAT_VERSION = 2
CONFIG_FILE, RECORD_FILE, HISTORY_FILE = "config.yaml", "run.json", "history.csv"
METRICS_FILE, FAILURE_FILE = "metrics.json", "failure.json"
# In the name of a sweep's job whose config or data has changed since it ran.
SUPERSEDED = ".superseded-"
# Settings that a run stored by an earlier release may lack, at the values with which it behaved.
_LATER_SETTINGS: dict[str, Any] = {
    **{f"data.{name}": value for name, value in SourceOptions()},
    "data.balance": 0.0,
    "data.one_side": False,
    "data.augment.interpolation": "linear",
    "data.augment.look": 0.0,
    "data.augment.handling": 0.0,
    "data.augment.mixup": 0.0,
    "data.transforms": [],
    "model.mirror": False,
    "model.network": None,
    "model.head": "softmax",
    "model.pool": "avg",
    "model.classifier": "random",
    "loss.ordinal": 0.0,
    "loss.criterion": None,
    "loss.teachers": [],
    "loss.teacher_share": 0.9,
    "loss.consistency": 0.0,
    "model.blur": 0.0,
    "optim.classifier_rate": 1.0,
    "optim.optimizer": None,
    "scheduler": {"interval": "auto", "monitor": "val_loss"},
    "stopping.calibrated": False,
    "stopping.macro.window": None,
    "trainer.max_time": None,
}


def flatten(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= (
            flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def read_config(folder: Path) -> dict[str, Any]:
    try:
        config = dict(yaml.safe_load((folder / CONFIG_FILE).read_bytes()))
        for key, value in _LATER_SETTINGS.items():
            *groups, name = key.split(".")
            reduce(getitem, groups, config).setdefault(name, deepcopy(value))
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{folder / CONFIG_FILE} is damaged: {error}") from error
    return config


def read_record(folder: Path) -> dict[str, Any] | None:
    """Versions, commit, weights and data fingerprints; None before the data has been read."""
    if not (path := folder / RECORD_FILE).exists():
        return None
    record: dict[str, Any] = read_json(path)
    check_format(record.get("format_version"), FORMAT_VERSION, path)
    return record


def _cell(text: str) -> int | float | str | None:
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        return text or None


@dataclass(frozen=True)
class Run:
    """A run's folder, read back.

    Attributes:
        settings: The resolved settings, by their dotted keys.
        record: As in run.json.
        metrics: As in metrics.json, such as `metrics["test"]["qwk"]`. Empty if it failed.
        failure: Empty for a run that finished well.
    """

    path: Path
    settings: dict[str, Any] = field(repr=False)
    record: dict[str, Any] = field(repr=False)
    metrics: dict[str, Any] = field(repr=False)
    failure: str

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def history(self) -> list[dict[str, Any]]:
        """The rows of history.csv, with numbers as numbers and None for an empty cell."""
        rows = read_csv(self.path / HISTORY_FILE)
        return [{name: _cell(text) for name, text in row.items()} for row in rows]


def read_run(path: Path) -> Run:
    failed = read_json(path / FAILURE_FILE) if (path / FAILURE_FILE).exists() else {}
    config = read_config(path) if (path / CONFIG_FILE).exists() else failed["config"]
    metrics = read_json(path / METRICS_FILE) if (path / METRICS_FILE).exists() else {}
    failure = failed.get("error") or ("" if metrics else "unfinished")
    failure = metrics["stop_reason"] if metrics.get("diverged") else failure
    return Run(path, flatten(config), read_record(path) or {}, {} if failure else metrics, failure)


def find_runs(paths: Iterable[Path]) -> list[Run]:
    """The runs at or below each path."""
    folders: dict[Path, None] = {}
    for path in paths:
        markers = [*path.rglob(CONFIG_FILE), *path.rglob(FAILURE_FILE)]
        inside = {m.parent for m in markers if SUPERSEDED not in str(m.relative_to(path))}
        inside = {folder for folder in inside if folder.name != ".hydra"}
        if not inside:
            raise UserError(f"{path} holds no runs. Name a run's or a sweep's folder.")
        ordered = sorted(inside, key=lambda folder: (folder.parent, folder.name.zfill(9)))
        folders |= dict.fromkeys(folder.resolve() for folder in ordered)
    return [read_run(folder) for folder in folders]
