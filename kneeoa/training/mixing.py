"""Mixup between knees of like grade."""

import torch
from torch import Tensor
from torch.nn import functional as F


def mix(images: Tensor, labels: Tensor, classes: int, alpha: float) -> tuple[Tensor, Tensor]:
    """Blends a little of another image into each, and returns them with their soft labels.

    The partner is seldom more than a class away, so the soft labels keep the grades' order. Its
    share is the smaller side of a Beta(alpha, alpha) draw.
    """
    count = len(labels)
    order = (labels + torch.randn(count).to(labels.device)).argsort()
    # Neighbours in this order swap; the last of an odd batch keeps to itself.
    partners = order[(order.argsort() ^ 1).clamp(max=count - 1)]
    draws = torch.distributions.Beta(alpha, alpha).sample((count,)).to(images)
    shares = torch.minimum(draws, 1 - draws)
    targets = F.one_hot(labels, classes).float()
    return (
        images.lerp(images[partners], shares.view(-1, 1, 1, 1)),
        targets.lerp(targets[partners], shares.float().view(-1, 1)),
    )
