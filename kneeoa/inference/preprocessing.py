"""The one preprocessing, for training and grading alike."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from kneeoa.data.images import ImageError

_SMALLEST = 16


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


@dataclass(frozen=True)
class Preprocessing:
    """Fits an image into a square of `size` pixels, of which the network sees `rows`."""

    size: int
    rows: tuple[int, int]
    fix_negatives: bool = True

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of the network's input."""
        return self.rows[1] - self.rows[0], self.size

    def fit(self, image: NDArray[np.float32]) -> tuple[NDArray[np.uint8], bool]:
        """Resizes without distortion, turns a negative positive and stretches to 8 bits.

        Only a square image can be framed as the band assumes; any other is fitted whole inside
        the band. Also returns whether the image looked like a negative.
        """
        height, width = image.shape
        if min(height, width) < _SMALLEST:
            raise ImageError(f"too small: {width} x {height} pixels")
        top, bottom = (0, self.size) if abs(width / height - 1) < 0.05 else self.rows
        scale = min((bottom - top) / height, self.size / width)
        height, width = max(1, round(height * scale)), max(1, round(width * scale))
        method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        fitted = np.asarray(cv2.resize(image, (width, height), interpolation=method))
        # Ranks and not extremes, so that a burnt-in letter or a dead pixel does not set the range.
        ranked = np.sort(fitted, axis=None)
        cut = len(ranked) // 500
        low, high = ranked[cut], ranked[-1 - cut]
        if high - low <= 1e-5 * max(abs(low), abs(high)):
            raise ImageError("blank: nearly all pixels have one value")
        fitted = np.clip((fitted - low) * (255 / (high - low)), 0, 255)
        negative = is_negative(fitted)
        square = np.zeros((self.size, self.size), np.uint8)
        top, left = (top + bottom - height) // 2, (self.size - width) // 2
        square[top : top + height, left : left + width] = np.rint(
            255 - fitted if negative and self.fix_negatives else fitted
        )
        return square, negative

    def band(self, square: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return square[self.rows[0] : self.rows[1]]

    def to_input(self, square: NDArray[np.uint8]) -> NDArray[np.float32]:
        """The band with zero mean and unit variance, as (1, height, width)."""
        band = self.band(square)
        mean, deviation = (float(value[0, 0]) for value in cv2.meanStdDev(band))
        return (band.astype(np.float32)[None] - mean) / max(deviation, 1e-3)
