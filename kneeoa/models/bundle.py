"""The model folder: weights and what is needed to use them. No pickle, paths or patient ids."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import timm
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from kneeoa.errors import UserError
from kneeoa.models.network import Architecture, Network, Transformer
from kneeoa.storage import check_format, read_json, shareable, write_bytes, write_json, write_text
from kneeoa.tasks import Task

FORMAT_VERSION = 1
_CARD, _WEIGHTS, _SEEN = "model.json", "model.safetensors", "fingerprints.txt"


@dataclass
class Bundle:
    """A trained network.

    `seen` holds one-way fingerprints of the images that it, or a model that it was fine-tuned
    from, trained or validated on.
    """

    network: Network
    task: Task
    preprocessing: dict[str, Any]
    initial_weights: str
    synthetic: bool
    seen: frozenset[str]
    temperature: float = 1.0


def save_bundle(bundle: Bundle, folder: Path) -> None:
    state = bundle.network.state_dict()
    weights = {name: tensor.cpu().contiguous() for name, tensor in state.items()}
    write_bytes(folder / _WEIGHTS, save(weights, {"synthetic": str(bundle.synthetic).lower()}))
    write_text(folder / _SEEN, "".join(f"{item}\n" for item in sorted(bundle.seen)))
    card = {
        "format_version": FORMAT_VERSION,
        "synthetic": bundle.synthetic,
        "task": asdict(bundle.task),
        "class_names": bundle.task.names,
        "architecture": asdict(bundle.network.architecture),
        "preprocessing": bundle.preprocessing,
        "temperature": bundle.temperature,
        "initial_weights": bundle.initial_weights,
    }
    write_json(folder / _CARD, card)
    shareable(*(folder / name for name in (_CARD, _WEIGHTS, _SEEN)))


def find_bundle(path: Path) -> Path:
    """The model folder that `path` is, or that the run at `path` holds."""
    for folder in (path.expanduser(), path.expanduser() / "model"):
        if (folder / _CARD).is_file():
            return folder
    raise UserError(f"{path} holds no {_CARD}. Name the model/ folder of a finished run.")


def load_bundle(path: Path) -> Bundle:
    folder = find_bundle(path)
    card = read_json(folder / _CARD)
    try:
        check_format(card["format_version"], FORMAT_VERSION, folder)
        stored = card["architecture"]
        # timm would fetch a name such as hf-hub:owner/model from the network.
        if stored["backbone"] not in timm.list_models():
            raise UserError(f"{folder} needs timm's {stored['backbone']}. Upgrade timm.")
        front_end = stored["front_end"] and Transformer(**stored["front_end"])
        shape = tuple(stored["shape"])
        network = Network(Architecture(**{**stored, "shape": shape, "front_end": front_end}))
        network.load_state_dict(load_file(folder / _WEIGHTS))
        return Bundle(
            network,
            Task.from_dict(card["task"]),
            {**card["preprocessing"], "rows": tuple(card["preprocessing"]["rows"])},
            card["initial_weights"],
            card["synthetic"],
            frozenset((folder / _SEEN).read_text().split()),
            card["temperature"],
        )
    except (KeyError, TypeError, OSError, RuntimeError, SafetensorError) as error:
        raise UserError(
            f"{folder} is incomplete or damaged ({str(error)[:200]}). Copy the whole folder again."
        ) from error
