"""Recognising a radiograph by its grain, wherever a copy has moved it.

A few landmarks say how a picture would lie on the original. The signs of the finest detail then
say whether it is the original: two knees share their outline, but not their grain.

Model folders store sketches, so a change to `SKETCH`, or to how one is made, needs new file names.
"""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from kneeoa.imaging.boxes import Box, Knee, cut, resized
from kneeoa.imaging.locator import Image

_SIDE, _KEPT, _SPOTS = 128, 15, 1024
# Landmarks are sought in the picture at each of these sides, and a sketch's at the middle one.
_SIDES = (73, 84, 96, 110, 127)
_COUNTS = [side**2 // 90 for side in _SIDES]
# So many at each side are also described as if the picture were tilted, either way.
_TILTED, _TILT = 32, math.radians(8)
# `bits` are signs of detail round the `place`, which is in 256ths of the picture. Zero is none.
_LANDMARK = np.dtype([("bits", "<u8"), ("place", np.uint8, 2)])
SKETCH = np.dtype([("landmarks", _LANDMARK, _KEPT), ("grain", np.uint8, _SPOTS // 8)])
VIEW = np.dtype(
    [
        ("sketch", SKETCH),
        ("landmarks", _LANDMARK, sum(_COUNTS) + 2 * _TILTED * len(_SIDES)),
        ("pixels", np.uint8, (_SIDE, _SIDE)),
    ]
)
# The `agreement` of an exact copy is about 25.
SAME_GRAIN = 9
# A byte for each column, so that swapping the bytes mirrors a landmark.
_AROUND = (np.mgrid[:8, :8].reshape(2, -1).T - 3.5) @ [2.2, 2.2j]
# Evenly spread over the middle, in no rows: a grid could beat with a JPEG's blocks.
_PLACES = 0.15 + 0.7 * ((np.arange(_SPOTS)[:, None] + 0.5) * [1 / _SPOTS, (5**0.5 - 1) / 2] % 1)


def _blurred(image: Image, sigma: float) -> Image:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma))


def _detail(image: Image, sigma: float) -> Image:
    smooth = _blurred(image, sigma)
    return smooth - _blurred(smooth, 1.1 * sigma)


def _grain(image: Image) -> Image:
    """Blind to what runs across or down: the joint line, the shafts, a grid, a JPEG's blocks."""
    return np.asarray(cv2.Sobel(_detail(image, 1.15), -1, 1, 1))


def _at(image: Image, points: NDArray[Any]) -> Image:
    """The values at a matrix of points x + iy, with zero past the edge."""
    x, y = points.real.astype(np.float32), points.imag.astype(np.float32)
    return np.asarray(cv2.remap(image, x, y, cv2.INTER_LINEAR))


def _landmarks(pixels: Image, side: int, count: int) -> NDArray[Any]:
    """The plainest blobs, plainest first, and then the tilted ones. A negative has the same."""
    detail = _detail(resized(pixels, side, side), 1.2)
    even = _blurred(detail / (_blurred(np.abs(detail), 4) + 0.01), 1.4)
    xx, yy, xy = (cv2.Sobel(even, -1, dx, 2 - dx) for dx in (2, 0, 1))
    blob = np.asarray(xx * yy - xy * xy, np.float32)
    peaks = (blob == cv2.dilate(blob, np.ones((5, 5), np.uint8))) & (blob > 1e-3)
    y, x = np.argwhere(peaks[8:-8, 8:-8]).T + 8
    best = np.argsort(-blob[y, x], kind="stable")[:count]
    found = np.zeros(count + 2 * _TILTED, _LANDMARK)
    rows = np.flatnonzero((ranks := np.r_[:count, :_TILTED, :_TILTED]) < len(best))
    x, y = x[best[ranks[rows]]], y[best[ranks[rows]]]
    if len(best):
        # The top of the parabola through each peak and its neighbours.
        before, after = (np.array([blob[y, x + step], blob[y + step, x]]) for step in (-1, 1))
        points = ([x, y] + (after - before) / (4 * blob[y, x] - 2 * (before + after) + 1e-9)).T
        tilts = np.repeat([0, _TILT, -_TILT], [count, _TILTED, _TILTED])[rows, None]
        around = (points @ [1, 1j])[:, None] + _AROUND * np.exp(1j * tilts)
        signs = (_at(detail, around) > 0) ^ (xx[y, x, None] > 0)
        found["bits"][rows] = np.packbits(signs, axis=1).view("<u8")[:, 0]
        found["place"][rows] = (points + 0.5) * 256 / side
    return found


def _describe(square: Image) -> NDArray[Any]:
    # Wide tails, so that a saturated marker does not flatten the grain.
    low, high = np.sort(square, axis=None)[[square.size // 50, -1 - square.size // 50]]
    pixels = np.rint((square - low) * (255 / (high - low or 1))).clip(0, 255)
    scales = [_landmarks(pixels, side, count) for side, count in zip(_SIDES, _COUNTS, strict=True)]
    view = np.zeros(1, VIEW)
    view["pixels"], view["landmarks"] = pixels, np.concatenate(scales)
    # The plainest in each of 4 x 4 cells over the middle, so that a crop leaves some.
    own = scales[len(scales) // 2][: -2 * _TILTED]
    cells = (own["place"].astype(int) - 36) // 46
    inside = np.flatnonzero(((cells >= 0) & (cells < 4)).all(axis=1))
    kept = np.sort(inside[np.unique(cells[inside] @ [1, 4], return_index=True)[1]])[:_KEPT]
    view["sketch"]["landmarks"][0, : len(kept)] = own[kept]
    view["sketch"]["grain"] = np.packbits(
        _at(_grain(pixels), (_PLACES[None] * _SIDE - 0.5) @ [1, 1j]) > 0
    )
    return view


def views(image: Image, knees: Sequence[Knee]) -> NDArray[Any]:
    """One `VIEW` or more: the whole picture, then each knee that is only a part of it."""
    squares = [cut(image, knee.frame, _SIDE)[0] for knee in knees if knee.frame != Box.of(image)]
    # Full films from one machine share more than their small knees tell apart.
    if not knees or any(math.prod(knee.frame.size) >= image.size / 5 for knee in knees):
        squares.insert(0, resized(image, _SIDE, _SIDE))
    return np.concatenate([_describe(square) for square in squares])


def agreement(sketch: Any, view: Any, mirrored: bool) -> float:
    """How far the grain of `view`, once laid on the sketch, agrees with it.

    The unit is the standard deviation that random signs would give.
    """
    ours, theirs = (item["landmarks"][item["landmarks"]["bits"] > 0] for item in (sketch, view))
    bits = ours["bits"].byteswap() if mirrored else ours["bits"]
    unlike = np.bitwise_count(bits[:, None] ^ theirs["bits"])
    if (close := unlike.min(axis=1, initial=64) <= 17).sum() < 4:
        return 0
    places = ours["place"][close], theirs["place"][unlike.argmin(axis=1)[close]]
    start, end = ((place + np.float32(0.5)) * _SIDE / 256 for place in places)
    pose, fitting = cv2.estimateAffine2D(start, end, ransacReprojThreshold=1.5, maxIters=200)
    # A pose that squeezes the spots together would count one piece of grain many times.
    if fitting.sum() < 4 or not np.linalg.svdvals(pose[:, :2]).min() > 0.6:
        return 0
    spots = (_PLACES[None] * _SIDE @ pose[:, :2].T + pose[:, 2] - 0.5) @ [1, 1j]
    detail = _grain(view["pixels"].astype(np.float32))
    grain, contrast = _at(detail, spots)[0], _at(_blurred(np.abs(detail), 2.5), spots)[0]
    if not (shown := contrast > 0.01).any():
        return 0
    usual, high = np.percentile(contrast[shown], [50, 90])
    # Edges, which knees and markers have in common, count for next to nothing.
    fine = np.tanh(grain / (contrast + 0.01)) / (1 + (contrast / (1.5 * usual)) ** 4)
    signs = np.unpackbits(sketch["grain"]) * 2.0 - 1
    score = signs @ fine / np.linalg.norm(fine)  # Below zero for a negative or a mirror image.
    # Yet they must not disagree: the air round two limbs has the grain of their one detector.
    edges = np.tanh(grain / high) * np.minimum(contrast, high)
    return float(abs(score)) if np.sign(score) * signs @ edges > np.abs(edges).sum() / 2 else 0
