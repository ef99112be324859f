"""The progress bar. Lightning's own has no total for a loader without a length."""

from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Callback

from kneeoa.terminal import progress
from kneeoa.training.module import KneeModule


class EpochProgress(Callback):
    """Counts an epoch's examples against those planned."""

    def __init__(self, module: KneeModule):
        self.module = module
        self.bar: Any = None

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        schedule = self.module.schedule
        limit = "at most " if schedule.cooling_from is None else ""
        mark = " (synthetic)" if self.module.settings.synthetic else ""
        label = f"Epoch {trainer.current_epoch + 1} of {limit}{schedule.last_epoch}{mark}"
        self.bar = progress(label, self.module.batches.planned)

    def on_train_batch_end(self, trainer: pl.Trainer, *args: Any, **kwargs: Any) -> None:
        if self.module.gce.consumed:
            self.bar.set_postfix_str(f"loss {self.module.train_loss:.3f}", refresh=False)
        self.bar.update(self.module.batches.batch_size * trainer.world_size)

    def on_validation_end(self, *args: Any, **kwargs: Any) -> None:
        self.bar.close()

    def on_exception(self, *args: Any, **kwargs: Any) -> None:
        if self.bar is not None:
            self.bar.close()
