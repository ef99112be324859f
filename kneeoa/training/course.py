"""The course of a run: its history, its best weights, and when it cools down and ends."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Checkpoint
from torch import Tensor

from kneeoa.terminal import log
from kneeoa.training.deadline import Deadline
from kneeoa.training.module import KneeModule
from kneeoa.training.sampler import EpochBatches
from kneeoa.training.stopping import AdaptiveStopping


class Course(Checkpoint):
    """Closes each epoch, and saves the checkpoint at `path`.

    Any callback's request to stop after an epoch starts the cool-down instead, so that every
    stopping rule gets the same one. Lightning runs a Checkpoint after all else, so all is settled.
    Its ModelCheckpoint keeps the best weights in a second file, which a kill can leave out of step.

    Args:
        publish: Is given the history after each epoch, on the first rank.
        cooldown: Epochs of falling learning rate for each epoch until the request.
        corrected: Whether the training loss in the history is GCE, or else Eq. 7.
        kept_by: The score that picks the best weights. It goes the way of `stopping.monitor`.
    """

    def __init__(
        self,
        module: KneeModule,
        batches: EpochBatches,
        stopping: AdaptiveStopping,
        path: Path,
        publish: Callable[[list[dict[str, Any]], pl.Trainer], None],
        cooldown: float,
        corrected: bool,
        kept_by: str,
        deadline: Deadline | None = None,
    ):
        self.module, self.batches, self.stopping = module, batches, stopping
        self.path, self.publish, self.corrected = path, publish, corrected
        self.kept_by, self.deadline = kept_by, deadline
        module.schedule.cooldown, module.to_loggers = cooldown, False
        self.history: list[dict[str, Any]] = []
        self.best_epoch = 0
        self.best_weights: dict[str, Tensor] = {}
        self.reason = ""
        self.finished = False

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._started, self._batch_size = time.perf_counter(), self.batches.batch_size

    def on_train_batch_end(self, trainer: pl.Trainer, *args: Any, **kwargs: Any) -> None:
        if 0 < trainer.max_steps <= trainer.global_step:
            trainer.should_stop = True  # Lightning validates a last part epoch only on request.

    def on_validation_batch_start(
        self, trainer: pl.Trainer, pl_module: Any, batch: Any, batch_idx: int, *args: Any
    ) -> None:
        # Copied now, because a callback may put other weights in place only for validation.
        if batch_idx == 0:
            state = self.module.kept.state_dict()
            self._validated = {name: tensor.to("cpu", copy=True) for name, tensor in state.items()}

    def _row(self, trainer: pl.Trainer) -> dict[str, Any]:
        module, gce, stopping = self.module, self.module.gce, self.stopping
        cooling = module.schedule.cooling_from is not None
        hurried = module.schedule.is_hurried(trainer.current_epoch + 1)
        return {
            "epoch": trainer.current_epoch + 1,
            "planned": gce.planned,
            "consumed": gce.consumed,
            "delta": gce.delta,
            "gce": gce.value,
            "cross_entropy": gce.uncorrected,
            "train_loss": gce.value if self.corrected else gce.uncorrected,
            **({} if module.loss is None else {"criterion": float(module.mean_loss.compute())}),
            **module.scores,
            "train_accuracy": float(module.train_accuracy.compute()),
            "patience": stopping.macro.patience if stopping.macro and not cooling else None,
            "micro_patience": stopping.micro.patience.value if stopping.micro else None,
            "decision": "cool-down" if cooling or hurried else stopping.verdict,
            "batch_size": self._batch_size,
            "lr": trainer.optimizers[0].param_groups[0]["lr"],
            "seconds": round(time.perf_counter() - self._started, 3),
        }

    def _keep_if_best(self, row: dict[str, Any]) -> None:
        monitor, sign = self.kept_by, 1 if self.stopping.mode == "min" else -1
        best = self.history[self.best_epoch - 1] if self.best_epoch else None
        if best is None or sign * row[monitor] < sign * best[monitor]:
            self.best_epoch, self.best_weights = row["epoch"], self._validated

    def _limit(self, trainer: pl.Trainer) -> str:
        """Why the run must end now."""
        if 0 < trainer.max_steps <= trainer.global_step:
            return f"reached trainer.max_steps={trainer.max_steps}"
        if self.deadline and not self.deadline.allows_an_epoch():
            return "reached the time limit"
        return "" if trainer.is_last_batch else "a callback asked to stop within an epoch"

    def _request(self, trainer: pl.Trainer, epochs: int) -> str:
        """Who has asked to stop, and why."""
        early = epochs < (trainer.min_epochs or 0) or trainer.global_step < (trainer.min_steps or 0)
        if early or not trainer.should_stop:
            return ""
        if self.stopping.verdict == "plateau":
            return self.stopping.reason
        for rule in trainer.early_stopping_callbacks:
            if rule.wait_count >= rule.patience:
                return f"{rule.monitor} did not improve for {rule.patience} epochs"
        return "a callback asked to stop"

    def _decide(self, trainer: pl.Trainer, epochs: int) -> None:
        schedule = self.module.schedule
        if limit := trainer.strategy.broadcast(self._limit(trainer)):
            self.reason, self.finished = limit, True
            return
        if schedule.cooling_from is None:
            if not ((request := self._request(trainer, epochs)) or schedule.must_end(epochs)):
                return
            self.reason = request or f"reached trainer.max_epochs={schedule.max_epochs}"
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
        self._decide(trainer, row["epoch"])
        trainer.should_stop = self.finished
        if trainer.is_global_zero:
            self.publish(self.history, trainer)
        trainer.save_checkpoint(self.path, weights_only=False)

    _SAVED = ("history", "best_epoch", "best_weights", "reason", "finished")

    def state_dict(self) -> dict[str, Any]:
        state = {name: getattr(self, name) for name in self._SAVED}
        return {**state, "cooling_from": self.module.schedule.cooling_from}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name in self._SAVED:
            setattr(self, name, state_dict[name])
        self.module.schedule.cooling_from = state_dict["cooling_from"]
