"""Gradual cross-entropy (Eq. 7-9 of the paper)."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from torch import Tensor, distributed
from torch.nn import functional as F

from kneeoa.training.losses import ordinal_cross_entropy


def epoch_cross_entropy(total: float, planned: int) -> float:
    """Eq. 7: the summed cross-entropy over the N examples that the epoch planned."""
    return total / planned


def delta(planned: int, consumed: int) -> float:
    """Eq. 9: δ = N / l."""
    return planned / consumed


def gradual_cross_entropy(total: float, planned: int, consumed: int) -> float:
    """Eq. 8: Eq. 7 times δ, which is the mean over the l examples consumed."""
    return delta(planned, consumed) * epoch_cross_entropy(total, planned)


class GradualCrossEntropy:
    """The loss to differentiate, and the running account of one epoch.

    Call `start_epoch` when an epoch starts, the object itself in `training_step`, and `end_batch`
    in `on_train_batch_end`. The account is summed over ranks and holds no label smoothing.

    Args:
        gradient: `mean` differentiates the batch mean; `delta` that mean times the current δ.
        label_smoothing: As in torch's cross-entropy.
        criterion: Gives the batch mean to differentiate, in place of cross-entropy. The account
            stays one of cross-entropy, so that the controllers' settings suit every loss.
        ordinal: The weight of a binary cross-entropy on the cumulative probabilities.
    """

    def __init__(
        self,
        gradient: Literal["mean", "delta"] = "mean",
        label_smoothing: float = 0.0,
        criterion: Callable[[Tensor, Tensor], Tensor] | None = None,
        ordinal: float = 0.0,
    ):
        self.gradient = gradient
        usual = partial(ordinal_cross_entropy, label_smoothing=label_smoothing, ordinal=ordinal)
        self.criterion = usual if criterion is None else criterion
        self._losses = self.batch_mean = torch.empty(0)
        self.start_epoch(0)

    def start_epoch(self, planned: int) -> None:
        """`planned` is N, the examples of a whole epoch on all ranks together."""
        self.planned, self.consumed = planned, 0
        self._total = self._squares = 0.0

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        """`labels` holds class indices, or a row of probabilities an example."""
        if not self.planned:
            raise RuntimeError("call start_epoch(planned) before the epoch's first batch")
        logits = logits.float()
        self._losses = F.cross_entropy(logits.detach(), labels, reduction="none")
        loss = self.criterion(logits, labels)
        self.batch_mean = loss.detach()
        if self.gradient == "mean":
            return loss
        ranks = distributed.get_world_size() if distributed.is_initialized() else 1
        return loss * delta(self.planned, self.consumed + len(labels) * ranks)

    def end_batch(self) -> None:
        """Adds the last batch to the account."""
        losses = self._losses
        sums = torch.stack([torch.ones_like(losses), losses, losses.square()]).sum(1)
        if distributed.is_initialized():
            distributed.all_reduce(sums)
        count, total, squares = sums.tolist()
        self.consumed += round(count)
        self._total += total
        self._squares += squares

    @property
    def delta(self) -> float:
        return delta(self.planned, self.consumed)

    @property
    def value(self) -> float:
        """Eq. 8 so far."""
        return gradual_cross_entropy(self._total, self.planned, self.consumed)

    @property
    def uncorrected(self) -> float:
        """Eq. 7 so far."""
        return epoch_cross_entropy(self._total, self.planned)

    def error_of_change(self, since: int) -> float:
        """The standard error of Eq. 8's change since `since` examples had been consumed."""
        variance = max(self._squares / self.consumed - self.value**2, 0.0)
        return float((variance * (1 / since - 1 / self.consumed)) ** 0.5)
