"""A time limit for a whole run. Lightning's Timer stops at the full rate, with no time to score."""

import time
from collections import deque
from statistics import median
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Callback

from kneeoa.terminal import log
from kneeoa.training.sampler import EpochBatches
from kneeoa.training.schedule import Schedule

# On a GPU, preparing an image to score takes longer than training on it.
_LEAST_PACE, _LEAST_SHARE = 0.002, 0.25
# Below this share of the full rate, another epoch is not worth its validation.
_COOL = 0.1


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
        self._announced = False

    def _ceiling(self) -> float:
        """The highest share of the full rate that the time allows now."""
        # The first steps are slow, and say little.
        pace = median(self._paces) if len(self._paces) > 4 else 0
        now, cooldown = time.time(), self.schedule.cooldown
        left = max(self.end - self.images * max(pace, _LEAST_PACE) - now, 0)
        falling = max(cooldown / (1 + cooldown), _LEAST_SHARE) * (left + now - self._began)
        return min(1.0, left / falling)

    def allows_an_epoch(self) -> bool:
        return bool(self.schedule.ceiling) and self._ceiling() > _COOL

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._began = time.time()

    def on_train_batch_start(self, trainer: pl.Trainer, *args: Any, **kwargs: Any) -> None:
        self._stepped = time.time()

    def on_train_batch_end(self, trainer: pl.Trainer, *args: Any, **kwargs: Any) -> None:
        self._paces.append((time.time() - self._stepped) / self.batches.batch_size)
        self.schedule.ceiling = trainer.strategy.broadcast(self._ceiling())
        if self.schedule.is_hurried(trainer.current_epoch + 1) and not self._announced:
            self._announced = True
            log.info("cool-down: the learning rate falls to zero within the time limit")
        if not self.schedule.ceiling:
            trainer.fit_loop.min_epochs = trainer.fit_loop.epoch_loop.min_steps = 0
            trainer.should_stop = True
