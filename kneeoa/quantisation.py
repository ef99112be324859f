"""Preparing a DenseNet for 8-bit arithmetic, without calibration images.

Each convolution after the stem reads a BatchNorm and a ReLU, whose scale and shift bound every
channel. Dividing a channel by its bound, and multiplying its weights by it, changes no result and
gives all channels the same range.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_AFTER_NORM = re.compile(r"backbone\.features\.\w+(\.denselayer\d+)?\.conv[12]?\.weight")
_DEVIATIONS = 10
# Seven bits: with eight, processors without VNNI overflow when they add two products.
_LARGEST_WEIGHT = 63
Floats = NDArray[np.float32]


def quantise(weights: Mapping[str, NDArray[Any]]) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """The weights, and each output channel's step for those that are now whole numbers.

    The input of such a convolution lies between 0 and 1.
    """
    own, steps = {name: values.astype(np.float32) for name, values in weights.items()}, {}
    for name in filter(_AFTER_NORM.fullmatch, weights):
        scale = name.replace("conv", "norm")
        shift = scale.replace("weight", "bias")
        bounds = np.maximum(own[shift] + _DEVIATIONS * np.abs(own[scale]), 1e-6)
        own[scale], own[shift] = own[scale] / bounds, own[shift] / bounds
        kernel = own[name] * bounds[:, None, None]
        steps[name] = np.abs(kernel).max((1, 2, 3), keepdims=True) / _LARGEST_WEIGHT + 1e-20
        own[name] = np.rint(kernel / steps[name])
    return own, steps
