"""Preparing a DenseNet for 8-bit arithmetic, without calibration images.

Each convolution after the stem reads a BatchNorm and a ReLU, whose scale and shift bound every
channel. Dividing a channel by its bound, and multiplying its weights by it, changes no result and
gives all channels the same range. They also give its mean, and so what rounding the weights adds to
an output on average, which a bias takes away again.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Not the first two layers, whose rounding moves the answer more than all the others' does.
_AFTER_NORM = re.compile(
    r"backbone\.features\.(?!denseblock1\.denselayer[12])\w+(\.denselayer\d+)?\.conv[12]?\.weight"
)
_DEVIATIONS = 13
# Processors without VNNI clip a sum of two products at 2**15, which only inputs beyond half their
# bound can reach.
_LARGEST_WEIGHT = 127
Floats = NDArray[np.float32]


class Rounding(NamedTuple):
    """For each output channel of a convolution whose weights are whole numbers."""

    steps: Floats
    biases: Floats


def _mean_after_relu(mean: Floats, deviation: Floats) -> Floats:
    """That of a normal distribution, with a logistic one standing in."""
    width = np.abs(deviation) / 1.7 + 1e-12
    return np.asarray(width * np.logaddexp(0, mean / width))


def quantisable(names: Iterable[str]) -> list[str]:
    return [*filter(_AFTER_NORM.fullmatch, names)]


def quantise(weights: Mapping[str, NDArray[Any]]) -> tuple[dict[str, Floats], dict[str, Rounding]]:
    """The weights, and the rounding of those that are now whole numbers.

    The input of such a convolution lies between 0 and 1.
    """
    own, roundings = {name: values.astype(np.float32) for name, values in weights.items()}, {}
    for name in quantisable(weights):
        scale = name.replace("conv", "norm")
        shift = scale.replace("weight", "bias")
        bounds = np.maximum(own[shift] + _DEVIATIONS * np.abs(own[scale]), 1e-6)
        own[scale], own[shift] = own[scale] / bounds, own[shift] / bounds
        kernel = own[name] * bounds[:, None, None]
        steps = np.abs(kernel).max((1, 2, 3), keepdims=True) / _LARGEST_WEIGHT + 1e-20
        own[name] = np.rint(kernel / steps)
        means = _mean_after_relu(own[shift], own[scale])
        biases = np.einsum("oihw,i->o", kernel - own[name] * steps, means)
        roundings[name] = Rounding(steps, biases[None, :, None, None])
    return own, roundings
