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
    """Network inputs with their labels: augmented for a Draw, plain for an index.

    With `paired`, a Draw has a second channel: the clean knee in the same pose.
    """

    pixels: Pixels
    labels: Sequence[int]
    augment: Augmenter
    paired: bool = False

    def __getitem__(self, key: Draw | int) -> tuple[NDArray[np.float32], int]:
        index = key.image if isinstance(key, Draw) else key
        how = self.pixels.preprocessing
        square = how.turned(self.pixels[index])
        views = [square] * (1 + (self.paired and isinstance(key, Draw)))
        if isinstance(key, Draw) and (key.copy or not self.augment.copies_only):
            given = square, key.position
            views = [*self.augment.pair(*given)] if self.paired else [self.augment(*given)]
        return np.concatenate([*map(how.standardised, views)]), self.labels[index]


def single_threaded(worker: int) -> None:
    cv2.setNumThreads(0)
