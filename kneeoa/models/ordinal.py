"""CORN's output layer: a chain of conditional probabilities in place of a softmax."""

from torch import Tensor, nn
from torch.nn import functional as F


class CornHead(nn.Module):
    """Maps K - 1 logits of P(class > k | class >= k) to the log-probabilities of the K classes.

    Those are class logits like any other network's, so nothing after this knows of CORN.
    """

    def forward(self, logits: Tensor) -> Tensor:
        logits = logits.float()
        reaches = F.pad(F.logsigmoid(logits).cumsum(1), (1, 0))
        stops = F.pad(F.logsigmoid(-logits), (0, 1))
        return reaches + stops
