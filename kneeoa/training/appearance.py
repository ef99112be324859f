"""Random changes to a knee's appearance that albumentations does not have."""

import string

import cv2
import numpy as np
from numpy.typing import NDArray

from kneeoa.imaging.handling import Image, as_jpeg, lettered, tilted
from kneeoa.imaging.preprocessing import TAIL

Square = NDArray[np.uint8]
_SIGNS = [*string.ascii_uppercase, *string.digits, *"   -./:"]


def flattened(image: Image, share: float, reach: float) -> Image:
    """Takes out a share of the broad brightness, as digital radiography's processing does."""
    return np.asarray(image - share * (cv2.blur(image, (round(reach) | 1,) * 2) - image.mean()))


def other_film(square: Square, rng: np.random.Generator) -> Square:
    """Perhaps flattened, and perhaps ending close to the joint, as a narrow strip does."""
    size = len(square)
    if rng.random() < 0.35:
        flat = flattened(
            square.astype(np.float32), rng.uniform(0.3, 0.9), size * rng.uniform(0.1, 0.4)
        )
        square = np.interp(flat, np.percentile(flat, [0.2, 99.8]), [0, 255]).astype(np.uint8)
    if rng.random() < 0.3:
        top, bottom = (size * rng.uniform([0.1, 0.68], [0.42, 1.0])).astype(int)
        square = square[np.arange(size).clip(top, bottom)]
    return square


def _written_on(image: Image, level: float, rng: np.random.Generator) -> Image:
    """A side marker beside the joint, or a line of text anywhere."""
    if rng.random() < 0.55:
        text, height = str(rng.choice([*"LLRRDG", "LT", "RT"])), rng.uniform(0.05, 0.22)
        across = abs(int(rng.integers(2)) - rng.uniform(0, 0.18))
    else:
        text = "".join(rng.choice(_SIGNS, rng.integers(3, 16)))
        height, across = rng.uniform(0.03, 0.08), rng.random()
    place = across, rng.uniform(0.15, 0.95)
    return lettered(
        image, text, place, height, level, rng.uniform(0.05, 0.25), int(rng.integers(5))
    )


def _framed(image: Image, level: float, rng: np.random.Generator) -> Image:
    """A border round the whole knee, which shrinks, or over its edges."""
    size = len(image)
    widths = size * rng.uniform(0.01, 0.11) * rng.uniform(0.6, 1.2, 4) * (rng.random(4) < 0.85)
    top, bottom, left, right = widths.round().astype(int).tolist()
    inner = image[top : size - bottom, left : size - right]
    if rng.random() < 0.6:
        inner = np.asarray(cv2.resize(image, inner.shape[::-1], interpolation=cv2.INTER_AREA))
    return np.pad(inner, ((top, bottom), (left, right)), constant_values=level)


def handled(square: Square, rng: np.random.Generator) -> Square:
    """Some of a tilt, letters, a border and JPEG, and then the stretch that grading applies."""
    image = square.astype(np.float32)
    # A dim film leaves room for a white that is far brighter than its bone.
    white, black = 255 * (1 + rng.uniform(0, 1.2) ** 2), -rng.uniform(0, 100)
    tilt, letters, more_letters, border, jpeg = rng.random(5) < [0.85, 0.4, 0.1, 0.05, 0.25]
    if tilt:
        image = tilted(image, rng.uniform(-9, 9), black if rng.random() < 0.5 else None)
    for _ in range(int(letters) + int(more_letters)):
        image = _written_on(image, white if rng.random() < 0.9 else black, rng)
    if border:
        image = _framed(image, white if rng.random() < 0.7 else black, rng)
    if jpeg:  # The stretch magnifies the artefacts of a film of low contrast.
        dim = (image - image.min()) * rng.uniform(150, 255) / max(float(np.ptp(image)), 1)
        image = as_jpeg(dim.astype(np.float32), int(rng.integers(65, 96)))
    ends = np.quantile(image[::2, ::2], [1 / TAIL, 1 - 1 / TAIL])
    levels = (image - ends[0]) * (255 / max(ends[1] - ends[0], 1))
    return np.asarray(np.rint(levels).clip(0, 255), np.uint8)
