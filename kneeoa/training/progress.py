"""The progress bar. Lightning's own has no total for a loader without a length."""

from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Callback

from kneeoa.terminal import progress
from kneeoa.training.gce import GradualCrossEntropy
from kneeoa.training.sampler import EpochBatches
from kneeoa.training.schedule import Schedule


class EpochProgress(Callback):
    """Counts an epoch's examples against those planned."""

    def __init__(
        self, batches: EpochBatches, schedule: Schedule, gce: GradualCrossEntropy, synthetic: bool
    ):
        self.batches, self.schedule, self.gce, self.synthetic = batches, schedule, gce, synthetic
        self.bar: Any = None

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        limit = "at most " if self.schedule.cooling_from is None else ""
        label = f"Epoch {trainer.current_epoch + 1} of {limit}{self.schedule.last_epoch}"
        self.bar = progress(label + " (synthetic)" * self.synthetic, self.batches.planned)

    def on_train_batch_end(self, trainer: pl.Trainer, *args: Any, **kwargs: Any) -> None:
        if self.gce.consumed:
            self.bar.set_postfix_str(f"loss {self.gce.value:.3f}", refresh=False)
        self.bar.update(self.batches.batch_size * trainer.world_size)

    def _close(self, *args: Any, **kwargs: Any) -> None:
        if self.bar is not None:
            self.bar.close()

    on_validation_end = on_exception = _close
