"""The LightningModule."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from timm.optim import create_optimizer_v2, param_groups_weight_decay
from torch import Tensor, distributed, nn
from torch.nn import functional as F

from kneeoa.errors import UserError
from kneeoa.evaluation.metrics import score
from kneeoa.models.network import Network
from kneeoa.runs.settings import Settings
from kneeoa.training.averaging import AveragedWeights
from kneeoa.training.gce import GradualCrossEntropy
from kneeoa.training.mixing import mix
from kneeoa.training.sampler import EpochBatches
from kneeoa.training.schedule import Schedule

Batch = tuple[Tensor, Tensor]


class Diverged(UserError):
    """The loss is no longer a number."""


class KneeModule(pl.LightningModule):
    """Trains `network` with GCE on the epochs that `batches` plans."""

    def __init__(self, network: Network, batches: EpochBatches, settings: Settings):
        super().__init__()
        self.network, self.batches, self.settings = network, batches, settings
        optim = settings.optim
        network.freeze(settings.model.freeze)
        self.averaged = AveragedWeights(network, optim.averaging) if optim.averaging else None
        self.gce = GradualCrossEntropy(settings.loss.gradient, settings.loss.label_smoothing)
        self.schedule = Schedule(
            optim.schedule, optim.warmup_steps, optim.cooldown, settings.trainer.max_epochs
        )
        self.scores: dict[str, float] = {}
        self._validated: list[Batch] = []
        self._forward = (
            torch.compile(network.forward) if settings.trainer.compile else network.forward
        )

    @property
    def kept(self) -> nn.Module:
        """The weights that validation scores and that the run may keep."""
        return self.averaged.network if self.averaged else self.network

    @property
    def train_loss(self) -> float:
        return self.gce.value if self.settings.loss.name == "gce" else self.gce.uncorrected

    def configure_optimizers(self) -> torch.optim.Optimizer:
        optim = self.settings.optim
        options: dict[str, Any] = {"betas": optim.betas} if optim.betas else {}
        # A fused step undoes fp16's loss scale itself, too late for clipping.
        if optim.name in ("adam", "adamw") and self.settings.trainer.precision != "16-mixed":
            options["fused"] = True
        parts = ((self.network.backbone, 1.0), (self.network.front_end, optim.front_end_rate))
        groups = [
            {**group, "rate": rate}
            for part, rate in parts
            for group in param_groups_weight_decay(part, optim.weight_decay)
            if group["params"]
        ]
        return create_optimizer_v2(groups, optim.name, optim.lr, **options)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if limit := self.settings.optim.clip_norm:
            learning = [p for group in optimizer.param_groups for p in group["params"]]
            nn.utils.clip_grad_norm_(learning, limit, foreach=self.device.type != "mps")

    def on_train_epoch_start(self) -> None:
        # Seeding each epoch afresh lets a resumed run draw what an unbroken one does.
        seeds = np.random.SeedSequence([self.settings.seed, self.current_epoch, self.global_rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        limit = self.settings.model.front_end_epochs
        self.network.front_end.requires_grad_(limit is None or self.current_epoch < limit)
        self.gce.start_epoch(self.batches.planned)
        self._correct = torch.zeros((), device=self.device)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        done = self.current_epoch + self.gce.consumed / self.gce.planned
        lr = self.settings.optim.lr * self.schedule.factor(self.global_step, done)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = lr * group["rate"]

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        images, labels = batch
        targets = labels
        if alpha := self.settings.data.augment.mixup:
            images, targets = mix(images, labels, len(self.settings.task.names), alpha)
        logits = self._forward(images)
        self._correct += (logits.argmax(1) == labels).sum()
        return self.gce(logits, targets)

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        self.gce.end_batch()
        self._require_finite(self.gce.value, "training")
        if self.averaged:
            self.averaged.update(self.network, self.global_step, force=self.global_step < 4)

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
        self._validated = []
        self._share_statistics(self.kept)

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        images, labels = batch
        self._validated.append((self.kept(images).float().cpu(), labels.cpu()))

    def on_validation_epoch_end(self) -> None:
        shards: list[Any] = [(self._validated, float(self._correct))] * self.trainer.world_size
        if distributed.is_initialized():
            distributed.all_gather_object(shards, shards[0])
        pairs = [pair for validated, _ in shards for pair in validated]
        logits, labels = (torch.cat(column) for column in zip(*pairs, strict=True))
        self._require_finite(float(logits.sum()), "validation")
        found = score(labels, logits.double().softmax(1), self.settings.task.names)
        names = ("loss", "accuracy", "balanced_accuracy", "f1", "qwk", "mae")
        self.scores = {f"val_{name}": found[name] for name in names}
        self.scores["train_accuracy"] = sum(correct for _, correct in shards) / self.gce.consumed
        self.log_dict(self.scores, logger=False)

    def on_train_epoch_end(self) -> None:
        self.batches.position += self.gce.consumed
