"""Growing a deeper DenseNet from a shallower one without changing its features."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

_LAYER = re.compile(r"features\.denseblock(\d)\.denselayer\d+\.conv2\.weight")
_READER = re.compile(r"features\.(?:denseblock(\d)\.denselayer\d+\.\w+1|transition(\d)\.\w+)\.")


def _layers_per_block(weights: Mapping[str, Tensor]) -> list[int]:
    blocks = [int(found[1]) for key in weights if (found := _LAYER.fullmatch(key))]
    return [blocks.count(block) for block in range(1, 5)]


def can_grow(source: Mapping[str, Tensor], target: Mapping[str, Tensor]) -> bool:
    """Whether both are DenseNets with the same stem and growth rate, and `source` is shallower."""
    shared = ("features.norm0.weight", "features.denseblock1.denselayer1.conv2.weight")
    if not all(k in source and k in target and source[k].shape == target[k].shape for k in shared):
        return False
    old, new = _layers_per_block(source), _layers_per_block(target)
    return old != new and all(a <= b for a, b in zip(old, new, strict=True))


def grow(source: Mapping[str, Tensor], target: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns `target` with the features of `source` inside it.

    Old units get zero weights from new channels. A wider transition hands the next block more
    channels, which moves that block's own channels up. New units keep their values in `target`.
    """

    def entry_width(weights: Mapping[str, Tensor], block: int) -> int:
        return len(weights[f"features.denseblock{block}.denselayer1.norm1.weight"])

    def moved(count: int, block: int) -> Tensor:
        channels, old = torch.arange(count), entry_width(source, block)
        return channels + (channels >= old) * (entry_width(target, block) - old)

    grown = {key: value.clone() for key, value in target.items()}
    for key, old in source.items():
        if not key.startswith("features."):
            continue
        new, reader = grown[key], _READER.match(key)
        block = int(reader[1] or reader[2]) if reader else 4
        if old.shape == new.shape:
            new.copy_(old)
        elif old.ndim == 1:
            new[moved(len(old), block)] = old
        else:
            new[: len(old)] = 0
            new[: len(old), moved(old.shape[1], block)] = old
    return grown
