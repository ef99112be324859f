"""Telling a radiograph's own greys from what was drawn: markers, hot pixels, pages of text."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.float32]
Mask = NDArray[np.bool_]


def thinned(image: NDArray[Any], side: int = 128) -> NDArray[Any]:
    """Every nth row and column, which leaves the values as they are."""
    step = max(1, round(image.size**0.5 / side))
    return np.ascontiguousarray(image[::step, ::step])


def _is_flat(image: Image, side: int) -> Mask:
    square = np.ones((side, side), np.uint8)
    return np.asarray(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, square) == 0)


def _own_range(sample: Image) -> tuple[float, float] | None:
    """The greys of what has texture. A median drops hot pixels, and what is drawn is flat."""
    smooth = cv2.medianBlur(sample, 3).astype(np.float32, copy=False)
    middle = np.median(smooth)
    ends = middle + 0.98 * (np.array([smooth.min(), smooth.max()]) - middle)
    drawn = _is_flat(smooth, 3) | (smooth <= ends[0]) | (smooth >= ends[1])
    # The soft edge of a letter has every grey.
    own = smooth[cv2.dilate(drawn.astype(np.uint8), np.ones((5, 5), np.uint8)) == 0]
    if own.size < max(100, sample.size / 100):
        return None
    low, high = np.percentile(own, [0.1, 99.9])
    return float(low), float(high)


def without_outliers(image: Image) -> tuple[Image, Mask | None]:
    """Mends pixels that lie further outside the radiograph's grey range than that range is wide.

    A hot or dead pixel takes its neighbours' value, and a marker becomes as white as bone, as it is
    in an 8-bit picture. Also returns which pixels these were, if any.
    """
    sample = thinned(image)
    if not (own := _own_range(sample)):
        return image, None
    (low, high), least, most = own, image.min(), image.max()
    span = high - low
    floor = low - span / 4 if low - least > span else least
    ceiling = high + span / 4 if most - high > span else most
    if not span or (floor, ceiling) == (least, most):
        return image, None
    # An 8-bit picture that was saved with more bits must stay the same picture.
    if most - least < 1.5 * 255 * np.median(np.diff(np.unique(sample))):
        return image, None
    far = (image < floor) | (image > ceiling)
    return np.where(far, cv2.medianBlur(image, 3).clip(low, high), image), far


def is_page(image: Image) -> bool:
    """Whether this is print on a plain ground, with no area of continuous tone."""
    sample = thinned(image, 512)
    if not (span := np.ptp(sample)):
        return False
    ground = (np.abs(sample - np.median(sample)) < 0.03 * span) | _is_flat(sample, 5)
    side = max(16, min(sample.shape) // 10)
    return bool(cv2.blur(ground.astype(np.float32), (side, side)).min() > 0.25)
