"""The LightningModule."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

import pytorch_lightning as pl
import torch
from torch import Tensor, distributed, nn
from torch.nn import functional as F
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torchmetrics.aggregation import CatMetric, MeanMetric

from kneeoa.devices import memory_format
from kneeoa.errors import UserError
from kneeoa.evaluation.metrics import score
from kneeoa.inference.calibration import fit_temperature
from kneeoa.models.network import Network
from kneeoa.tasks import Task, as_task
from kneeoa.training.averaging import AveragedWeights
from kneeoa.training.gce import GradualCrossEntropy
from kneeoa.training.losses import divergence
from kneeoa.training.mixing import mix
from kneeoa.training.optimisation import MakeOptimizer, create_optimizer, scheduling, set_lr
from kneeoa.training.schedule import Schedule
from kneeoa.training.teachers import Teachers

Batch = tuple[Tensor, Tensor]
_SCORES = ("loss", "accuracy", "balanced_accuracy", "f1", "qwk", "mae")


class Diverged(UserError):
    """The loss is no longer a number."""


class KneeModule(pl.LightningModule):
    """Trains a network with GCE, and logs `val_qwk`, `test_accuracy` and the like.

    The arguments that are not listed mean what the settings of the same names do.

    Args:
        network: Maps images (batch, 1, height, width) to a logit for each of the task's classes.
        task: A task, its name or its YAML file.
        loss: Maps logits and targets to the batch mean. The default is cross-entropy.
        optimizer: A name in timm, or a class or partial that takes parameters and `lr`.
        scheduler: Makes a torch scheduler from the optimiser. It steps once an `interval`.
        monitor: The score that ReduceLROnPlateau is given.
    """

    def __init__(
        self,
        network: nn.Module,
        task: Task | str = "5class",
        *,
        loss: Callable[[Tensor, Tensor], Tensor] | None = None,
        label_smoothing: float = 0.0,
        ordinal: float = 0.0,
        gradient: Literal["mean", "delta"] = "mean",
        mixup: float = 0.0,
        optimizer: str | MakeOptimizer = "adamw",
        lr: float = 4e-4,
        front_end_rate: float = 0.03,
        classifier_rate: float = 1.0,
        betas: tuple[float, float] | None = None,
        weight_decay: float = 0.05,
        clip_norm: float | None = 1.0,
        warmup_steps: int = 0,
        schedule: Literal["constant", "cosine"] = "constant",
        scheduler: Callable[[Optimizer], LRScheduler] | None = None,
        interval: Literal["epoch", "step"] = "epoch",
        monitor: str = "val_loss",
        averaging: float = 0.0,
        compile: bool = False,
    ):
        super().__init__()
        if isinstance(loss, type):
            raise UserError(f"loss needs an object, such as {loss.__name__}(), and not its class.")
        self.network, self.task, self.loss, self.mixup = network, as_task(task), loss, mixup
        self.gce = GradualCrossEntropy(gradient, label_smoothing, loss, ordinal)
        self.optimizer, self.lr, self.front_end_rate = optimizer, lr, front_end_rate
        self.classifier_rate = classifier_rate
        self.betas, self.weight_decay, self.clip_norm = betas, weight_decay, clip_norm
        self.schedule = Schedule(schedule, warmup_steps)
        self.scheduler, self.interval, self.monitor = scheduler, interval, monitor
        self.averaged = AveragedWeights(network, averaging) if averaging else None
        self.train_accuracy = MeanMetric(nan_strategy="disable")
        self.mean_loss = MeanMetric(nan_strategy="disable")
        self.scores: dict[str, float] = {}
        self.to_loggers: bool | None = None  # None is to any that the Trainer has.
        self.teachers: Teachers | None = None
        self.consistency = 0.0  # Like teachers, it needs the clean knees as a second channel.
        self._answers = CatMetric(nan_strategy="disable")
        self._compiled = torch.compile(network.forward) if compile else None
        self._scheduler: Any = None
        self._scheduler_state: dict[str, Any] | None = None

    @property
    def kept(self) -> nn.Module:
        """The weights that are scored: the average, if there is one."""
        return self.averaged.network if self.averaged else self.network

    def _checked(self, logits: Any, images: Tensor) -> Tensor:
        wanted = (len(images), len(self.task.classes))
        if not isinstance(logits, Tensor) or logits.shape != wanted:
            found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise UserError(f"The network gives {found}, but task {self.task.name} needs {wanted}.")
        return logits

    def forward(self, images: Tensor) -> Tensor:
        return self._checked(self.kept(images), images)

    def setup(self, stage: str) -> None:
        other = getattr(self.trainer.datamodule, "task", self.task)  # type: ignore[attr-defined]
        if other.classes != self.task.classes:
            raise UserError(f"The module has task {self.task.name}, but the data {other.name}.")
        self.schedule.max_epochs = self.trainer.max_epochs or 1000

    def create_optimizer(self, fuse: bool = False) -> Optimizer:
        parts: list[tuple[nn.Module, float]] = [(self.network, 1.0)]
        if isinstance(self.network, Network):
            parts = [(self.network.backbone, 1.0), (self.network.front_end, self.front_end_rate)]
        last = self.network.classifier if isinstance(self.network, Network) else None
        if last and self.classifier_rate != 1:
            parts.append((last, self.classifier_rate))
        if isinstance(self.loss, nn.Module):
            parts.append((self.loss, 1.0))
        made = create_optimizer(self.optimizer, parts, self.lr, self.weight_decay, self.betas, fuse)
        if self.scheduler:
            with scheduling(made, self.lr):
                self._scheduler = self.scheduler(made)
        return made

    def configure_optimizers(self) -> Optimizer:
        # A fused step undoes fp16's loss scale itself, too late for clipping.
        trainer = self.trainer
        made = self.create_optimizer(
            trainer.precision != "16-mixed" and not trainer.gradient_clip_val
        )
        if self._scheduler and self._scheduler_state:
            self._scheduler.load_state_dict(self._scheduler_state)
        self._scheduler_state = None
        return made

    def step_scheduler(self) -> None:
        # Lightning steps a plateau scheduler after the checkpoint, so a resumed run would miss it.
        watching = isinstance(self._scheduler, ReduceLROnPlateau)
        with scheduling(self._scheduler.optimizer, self.lr):
            self._scheduler.step(*[self.scores.get(self.monitor, math.nan)] * watching)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["scheduler"] = self._scheduler and self._scheduler.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._scheduler_state = checkpoint.get("scheduler")

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        # Lightning's own clipping refuses fused optimisers under mixed precision.
        if self.clip_norm and not self.trainer.gradient_clip_val:
            learning = [p for group in optimizer.param_groups for p in group["params"]]
            nn.utils.clip_grad_norm_(learning, self.clip_norm, foreach=self.device.type != "mps")

    def on_train_start(self) -> None:
        if self.teachers:
            self.teachers.to(self.device, memory_format(self.device.type, self.trainer.precision))

    def on_train_epoch_start(self) -> None:
        batches = getattr(self.trainer.datamodule, "batches", None)  # type: ignore[attr-defined]
        loader: Any = self.trainer.train_dataloader
        self.gce.start_epoch(batches.planned if batches else len(loader.dataset))
        self.train_accuracy.reset()
        self.mean_loss.reset()

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self._step = self.global_step
        done = self.current_epoch + self.gce.consumed / self.gce.planned
        set_lr(self.trainer.optimizers[0], self.lr * self.schedule.factor(self._step, done))

    def _learning(self, images: Tensor) -> Tensor:
        return self._checked((self._compiled or self.network)(images), images)

    def _answer(self, images: Tensor) -> tuple[Tensor, Tensor | float]:
        """The logits, and the penalty for answering otherwise for the clean knees."""
        if not self.consistency:
            return self._learning(images[:, :1] if self.teachers else images), 0.0
        altered, clean = self._learning(torch.cat(images.chunk(2, 1))).float().chunk(2)
        return (altered + clean) / 2, self.consistency * divergence(altered, clean)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        images, labels = batch
        targets = labels
        if self.mixup:
            images, targets = mix(images, labels, len(self.task.classes), self.mixup)
        if self.teachers:
            targets = self.teachers(images[:, 1:], targets)
        logits, penalty = self._answer(images)
        self.train_accuracy.update((logits.argmax(1) == labels).float())
        loss: Tensor = self.gce(logits, targets)
        return loss + penalty

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        self.gce.end_batch()
        self.mean_loss.update(self.gce.batch_mean)
        self._require_finite(self.gce.value, "training")
        if self.global_step == self._step:  # The gradient is still accumulating.
            return
        if self.averaged:
            self.averaged.update(self.network, self.global_step, force=self.global_step < 4)
        if self._scheduler and self.interval == "step":
            self.step_scheduler()

    def on_train_epoch_end(self) -> None:
        accuracy = float(self.train_accuracy.compute())
        scores = {"train_loss": self.gce.value, "train_accuracy": accuracy}
        self.log_dict(scores, logger=self.to_loggers)
        if self._scheduler and self.interval == "epoch":
            self.step_scheduler()

    def _require_finite(self, loss: float, phase: str) -> None:
        if not math.isfinite(loss):
            raise Diverged(
                f"The {phase} loss became NaN or infinite in epoch {self.current_epoch + 1}. "
                "Lower optim.lr, or set trainer.precision=32-true."
            )

    def _share_statistics(self, network: nn.Module) -> None:
        """Each rank gathers its own BatchNorm statistics; all score with the first rank's."""
        if distributed.is_initialized():
            for buffer in network.buffers():
                distributed.broadcast(buffer, 0)

    @torch.no_grad()
    def probe_losses(self, batches: Iterable[Batch]) -> Tensor:
        """Each image's cross-entropy under the current weights."""
        self._share_statistics(self.network)
        self.network.eval()
        with self.trainer.precision_plugin.forward_context():
            pairs = [(self.network(x.to(self.device)).float().cpu(), y) for x, y in batches]
        self.network.train()
        return torch.cat([F.cross_entropy(*pair, reduction="none") for pair in pairs])

    def on_validation_epoch_start(self) -> None:
        self._answers.reset()
        self._share_statistics(self.kept)

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        images, labels = batch
        self._answers.update(torch.cat([labels[:, None].float(), self(images).float()], 1))

    def _score(self, split: str) -> dict[str, float]:
        # From all answers at once: torchmetrics' own objects count an absent class as 0.
        answers = self._answers.compute().cpu()
        self._require_finite(float(answers.sum()), "validation" if split == "val" else split)
        labels, logits = answers[:, 0].long(), answers[:, 1:].double()
        found = score(labels, logits.softmax(1), self.task.names)
        scores = {f"{split}_{k}": math.nan if found[k] is None else found[k] for k in _SCORES}
        if split == "val":
            cooled = logits / fit_temperature(labels.numpy(), logits.numpy())
            scores["val_calibrated_loss"] = float(F.cross_entropy(cooled, labels))
        self.log_dict(scores, logger=self.to_loggers)
        return scores

    def on_validation_epoch_end(self) -> None:
        self.scores = self._score("val")

    on_test_epoch_start, test_step = on_validation_epoch_start, validation_step

    def on_test_epoch_end(self) -> None:
        self._score("test")

    def predict_step(self, batch: Batch, batch_idx: int) -> Tensor:
        """Class probabilities (batch, classes), which are not calibrated."""
        return self.forward(batch[0]).float().softmax(1)
