"""The LightningDataModule: cached pixels to batches."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import pytorch_lightning as pl
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from kneeoa.data.dataset import DataSet
from kneeoa.data.pixel_cache import Pixels
from kneeoa.runs.settings import DataSettings
from kneeoa.tasks import Task
from kneeoa.training.augment import Augmenter
from kneeoa.training.sampler import Draw, EpochBatches, ExampleStream


@dataclass
class Examples(Dataset[tuple[NDArray[np.float32], int]]):
    """Network inputs with their labels: augmented for a Draw, plain for an index."""

    pixels: Pixels
    labels: Sequence[int]
    augment: Augmenter
    copies_only: bool

    def __getitem__(self, key: Draw | int) -> tuple[NDArray[np.float32], int]:
        index = key.image if isinstance(key, Draw) else key
        square = self.pixels[index]
        if isinstance(key, Draw) and (key.copy or not self.copies_only):
            square = self.augment(square, key.position)
        return self.pixels.preprocessing.to_input(square), self.labels[index]


def _single_threaded(worker: int) -> None:
    cv2.setNumThreads(0)


class KneeData(pl.LightningDataModule):
    """Serves the training and validation splits of audited data, remapped to a task's classes."""

    def __init__(self, dataset: DataSet, task: Task, settings: DataSettings, seed: int):
        super().__init__()
        self.settings = settings
        self.wrap: Callable[[Iterable[Any]], Iterable[Any]] = lambda loader: loader
        self.grades = [record.grade for record in dataset.records]
        self.labels = [task.label(grade) for grade in self.grades]
        augment = Augmenter(settings.augment, seed)
        self.examples = Examples(dataset.pixels, self.labels, augment, settings.augment.copies_only)
        train, self.val = dataset.gradable("train"), dataset.gradable("val")
        subset_seed = settings.split_seed if settings.fixed_subset else None
        grades = [self.grades[index] for index in train]
        stream = ExampleStream(
            train, grades, seed, settings.per_grade, subset_seed, settings.balance
        )
        self.batches = EpochBatches(
            stream, settings.batch_size, settings.epoch_passes, settings.min_steps
        )

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        self.batches.rank, self.batches.ranks = self.trainer.global_rank, self.trainer.world_size

    def _loader(self, **batching: Any) -> DataLoader[Any]:
        workers = int(self.settings.workers)
        return DataLoader(
            self.examples,
            num_workers=workers,
            persistent_workers=workers > 0,
            worker_init_fn=_single_threaded,
            pin_memory=self.trainer is not None
            and self.trainer.strategy.root_device.type == "cuda",
            # Its own generator keeps the loader from drawing on the stream that dropout uses.
            generator=torch.Generator(),
            **batching,
        )

    def train_dataloader(self) -> Iterable[Any]:
        return self.wrap(self._loader(batch_sampler=self.batches))

    def val_dataloader(self) -> DataLoader[Any]:
        # Unpadded shards: DistributedSampler would score some images twice.
        own = self.val[self.batches.rank :: self.batches.ranks]
        on_cpu = self.trainer is None or self.trainer.strategy.root_device.type == "cpu"
        return self._loader(sampler=own, batch_size=self.settings.batch_size * (1 if on_cpu else 4))

    def probe(self, size: int) -> list[tuple[Tensor, Tensor]]:
        """Batches of a fixed part of the validation split, with its share of each grade."""
        by_grade = sorted(self.val, key=self.grades.__getitem__)
        places = np.linspace(0, len(by_grade) - 1, min(size, len(by_grade))).round().astype(int)
        chosen = [by_grade[place] for place in places]
        loader = DataLoader(
            self.examples, self.settings.batch_size, sampler=chosen, generator=torch.Generator()
        )
        return list(loader)

    def state_dict(self) -> dict[str, Any]:
        return {"position": self.batches.position, "batch_size": self.batches.batch_size}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.batches.position = state_dict["position"]
        self.batches.batch_size = state_dict["batch_size"]
