"""The optimiser's groups, and the learning rate that each gets."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from timm.optim import create_optimizer_v2, param_groups_weight_decay
from torch import nn
from torch.optim import Optimizer

Groups = list[dict[str, Any]]
MakeOptimizer = Callable[..., Optimizer]


def create_optimizer(
    kind: str | MakeOptimizer,
    parts: list[tuple[nn.Module, float]],
    lr: float,
    weight_decay: float,
    betas: tuple[float, float] | None = None,
    fuse: bool = False,
) -> Optimizer:
    """`kind` is a name in timm, or is called with the groups and `lr`.

    Each of `parts` is a module and its `rate`, the share of `lr` at which it learns. A part may
    lie inside an earlier one.
    """
    whole = callable(kind) and not weight_decay  # Some optimisers take only one group.
    owner = {parameter: part for part, _ in parts for parameter in part.parameters()}
    groups = []
    for part, rate in parts:
        split: Groups = (
            [{"params": [*part.parameters()], "weight_decay": 0.0}]
            if whole
            else param_groups_weight_decay(part, weight_decay)
        )
        for group in split:
            if own := [p for p in group["params"] if p.requires_grad and owner[p] is part]:
                groups.append({**group, "params": own, "rate": rate})
    if callable(kind):
        return kind(groups, lr=lr)
    options: dict[str, Any] = {"betas": betas} if betas else {}
    if fuse and kind in ("adam", "adamw"):
        options["fused"] = True
    return create_optimizer_v2(groups, kind, lr, **options)


def set_lr(optimizer: Optimizer, lr: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = lr * group["rate"]


@contextmanager
def scheduling(optimizer: Optimizer, lr: float) -> Iterator[None]:
    """Shows a scheduler the rates without warm-up and cool-down, and keeps its changes."""
    groups = optimizer.param_groups
    in_use = [group["lr"] for group in groups]
    set_lr(optimizer, lr)
    yield
    for group, before in zip(groups, in_use, strict=True):
        group["rate"], group["lr"] = float(group["lr"]) / lr, before
