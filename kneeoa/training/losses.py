"""Losses that take the place of cross-entropy."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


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
