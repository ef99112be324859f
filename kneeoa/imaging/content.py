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


def union(*masks: Mask | None) -> Mask | None:
    given = [mask for mask in masks if mask is not None]
    return np.logical_or.reduce(given) if given else None


def _is_flat(image: Image, side: int) -> Mask:
    square = np.ones((side, side), np.uint8)
    return np.asarray(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, square) == 0)


def _grown(mask: Mask, side: int) -> Mask:
    return np.asarray(cv2.dilate(mask.astype(np.uint8), np.ones((side, side), np.uint8)) > 0)


def _own_range(sample: Image) -> tuple[float, float] | None:
    """The greys of what has texture. A median drops hot pixels, and what is drawn is flat."""
    if (flat := _is_flat(sample, 3)).all():
        return None
    middle = np.median(sample[~flat])
    ends = middle + 0.98 * (np.array([sample.min(), sample.max()]) - middle)
    # The soft edge of a letter has every grey, so what borders on these goes too.
    drawn = _grown(flat, 5) | _grown((sample <= ends[0]) | (sample >= ends[1]), 3)
    own = cv2.medianBlur(sample, 5)[~drawn]
    if own.size < max(100, sample.size / 100):
        return None
    low, high = np.percentile(own, [0.1, 99.9])
    return float(low), float(high)


def _specks(image: Image, sample: Image, end: float, span: float) -> Mask | None:
    """Hot or dead pixels within the grey range, which show by being many, alone and at its end."""
    ring = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)

    def alone(picture: Image) -> int:
        away = np.abs(picture - end)
        return int(np.count_nonzero((away == 0) & (cv2.erode(away, ring) > span / 4)))

    if alone(sample) < 2 or alone(image) < max(16, image.size / 20_000):
        return None
    at_end = image == end
    return np.asarray(at_end & (cv2.filter2D(at_end.astype(np.uint8), -1, ring) < 3))


def _filled(image: Image, far: Mask, low: float, high: float) -> Image:
    """Specks and strokes take the greys round them. An area may be metal, so is only clipped."""
    stroke = max(3, min(image.shape) // 25) | 1
    areas = cv2.morphologyEx(far.astype(np.uint8), cv2.MORPH_OPEN, np.ones((stroke, stroke), "u1"))
    filled, open_ = np.where(far, image.clip(low, high), image), far & (areas == 0)
    known, weights, side = np.where(far, 0, image), (~far).astype(np.float32), 3
    while open_.any() and side < 4 * stroke:
        total, weight = (cv2.blur(picture, (side, side)) for picture in (known, weights))
        now = open_ & (weight > 0.2)
        filled[now], open_, side = total[now] / weight[now], open_ & ~now, 2 * side - 1
    return filled


def without_outliers(image: Image) -> tuple[Image, Mask | None]:
    """Mends specks, and what lies further outside the radiograph's grey range than that is wide.

    Also returns which pixels these were, if any.
    """
    sample = thinned(image)
    own = _own_range(sample)
    if not own or not (span := own[1] - own[0]):
        return image, None
    (low, high), (least, most, *_) = own, cv2.minMaxLoc(image)
    # An 8-bit picture that was saved with more bits must stay the same picture.
    if most - least < 1.5 * 255 * np.median(np.diff(np.unique(sample))):
        return image, None
    found = [
        image < low - span / 4 if low - least > span else _specks(image, sample, least, span),
        image > high + span / 4 if most - high > span else _specks(image, sample, most, span),
    ]
    if (far := union(*found)) is None:
        return image, None
    return _filled(image, far, low, high), far


def inside_border(image: Image) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of what a plain border on all four sides leaves."""
    whole = 0, 0, image.shape[1], image.shape[0]
    rim = np.r_[image[0], image[-1], image[:, 0], image[:, -1]]
    margin = 0.02 * np.ptp(thinned(image))  # for JPEG
    if np.ptp(rim) >= margin:
        return whole
    level = np.median(rim)
    plain = cv2.inRange(image, np.array(level - margin), np.array(level + margin))
    left, top, width, height = cv2.boundingRect(cv2.bitwise_not(plain))
    return (left, top, left + width, top + height) if min(width, height) >= 32 else whole


def is_page(image: Image) -> bool:
    """Whether this is print on a plain ground, with no area of continuous tone."""
    sample = thinned(image, 512)
    if not (span := np.ptp(sample)):
        return False
    ground = (np.abs(sample - np.median(sample)) < 0.03 * span) | _is_flat(sample, 5)
    side = max(16, min(sample.shape) // 10)
    return bool(cv2.blur(ground.astype(np.float32), (side, side)).min() > 0.25)
