"""Knee osteoarthritis grading from radiographs.

The names here load on first use, so that grading never imports Lightning.
"""

import importlib
from typing import TYPE_CHECKING, Any

from kneeoa.containment import same_environment

if TYPE_CHECKING:
    from kneeoa.errors import UserError
    from kneeoa.inference.finder import Grade
    from kneeoa.inference.grader import Grader
    from kneeoa.models.ordinal import CornHead
    from kneeoa.runs.adapt import Adapted, adapt
    from kneeoa.runs.entry import train
    from kneeoa.runs.evaluate import Evaluation, evaluate
    from kneeoa.runs.stored import Run
    from kneeoa.training.controllers import Macro, Micro
    from kneeoa.training.datamodule import KneeDataModule
    from kneeoa.training.gce import GradualCrossEntropy
    from kneeoa.training.losses import Corn
    from kneeoa.training.module import KneeModule
    from kneeoa.training.stopping import AdaptiveStopping

__all__ = [
    "Adapted",
    "AdaptiveStopping",
    "Corn",
    "CornHead",
    "Evaluation",
    "Grade",
    "Grader",
    "GradualCrossEntropy",
    "KneeDataModule",
    "KneeModule",
    "Macro",
    "Micro",
    "Run",
    "UserError",
    "adapt",
    "evaluate",
    "train",
]

_HOMES = {
    "Adapted": "runs.adapt",
    "AdaptiveStopping": "training.stopping",
    "Corn": "training.losses",
    "CornHead": "models.ordinal",
    "Evaluation": "runs.evaluate",
    "Grade": "inference.finder",
    "Grader": "inference.grader",
    "GradualCrossEntropy": "training.gce",
    "KneeDataModule": "training.datamodule",
    "KneeModule": "training.module",
    "Macro": "training.controllers",
    "Micro": "training.controllers",
    "Run": "runs.stored",
    "UserError": "errors",
    "adapt": "runs.adapt",
    "evaluate": "runs.evaluate",
    "train": "runs.entry",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kneeoa' has no attribute {name!r}")
    with same_environment():  # OpenCV and others set variables as they are imported.
        return getattr(importlib.import_module(f"kneeoa.{_HOMES[name]}"), name)
