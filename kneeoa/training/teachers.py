"""Distillation: trained models give the targets."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from kneeoa.models.bundle import Bundle


class Teachers:
    """Blends the labels with the teachers' mean calibrated probabilities, which get `share`.

    It is no nn.Module, so that checkpoints do not hold the teachers.
    """

    def __init__(self, bundles: Sequence[Bundle], share: float):
        self._teachers = [(bundle.checked_network(), bundle.temperature) for bundle in bundles]
        self._share = share

    def to(self, device: torch.device, layout: torch.memory_format) -> None:
        for network, _ in self._teachers:
            network.to(device, memory_format=layout)  # type: ignore[call-overload]

    @torch.no_grad()
    def __call__(self, images: Tensor, targets: Tensor) -> Tensor:
        """`targets` holds class indices, or a row of probabilities an example."""
        answers = []
        for network, temperature in self._teachers:
            fitted = F.interpolate(images, network.architecture.shape, mode="bicubic")
            answers.append((network(fitted).float() / temperature).softmax(1))
        taught = torch.stack(answers).mean(0)
        if targets.ndim == 1:
            targets = F.one_hot(targets, taught.shape[1]).float()
        return targets.lerp(taught, self._share)
