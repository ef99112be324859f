"""Tensors from a weights file or a Lightning checkpoint. Nothing that the file names is run."""

import re
import zipfile
from collections import OrderedDict
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from timm.models import clean_state_dict
from torch import Tensor
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from kneeoa.errors import UserError
from kneeoa.models.hub import ALTERNATIVES


class _Inert:
    """Stands in for a class of a checkpoint's hyperparameters or callbacks."""

    def __init__(self, *args: Any):
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _InertDict:
    """torch fills no dictionaries but Python's own."""

    def __new__(cls, *args: Any) -> Any:
        return OrderedDict()


def _read(path: Path) -> dict[str, Tensor]:
    if path.suffix == ".safetensors":
        return load_file(path)
    foreign = get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    with safe_globals([(_InertDict if n.lower().endswith("dict") else _Inert, n) for n in foreign]):
        content = torch.load(path, map_location="cpu", weights_only=True)
    state = clean_state_dict(content.get("state_dict", content))
    return {name: value for name, value in state.items() if isinstance(value, Tensor)}


def below(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): v for name, v in state.items() if name.startswith(prefix)}


def read_state(path: Path, wanted: Collection[str]) -> dict[str, Tensor]:
    """The file's tensors, without the prefix, such as `model.`, that stands before `wanted`."""
    try:
        state = _read(path)
    except Exception as error:  # torch raises many types on files that are not its own.
        raise UserError(f"{path} is not a plain state dict of tensors. {ALTERNATIVES}") from error
    # torchvision's DenseNet files spell norm1 as norm.1.
    state = {re.sub(r"(denselayer\d+\.\w+)\.([12])\.", r"\1\2.", k): v for k, v in state.items()}
    first = next(iter(wanted), "")
    prefixes = [name.removesuffix(first) for name in state if f".{name}".endswith(f".{first}")]
    counts = {prefix: sum(prefix + name in state for name in wanted) for prefix in prefixes}
    best = [prefix for prefix, count in counts.items() if count == max(counts.values())]
    if len(best) > 1:
        raise UserError(
            f"{path} holds several networks, under {' and '.join(best)} Save the state dict of "
            "one, or for a kneeoa run name its model/ folder."
        )
    return below(state, best[0] if best else "")
