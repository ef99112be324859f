"""What a model has learned about its own answers, beside its weights."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
# Softened logits still tell knees apart where the network is sure of their grade.
SOFTENING = 2.0


def softmax(logits: Floats) -> Floats:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def severity(logits: Floats) -> Floats:
    """A place on the scale of class indices, from logits over their temperature."""
    return np.asarray(softmax(logits / SOFTENING) @ np.arange(logits.shape[1]))


@dataclass(frozen=True)
class Reader:
    """Where a site's reader draws the lines between classes, on the scale of `severity`."""

    slope: float
    cuts: list[float]

    def probabilities(self, severities: Floats) -> Floats:
        below = (1 - np.tanh(self.slope * np.subtract.outer(severities, self.cuts) / 2)) / 2
        return np.asarray(np.diff(below, axis=1, prepend=0, append=1))


@dataclass(frozen=True)
class Limits:
    """A range spans the classes of probability `floor` or more. More `risk` asks for review."""

    floor: float
    risk: float
