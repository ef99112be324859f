"""Knee osteoarthritis grading from radiographs.

The names here load on first use, so that grading never imports Lightning.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kneeoa.errors import UserError
    from kneeoa.inference.grader import Grade, Grader
    from kneeoa.training.controllers import Macro, Micro
    from kneeoa.training.gce import GradualCrossEntropy
    from kneeoa.training.stopping import AdaptiveStopping

__all__ = [
    "AdaptiveStopping",
    "Grade",
    "Grader",
    "GradualCrossEntropy",
    "Macro",
    "Micro",
    "UserError",
]

_HOMES = {
    "AdaptiveStopping": "training.stopping",
    "Grade": "inference.grader",
    "Grader": "inference.grader",
    "GradualCrossEntropy": "training.gce",
    "Macro": "training.controllers",
    "Micro": "training.controllers",
    "UserError": "errors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kneeoa' has no attribute {name!r}")
    return getattr(importlib.import_module(f"kneeoa.{_HOMES[name]}"), name)
