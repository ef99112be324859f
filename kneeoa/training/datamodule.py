"""The LightningDataModule: labelled radiographs to batches."""

import inspect
import multiprocessing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from kneeoa.data.dataset import DataSet
from kneeoa.data.entries import Source
from kneeoa.data.framing import NARROW_BAND, Framing, band_rows, detect_framing, framed
from kneeoa.data.loading import require_labels, require_trainable, usual_size
from kneeoa.data.options import SourceOptions, SplitOptions
from kneeoa.data.phantoms import phantom_folder
from kneeoa.data.records import Record
from kneeoa.data.sources import read_source
from kneeoa.errors import UserError
from kneeoa.tasks import Task, as_task
from kneeoa.training import examples
from kneeoa.training.sampler import EpochBatches, ExampleStream
from kneeoa.training.stopping import AdaptiveStopping
from kneeoa.training.transforms import Augmenter, check_transforms
from kneeoa.validation import validated

_PHANTOMS, _PATCH = 2000, 16


class _DataOptions(SourceOptions, SplitOptions):
    pass


class KneeDataModule(pl.LightningDataModule):
    """Reads, splits and audits a source, and serves its knees with a task's class indices.

    A batch is standardised images (batch, 1, height, width) and their labels. The arguments mean
    what the `data.` settings of the same names do.

    Args:
        source: A folder, a label table, a list of them or a DataSet. None draws phantoms.
        task: A task, its name or its YAML file.
        augment: Changes to the default augmentation, such as `{"rotate": 5}`.
        transforms: albumentations transforms that follow it.
        seed: Decides the order of the examples and their augmentation.
        options: How to read and split the source, such as `grade_column="KL"`.
    """

    def __init__(
        self,
        source: Source | DataSet | None = None,
        task: Task | str = "5class",
        *,
        batch_size: int = 16,
        workers: int = 0,
        size: int | None = None,
        framing: Framing = "auto",
        band: tuple[int, int] = NARROW_BAND,
        one_side: bool = False,
        fix_negatives: bool = True,
        augment: Mapping[str, Any] | None = None,
        transforms: Sequence[Any] = (),
        per_grade: int | None = None,
        balance: float = 0.0,
        fixed_subset: bool = False,
        epoch_passes: float = 1.0,
        min_steps: int = 1,
        seed: int = 0,
        **options: Any,
    ):
        super().__init__()
        self.task, self.workers, self.batch_size = as_task(task), workers, batch_size
        how, augmenter = (
            validated(_DataOptions, options, "data", inspect.signature(KneeDataModule).parameters),
            Augmenter(seed, transforms, **{"flip": not one_side, **(augment or {})}),
        )
        if not isinstance(source, DataSet):
            collection = read_source(phantom_folder(_PHANTOMS) if source is None else source, how)
            require_labels(collection, self.task)
            check_transforms(transforms, size := size or usual_size(collection))
            framing = detect_framing(collection) if framing == "auto" else framing
            fitting = framed(framing, size, band_rows(band, size, _PATCH), fix_negatives, one_side)
            require_trainable(source := DataSet(collection, fitting, how), self.task)
        self.dataset, self.shape = source, source.pixels.preprocessing.shape
        labels = [self.task.label(record.grade) for record in source.records]
        self.examples = examples.Examples(source.pixels, labels, augmenter)
        train, subset_seed = source.gradable("train"), how.split_seed if fixed_subset else None
        grades = [source.records[index].grade for index in train]
        stream = ExampleStream(train, grades, seed, per_grade, subset_seed, balance)
        self.batches = EpochBatches(stream, batch_size, epoch_passes, min_steps)

    def records(self, split: str = "test") -> list[Record]:
        """A split's images in its loader's order, without those in which no knee was found."""
        return [self.dataset.records[index] for index in self.dataset.gradable(split)]

    def setup(self, stage: str) -> None:
        if self.trainer is None:
            return
        self.batches.rank, self.batches.ranks = self.trainer.global_rank, self.trainer.world_size
        if self.batches.ranks > 1 and self.trainer._accelerator_connector.use_distributed_sampler:
            raise UserError("KneeDataModule shards its data: pass use_distributed_sampler=False.")

    @property
    def _device(self) -> str:
        return self.trainer.strategy.root_device.type if self.trainer else "cpu"

    def _loader(self, **batching: Any) -> DataLoader[Any]:
        if self.workers and "forkserver" in multiprocessing.get_all_start_methods():
            # Otherwise each worker imports torch for itself.
            multiprocessing.set_forkserver_preload(["__main__", examples.__name__])
        return DataLoader(
            self.examples,
            num_workers=self.workers,
            persistent_workers=self.workers > 0,
            worker_init_fn=examples.single_threaded,
            pin_memory=self._device == "cuda",
            # Its own generator keeps the loader from drawing on the stream that dropout uses.
            generator=torch.Generator(),
            **batching,
        )

    def train_dataloader(self) -> Iterable[Any]:
        loader = self._loader(batch_sampler=self.batches)
        for callback in getattr(self.trainer, "callbacks", []):
            if isinstance(callback, AdaptiveStopping):
                return callback.cuttable(loader)
        return loader

    def _plain_loader(self, split: str) -> DataLoader[Any]:
        if not (indices := self.dataset.gradable(split)):
            raise UserError(f"The data has no {split} split. splits='new' makes one.")
        # Unpadded shards: DistributedSampler would score some images twice.
        own = indices[self.batches.rank :: self.batches.ranks]
        factor = 1 if self._device == "cpu" else 4
        return self._loader(sampler=own, batch_size=self.batch_size * factor)

    def val_dataloader(self) -> DataLoader[Any]:
        return self._plain_loader("val")

    def test_dataloader(self) -> DataLoader[Any]:
        return self._plain_loader("test")

    def predict_dataloader(self) -> DataLoader[Any]:
        return self._plain_loader("test")

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        # Counted here and not in the sampler, which runs ahead of what is trained on.
        if self.trainer and self.trainer.training:
            self.batches.position += len(batch[1]) * self.batches.ranks
        return batch

    def probe(self, size: int) -> list[tuple[Tensor, Tensor]]:
        """Batches of a fixed part of the validation split, with its share of each grade."""
        by_grade = sorted(self.dataset.gradable("val"), key=lambda i: self.dataset.records[i].grade)
        places = np.linspace(0, len(by_grade) - 1, min(size, len(by_grade))).round().astype(int)
        chosen = [by_grade[place] for place in places]
        return [
            *DataLoader(self.examples, self.batch_size, None, chosen, generator=torch.Generator())
        ]

    def state_dict(self) -> dict[str, Any]:
        return {"position": self.batches.position, "batch_size": self.batches.batch_size}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.batches.position = state_dict["position"]
        self.batches.batch_size = state_dict["batch_size"]
