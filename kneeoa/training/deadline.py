"""A time limit for a whole run. Lightning's Timer stops at the full rate, with no time to score."""

import time
from collections import deque
from statistics import median
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Callback

from kneeoa.training.sampler import EpochBatches
from kneeoa.training.schedule import Schedule

# On a GPU, preparing an image to score takes longer than training on it.
_LEAST_PACE, _LEAST_SHARE = 0.002, 0.25


class Deadline(Callback):
    """Lets the learning rate fall to zero by the time that training must end, and ends it.

    The fall takes the share of the time that a cool-down takes of a run, so it leaves alone a run
    that would end in time.

    Args:
        end: The `time.time()` by which all must be done.
        images: How many are scored after the last step. Each is given a training example's time.
    """

    def __init__(self, end: float, images: int, batches: EpochBatches, schedule: Schedule):
        self.end, self.images, self.batches, self.schedule = end, images, batches, schedule
        self._paces: deque[float] = deque(maxlen=50)

    def left(self) -> float:
        """Seconds that remain for training."""
        # The first steps are slow, and say little.
        pace = median(self._paces) if len(self._paces) > 4 else 0
        return self.end - self.images * max(pace, _LEAST_PACE) - time.time()

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._began = time.time()

    def on_train_batch_start(self, trainer: pl.Trainer, *args: Any, **kwargs: Any) -> None:
        self._stepped = time.time()

    def on_train_batch_end(self, trainer: pl.Trainer, *args: Any, **kwargs: Any) -> None:
        self._paces.append((time.time() - self._stepped) / self.batches.batch_size)
        left, cooldown = max(self.left(), 0), self.schedule.cooldown
        falling = max(cooldown / (1 + cooldown), _LEAST_SHARE) * (left + time.time() - self._began)
        self.schedule.ceiling = trainer.strategy.broadcast(min(1.0, left / falling))
        if not self.schedule.ceiling:
            trainer.fit_loop.min_epochs = trainer.fit_loop.epoch_loop.min_steps = 0
            trainer.should_stop = True
