"""What a loader's worker runs. It imports no Lightning, so that workers start quickly."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset

from kneeoa.data.pixel_cache import Pixels
from kneeoa.training.sampler import Draw
from kneeoa.training.transforms import Augmenter


@dataclass
class Examples(Dataset[tuple[NDArray[np.float32], int]]):
    """Network inputs with their labels: augmented for a Draw, plain for an index."""

    pixels: Pixels
    labels: Sequence[int]
    augment: Augmenter

    def __getitem__(self, key: Draw | int) -> tuple[NDArray[np.float32], int]:
        index = key.image if isinstance(key, Draw) else key
        square = self.pixels[index]
        if isinstance(key, Draw) and (key.copy or not self.augment.copies_only):
            square = self.augment(square, key.position)
        return self.pixels.preprocessing.to_input(square), self.labels[index]


def single_threaded(worker: int) -> None:
    cv2.setNumThreads(0)
