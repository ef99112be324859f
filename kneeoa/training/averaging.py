"""A running average of the weights."""

import copy

import torch
from torch import nn

_EVERY = 4


class AveragedWeights(nn.Module):
    """Averages weights and BatchNorm statistics over about the last `span` of the steps so far.

    A fixed decay would lag far behind in a short run and barely smooth a long one.
    Lightning's WeightAveraging would also put the average in the checkpoint's place of the weights.
    """

    def __init__(self, network: nn.Module, span: float):
        super().__init__()
        self.network, self.span = copy.deepcopy(network).requires_grad_(False).eval(), span

    @torch.no_grad()
    def update(self, source: nn.Module, steps: int, force: bool = False) -> None:
        if steps % _EVERY and not force:
            return
        own, live = (
            [t for t in (*net.parameters(), *net.buffers()) if t.is_floating_point()]
            for net in (self.network, source)
        )
        torch._foreach_lerp_(own, live, min(1.0, _EVERY / (self.span * steps)))

    def train(self, mode: bool = True) -> AveragedWeights:
        return super().train(False)
