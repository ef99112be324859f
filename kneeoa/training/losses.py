"""Losses beside cross-entropy, or in its place."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def ordinal_cross_entropy(
    logits: Tensor, targets: Tensor, label_smoothing: float, ordinal: float
) -> Tensor:
    """Cross-entropy, plus `ordinal` times the mean binary one of "at most this class?"."""
    loss = F.cross_entropy(logits, targets, label_smoothing=label_smoothing)
    if not ordinal:
        return loss
    wanted = targets if targets.ndim > 1 else F.one_hot(targets, logits.shape[1]).float()
    given, wanted = (shares.cumsum(1)[:, :-1] for shares in (logits.softmax(1), wanted))
    return loss + ordinal * F.binary_cross_entropy_with_logits(given.logit(1e-6), wanted)


def divergence(ours: Tensor, theirs: Tensor) -> Tensor:
    """The Kullback-Leibler divergence between two batches of logits, averaged over both ways."""
    ours, theirs = ours.log_softmax(1), theirs.log_softmax(1)
    return ((ours.exp() - theirs.exp()) * (ours - theirs)).sum(1).mean() / 2


class Corn(nn.Module):
    """CORN, an ordinal loss, for a network that ends in a CornHead.

    Question k asks whether the class is above k, of the examples whose class is at least k. The
    loss is the mean binary cross-entropy over all questions asked. An example's own questions sum
    to its cross-entropy under CornHead's class probabilities, which is how it is computed here.
    """

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        """`targets` holds class indices, or a row of probabilities an example."""
        classes = logits.shape[1]
        questions = torch.arange(1, classes + 1).clamp(max=classes - 1).to(logits)
        asked = targets @ questions if targets.ndim > 1 else questions[targets]
        return F.cross_entropy(logits, targets, reduction="sum") / asked.sum()
