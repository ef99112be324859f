"""The course of a run: its history, its best weights, and when it cools down and ends."""

import time
from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Callback
from torch import Tensor

from kneeoa.terminal import log
from kneeoa.training.module import KneeModule
from kneeoa.training.stopping import AdaptiveStopping


class Course(Callback):
    """Closes each epoch. Any callback's request to stop starts the cool-down instead, so that
    every stopping rule gets the same one.
    """

    def __init__(
        self,
        module: KneeModule,
        stopping: AdaptiveStopping,
        publish: Callable[[list[dict[str, Any]]], None],
    ):
        self.module, self.stopping, self.publish = module, stopping, publish
        self.history: list[dict[str, Any]] = []
        self.best_epoch = 0
        self.best_weights: dict[str, Tensor] = {}
        self.reason = ""
        self.finished = False

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._started, self._batch_size = time.perf_counter(), self.module.batches.batch_size

    def _row(self, trainer: pl.Trainer) -> dict[str, Any]:
        gce, stopping = self.module.gce, self.stopping
        cooling = self.module.schedule.cooling_from is not None
        return {
            "epoch": trainer.current_epoch + 1,
            "planned": gce.planned,
            "consumed": gce.consumed,
            "delta": gce.delta,
            "gce": gce.value,
            "cross_entropy": gce.uncorrected,
            "train_loss": self.module.train_loss,
            **self.module.scores,
            "patience": stopping.macro.patience if stopping.macro and not cooling else None,
            "micro_patience": stopping.micro.patience.value if stopping.micro else None,
            "decision": "cool-down" if cooling else stopping.verdict,
            "batch_size": self._batch_size,
            "lr": trainer.optimizers[0].param_groups[0]["lr"],
            "seconds": round(time.perf_counter() - self._started, 3),
        }

    def _keep_if_best(self, row: dict[str, Any]) -> None:
        monitor, sign = self.stopping.monitor, 1 if self.stopping.mode == "min" else -1
        if (
            self.best_epoch
            and sign * row[monitor] >= sign * self.history[self.best_epoch - 1][monitor]
        ):
            return
        self.best_epoch = row["epoch"]
        state = self.module.kept.state_dict()
        self.best_weights = {name: tensor.to("cpu", copy=True) for name, tensor in state.items()}

    def _decide(self, epochs: int, asked: bool) -> None:
        schedule = self.module.schedule
        if schedule.cooling_from is None:
            if not (asked or schedule.must_end(epochs)):
                return
            patience = self.module.settings.stopping.static_patience
            static = f"{self.stopping.monitor} did not improve for {patience} epochs"
            cap = f"reached trainer.max_epochs={schedule.max_epochs}"
            self.reason = (self.stopping.reason or static) if asked else cap
            schedule.cooling_from, self.stopping.active = epochs, False
            if (length := schedule.last_epoch - epochs) > 0:
                self.reason += f"; cooled down in the last {length} of {schedule.last_epoch} epochs"
                log.info(f"cool-down: the learning rate falls to zero by epoch {epochs + length}")
        self.finished = epochs >= schedule.last_epoch

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        row = self._row(trainer)
        self._keep_if_best(row)
        self.history.append(row)
        log.info(
            "epoch {epoch}: {consumed} of {planned} examples in {seconds:.0f} s, loss "
            "{train_loss:.3f}; validation loss {val_loss:.3f}, accuracy {val_accuracy:.3f}, "
            "QWK {val_qwk:.3f}".format(**row)
        )
        self._decide(row["epoch"], trainer.should_stop)
        trainer.should_stop = self.finished
        if trainer.is_global_zero:
            self.publish(self.history)
            numbers = {name: value for name, value in row.items() if isinstance(value, int | float)}
            numbers |= {"synthetic": 1} if self.module.settings.synthetic else {}
            for logger in trainer.loggers:
                logger.log_metrics(numbers, trainer.global_step)
                logger.save()

    _SAVED = ("history", "best_epoch", "best_weights", "reason", "finished")

    def state_dict(self) -> dict[str, Any]:
        state = {name: getattr(self, name) for name in self._SAVED}
        return {**state, "cooling_from": self.module.schedule.cooling_from}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name in self._SAVED:
            setattr(self, name, state_dict[name])
        self.module.schedule.cooling_from = state_dict["cooling_from"]
