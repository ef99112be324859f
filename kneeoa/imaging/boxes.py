"""Rectangles in a picture, and cutting them out."""

from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

Tone = Callable[[NDArray[np.float32]], NDArray[np.float32]]


class Box(NamedTuple):
    """In pixels. It may reach past the picture."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def around(cls, x: float, y: float, width: float, height: float) -> Box:
        return cls(x - width / 2, y - height / 2, x + width / 2, y + height / 2)

    @classmethod
    def of(cls, image: NDArray[Any]) -> Box:
        return cls(0, 0, image.shape[1], image.shape[0])

    @property
    def centre(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    @property
    def size(self) -> tuple[float, float]:
        return self.right - self.left, self.bottom - self.top

    @property
    def is_square(self) -> bool:
        return abs(self.size[0] / self.size[1] - 1) < 0.05

    def mirrored(self, width: float) -> Box:
        """Where it lies in the mirror image of a picture so wide."""
        return Box(width - self.right, self.top, width - self.left, self.bottom)

    def within(self, image: NDArray[Any]) -> tuple[int, int, int, int]:
        """The whole pixels that lie in the picture: at least one."""
        height, width = image.shape
        left = min(max(round(self.left), 0), width - 1)
        top = min(max(round(self.top), 0), height - 1)
        right = min(max(round(self.right), left + 1), width)
        return left, top, right, min(max(round(self.bottom), top + 1), height)


class Knee(NamedTuple):
    """What the locator found.

    Attributes:
        half: `left` or `right` for a knee well off the picture's middle.
        faced: Whether another knee may lie beside it, if only a doubtful one or a part.
        replaced: Whether the joint is a prosthesis.
        field: The left, top, right and bottom of what lies inside the picture's border, if any.
    """

    frame: Box
    negative: bool
    half: str = ""
    faced: bool = False
    replaced: bool = False
    field: tuple[int, int, int, int] | None = None


def resized(image: NDArray[np.float32], width: int, height: int) -> NDArray[np.float32]:
    method = cv2.INTER_AREA if width * height < image.size else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, (width, height), interpolation=method), np.float32)


def scaled_to(image: NDArray[np.float32], longest: int) -> NDArray[np.float32]:
    """The image in its own proportions, with a longer side of `longest`."""
    scale = longest / max(image.shape)
    return resized(image, *(max(1, round(length * scale)) for length in image.shape[::-1]))


def shrunk(image: NDArray[np.float32], longest: int) -> NDArray[np.float32]:
    return scaled_to(image, longest) if max(image.shape) > longest else image


def cut(
    image: NDArray[np.float32], box: Box, size: int, tone: Tone = np.asarray
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Maps `box` onto a square. Also returns how much of each pixel the picture covers.

    Past the picture, its edge goes on. `tone` maps the greys first, of no more pixels than needed.
    """
    scales = np.divide(box.size, size)
    blur = np.maximum(0.33 * np.sqrt(np.maximum(scales**2 - 1, 0)), 0.01)
    left, top, right, bottom = Box.around(*box.centre, *(box.size + 8 * blur + 6)).within(image)
    part = cv2.GaussianBlur(tone(image[top:bottom, left:right]), (0, 0), blur[0], sigmaY=blur[1])
    start = np.subtract(box[:2], (left, top)) + scales / 2 - 0.5
    flags, border = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
    square = cv2.warpAffine(
        part, np.c_[np.diag(scales), start], (size, size), flags=flags, borderMode=border
    )
    across, down = (
        np.diff((origin + scale * np.arange(size + 1)).clip(0, length)) / scale
        for origin, scale, length in zip(box[:2], scales, image.shape[::-1], strict=True)
    )
    return np.asarray(square, np.float32), np.outer(down, across).astype(np.float32)
