"""Temperature scaling, and how well confidence matches accuracy."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from kneeoa.inference.certainty import fit_limits
from kneeoa.models.bundle import Bundle

BINS = 10
# A small validation split with no error would drive the temperature to zero.
_LIMITS = (0.5, 5.0)


def fit_temperature(labels: NDArray[np.int64], logits: NDArray[np.float64]) -> float:
    """The divisor of the logits with the least cross-entropy. It changes no prediction."""

    def loss(temperature: float) -> float:
        return float(-log_softmax(logits / temperature, axis=1)[range(len(labels)), labels].mean())

    return round(float(minimize_scalar(loss, bounds=_LIMITS, method="bounded").x), 4)


def calibrate(bundle: Bundle, labels: NDArray[np.int64], logits: NDArray[np.float64]) -> None:
    """Sets the temperature, and then the limits of the ranges."""
    bundle.temperature = fit_temperature(labels, logits)
    bundle.limits = fit_limits(labels, bundle.calibrated(logits))


def confidence_bins(probabilities: NDArray[np.float64]) -> NDArray[np.int64]:
    """Which of the equal-width bins each prediction's confidence falls in."""
    return np.asarray(np.minimum(probabilities.max(axis=1) * BINS, BINS - 1), np.int64)
