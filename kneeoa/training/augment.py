"""Augmentation: the only module that knows albumentations."""

import os
import random

import cv2
import numpy as np
from numpy.typing import NDArray

from kneeoa.training.settings import AugmentSettings

# Importing albumentations calls pypi.org unless this is set.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import albumentations as A


class Augmenter:
    """Flip, rotation, shift, zoom and gamma, each draw decided by `(seed, position)` alone."""

    def __init__(self, settings: AugmentSettings, seed: int):
        self.seed = seed
        (x, y), gamma = settings.shift, 100 * settings.gamma
        affine = A.Affine(
            rotate=(-settings.rotate, settings.rotate),
            translate_percent={"x": (-x, x), "y": (-y, y)},
            scale=settings.scale,
            keep_ratio=settings.keep_ratio,
            border_mode=cv2.BORDER_REPLICATE,
            p=1,
        )
        steps = [A.HorizontalFlip(p=0.5 * settings.flip), affine]
        if gamma:
            steps.append(A.RandomGamma((max(1, 100 - gamma), 100 + gamma), p=1))
        self.transform = A.Compose(steps)

    def __call__(self, square: NDArray[np.uint8], position: int) -> NDArray[np.uint8]:
        # set_random_seed would give each transform the same stream, and so correlate them.
        rng = np.random.default_rng([self.seed, position, 1])
        self.transform.set_random_state(rng, random.Random(int(rng.integers(2**63))))
        return np.asarray(self.transform(image=square)["image"])
