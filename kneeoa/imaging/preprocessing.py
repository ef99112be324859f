"""The one preprocessing, for training and grading alike."""

from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from kneeoa.imaging.boxes import Box, Knee, Tone, cut, resized
from kneeoa.imaging.images import ImageError
from kneeoa.imaging.sides import is_other_side

# The side of a kneeKL224 crop, in whose rows a band is given.
FRAME = 224
# One pixel in this many, at either end of the grey range, is clipped.
TAIL = 500
_SMALLEST = 16
Padding = tuple[tuple[int, int], tuple[int, int]]


def require_content(
    image: NDArray[np.float32], part: NDArray[np.float32]
) -> tuple[np.float32, np.float32]:
    """Refuses a tiny image or a blank `part` of it, and returns that part's grey range."""
    if min(image.shape) < _SMALLEST:
        raise ImageError(f"too small: {image.shape[1]} x {image.shape[0]} pixels")
    # Ranks and not extremes, so that a burnt-in letter or a dead pixel does not set the range.
    ranked = np.sort(part, axis=None)
    low, high = ranked[len(ranked) // TAIL], ranked[-1 - len(ranked) // TAIL]
    if high - low <= 1e-5 * max(abs(low), abs(high)):
        raise ImageError("blank: nearly all pixels have one value")
    return low, high


def is_negative(image: NDArray[np.float32]) -> bool:
    """Whether bone is dark: in a positive, rows are darker at their ends than at their median.

    Flat columns at either side, such as a scan's white frame, say nothing and are skipped.
    """
    spread = np.ptp(image, axis=0)
    varied = np.flatnonzero(spread >= 0.1 * spread.max())
    limb = image[::2, varied[0] : varied[-1] + 1]
    margin = max(1, limb.shape[1] // 12)
    ends = np.hstack([limb[:, :margin], limb[:, -margin:]])
    return bool(np.sign(np.median(limb, axis=1, keepdims=True) - ends).mean() < 0)


def _spanning_one(image: NDArray[np.float32], invert: bool) -> NDArray[np.float32]:
    """Exactly the same for a picture, its copy in more bits and, inverted, its negative."""
    low, high = image.min(), image.max()
    return np.asarray((high - image if invert else image - low) / (high - low or 1))


def _cut_alike(
    image: NDArray[np.float32], frame: Box, size: int, tone: Tone
) -> NDArray[np.float32]:
    """Rounds in the same way for a picture and its mirror image."""
    if frame.centre[0] <= (width := image.shape[1]) / 2:
        return cut(image, frame, size, tone)[0]
    return np.asarray(cv2.flip(cut(image[:, ::-1], frame.mirrored(width), size, tone)[0], 1))


@dataclass(frozen=True)
class Preprocessing:
    """Fits an image into a square of `size` pixels, of which the network sees `rows`.

    `locate` says which images go through the locator first. `uncropped` spares those that have
    the size of a kneeKL224 crop. With a template in `sides`, every knee is turned to one side.
    """

    size: int
    rows: tuple[int, int]
    fix_negatives: bool = True
    locate: Literal["never", "uncropped", "always"] = "never"
    sides: str = field(default="", repr=False)  # It shapes no square, so it is in no cache key.

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of the network's input."""
        return self.rows[1] - self.rows[0], self.size

    def needs_locator(self, image: NDArray[np.float32]) -> bool:
        return self.locate == "always" or (
            self.locate == "uncropped" and image.shape != (FRAME, FRAME)
        )

    def _shrink(self, image: NDArray[np.float32]) -> tuple[NDArray[np.float32], Padding]:
        """Only a square image can be framed as the band assumes; any other goes inside the band."""
        top, bottom = (0, self.size) if Box.of(image).is_square else self.rows
        scale = min((bottom - top) / image.shape[0], self.size / image.shape[1])
        height, width = (max(1, round(length * scale)) for length in image.shape)
        top, left = (top + bottom - height) // 2, (self.size - width) // 2
        padding = (top, self.size - top - height), (left, self.size - left - width)
        return resized(image, width, height), padding

    def _framed(
        self, image: NDArray[np.float32], knee: Knee
    ) -> tuple[NDArray[np.float32], Padding]:
        """The greys are settled before any rounding, which a network in 8 bits would magnify."""
        frame, tone = (
            knee.frame,
            partial(_spanning_one, invert=knee.negative and self.fix_negatives),
        )
        if knee.field:
            left, top, right, bottom = knee.field
            image = image[top:bottom, left:right]
            frame = Box(*np.subtract(frame, (left, top) * 2).tolist())
        if frame == Box.of(image):
            return self._shrink(tone(image))
        return _cut_alike(image, frame, self.size, tone), ((0, 0), (0, 0))

    def fit(
        self, image: NDArray[np.float32], knee: Knee | None = None
    ) -> tuple[NDArray[np.uint8], bool]:
        """Resizes the image or one `knee`, turns a negative positive and stretches to 8 bits.

        Also returns whether it looked like a negative.
        """
        if knee:
            (part, padding), negative = self._framed(image, knee), knee.negative
        else:
            part, padding = self._shrink(image)
        low, high = require_content(image, part)
        scale = 255 / (high - low)
        levels = np.clip((part - low) * scale, 0, 255)
        if not knee and (negative := is_negative(levels)) and self.fix_negatives:
            # Not 255 - levels, whose halves would round the other way than the positive's.
            levels = np.clip((high - part) * scale, 0, 255)
        return np.pad(np.rint(levels).astype(np.uint8), padding), negative

    def band(self, square: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return square[self.rows[0] : self.rows[1]]

    def turns(self, square: NDArray[np.uint8]) -> bool:
        return bool(self.sides) and is_other_side(square, self.sides)

    def turned(self, square: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return np.asarray(cv2.flip(square, 1)) if self.turns(square) else square

    def to_input(self, square: NDArray[np.uint8]) -> NDArray[np.float32]:
        """What the network sees of a square."""
        return self.standardised(self.turned(square))

    def standardised(self, square: NDArray[np.uint8]) -> NDArray[np.float32]:
        """The band with zero mean and unit variance, as (1, height, width)."""
        band = self.band(square)
        mean, deviation = (float(value[0, 0]) for value in cv2.meanStdDev(band))
        return (band.astype(np.float32)[None] - mean) / max(deviation, 1e-3)
