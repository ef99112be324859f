"""From a file's own pixels to an upright picture with square ones, and back."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from kneeoa.imaging.boxes import Box


def pixel_aspect(*sizes: Any) -> float:
    """A pixel's height over its width, from the first believable (height, width) pair."""
    for size in sizes:
        if size and len(size) == 2 and min(size) > 0 and 1 / 8 <= (ratio := size[0] / size[1]) <= 8:
            # Calibrated spacings differ in their last digits, which is not worth a resampling.
            return float(ratio) if abs(ratio - 1) > 0.01 else 1
    return 1


class Layout(NamedTuple):
    """Where a picture lies in its file.

    Attributes:
        field: The left, top, right and bottom of what is not padding.
        aspect: A stored pixel's height over its width.
        turns: The quarter turns, anticlockwise, that put the head at the top.
    """

    field: tuple[int, int, int, int]
    aspect: float = 1
    turns: int = 0

    @property
    def size(self) -> tuple[int, int]:
        """The width and height before turning. The coarser axis is stretched, so none is lost."""
        width, height = Box(*self.field).size
        return round(width * max(1, 1 / self.aspect)), round(height * max(1, self.aspect))

    def upright(self, stored: NDArray[np.float32]) -> NDArray[np.float32]:
        left, top, right, bottom = self.field
        image: NDArray[Any] = stored[top:bottom, left:right]
        if self.aspect != 1:
            image = cv2.resize(image, self.size, interpolation=cv2.INTER_CUBIC)
        return np.ascontiguousarray(np.rot90(image, self.turns))

    def stored(self, box: tuple[int, int, int, int]) -> tuple[int, ...]:
        """The stored pixels that a box of the upright picture covers."""
        left, top, right, bottom = box
        width, height = self.size[::-1] if self.turns % 2 else self.size
        for _ in range(self.turns):
            left, top, right, bottom = height - bottom, left, height - top, right
            width, height = height, width
        across, down = (round(length) for length in Box(*self.field).size)
        x, y = self.field[:2]
        return (
            x + left * across // width,
            y + top * down // height,
            x - (-right * across // width),
            y - (-bottom * down // height),
        )
