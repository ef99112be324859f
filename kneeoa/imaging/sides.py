"""Which way a framed knee faces, from its pixels.

A template weighs the differences between the picture's left half and its mirrored right half. A
mirror image has the opposite sum, so a knee and its mirror image are turned into the same picture.
"""

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from kneeoa.storage import SHIPPED

# The template is the hexadecimal of this many signed bytes, row by row.
SHAPE = (28, 14)
SHIPPED_SIDES = SHIPPED / "sides.txt"


def shipped_sides() -> str:
    return "".join(SHIPPED_SIDES.read_text("ascii").split())


@cache
def half_weights(template: str, size: int) -> NDArray[np.float32]:
    """The template over the left half of a square of `size`."""
    cells = np.frombuffer(bytes.fromhex(template), np.int8).reshape(SHAPE).astype(np.float32)
    return np.asarray(cv2.resize(cells, (size // 2, size), interpolation=cv2.INTER_NEAREST_EXACT))


def is_other_side(square: NDArray[np.uint8], template: str) -> bool:
    """Whether the knee must be mirrored to face as the others do."""
    weights, half = half_weights(template, len(square)), len(square) // 2
    differences = np.subtract(square[:, :half], square[:, : -half - 1 : -1], dtype=np.float32)
    return bool((differences * weights).sum(dtype=np.float64) < 0)
