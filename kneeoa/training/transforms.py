"""Augmentation: the only module that knows albumentations."""

import os
import random
from collections.abc import Sequence
from typing import Any, Literal
from unittest.mock import patch

import cv2
import numpy as np

from kneeoa.errors import UserError, one_line
from kneeoa.training.appearance import Square, handled, other_film

# Importing albumentations calls pypi.org unless this is set.
with patch.dict(os.environ, NO_ALBUMENTATIONS_UPDATE="1"):
    import albumentations as A

Interpolation = Literal["linear", "cubic"]
_INTERPOLATIONS = {"linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC}


def _other_look(share: float) -> A.Sequential:
    """What differs between hospitals: resolution, sharpening, contrast, noise and compression."""
    area = {"downscale": cv2.INTER_AREA, "upscale": cv2.INTER_LINEAR}
    return A.Sequential(
        [
            A.UnsharpMask((7, 13), (1.0, 3.0), (0.4, 1.0), threshold=0, p=0.5),
            A.CLAHE((1, 2.5), (4, 4), p=0.25),
            A.RandomToneCurve(0.2, p=0.5),
            A.GaussNoise((0.005, 0.03), p=0.4),
            A.OneOf([A.Downscale((0.55, 0.9), area), A.GaussianBlur(0, (0.5, 1.1))], p=0.5),
            A.UnsharpMask((5, 9), (0.8, 2.0), (0.4, 1.0), threshold=0, p=0.3),
            A.ImageCompression(quality_range=(60, 95), p=0.15),
            A.InvertImg(p=0.03),  # Now and then, a negative is not recognised.
        ],
        p=share,
    )


def check_transforms(transforms: Sequence[Any], size: int) -> None:
    """Refuses now what would otherwise fail on its first draw."""
    square = np.random.default_rng(0).integers(256, size=(size, size), dtype=np.uint8)
    for transform in transforms:
        name = type(transform).__name__
        if not isinstance(transform, A.BasicTransform | A.BaseCompose):
            raise UserError(f"{name} is not an albumentations transform.")
        try:
            result = transform(image=square, force_apply=True)["image"]
        except Exception as error:  # A transform is anybody's code.
            raise UserError(f"{name} cannot take a grey image: {one_line(error)}") from error
        if not isinstance(result, np.ndarray) or result.ndim != 2:
            raise UserError(f"{name} must return a grey image, as an array of two dimensions.")


class Augmenter:
    """Geometry, gamma, look, `transforms` and handling, each draw decided by `(seed, position)`.

    conf/data/default.yaml explains the other arguments.
    """

    def __init__(
        self,
        seed: int,
        transforms: Sequence[Any] = (),
        *,
        flip: bool = True,
        rotate: float = 10,
        shift: tuple[float, float] = (0.05, 0.05),
        scale: tuple[float, float] = (0.9, 1.1),
        keep_ratio: bool = True,
        interpolation: Interpolation = "cubic",
        gamma: float = 0.2,
        look: float = 0.0,
        handling: float = 0.0,
        copies_only: bool = False,
    ):
        self.seed, self.look, self.handling, self.copies_only = seed, look, handling, copies_only
        (x, y), gamma = shift, 100 * gamma
        affine = A.Affine(
            rotate=(-rotate, rotate),
            translate_percent={"x": (-x, x), "y": (-y, y)},
            scale=scale,
            keep_ratio=keep_ratio,
            interpolation=_INTERPOLATIONS[interpolation],
            border_mode=cv2.BORDER_REPLICATE,
            p=1,
        )
        steps = [A.HorizontalFlip(p=0.5 * flip), affine]
        if gamma:
            steps.append(A.RandomGamma((max(1, 100 - gamma), 100 + gamma), p=1))
        self._pose = A.Compose(steps)
        self._rest = A.Compose([*([_other_look(look)] if look else []), *transforms])

    def _start(self, position: int) -> np.random.Generator:
        # set_random_seed would give each transform the same stream, and so correlate them.
        rng = np.random.default_rng([self.seed, position, 1])
        shared = random.Random(int(rng.integers(2**63)))
        for part in (self._pose, self._rest):
            part.set_random_state(rng, shared)
        return rng

    def _finish(self, posed: Square, rng: np.random.Generator) -> Square:
        result = np.asarray(self._rest(image=posed, force_apply=True)["image"])
        if result.shape != posed.shape:
            result = np.asarray(cv2.resize(result, posed.shape))
        return handled(result, rng) if self.handling and rng.random() < self.handling else result

    def _film(self, square: Square, rng: np.random.Generator) -> Square:
        return other_film(square, rng) if self.look and rng.random() < self.look else square

    def __call__(self, square: Square, position: int) -> Square:
        rng = self._start(position)
        return self._finish(self._pose(image=self._film(square, rng))["image"], rng)

    def pair(self, square: Square, position: int) -> tuple[Square, Square]:
        """A draw, and the same knee with its geometry and gamma only."""
        rng = self._start(position)
        posed = self._pose(image=square)["image"]
        return self._finish(self._film(posed, rng), rng), posed
