"""The model folder: weights and what is needed to use them. No pickle, paths or patient ids."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from kneeoa.errors import UserError
from kneeoa.models.answering import Floats, Limits, Reader, severity, softmax
from kneeoa.models.architecture import Architecture
from kneeoa.models.seen import Seen
from kneeoa.storage import (
    SHIPPED,
    check_format,
    checksum,
    read_json,
    shareable,
    write_bytes,
    write_json,
)
from kneeoa.tasks import Task

if TYPE_CHECKING:
    from kneeoa.models.network import Network

# Version 1 has neither `mirror` nor `preprocessing.locate`: its models use neither.
# Versions 1 and 2 have no `sha256`, `witness`, `limits`, `reader`, `precision` or graph.
FORMAT_VERSION = 3
SHIPPED_NAME, SHIPPED_MODEL = "kneeoa", SHIPPED / "grader"
_CARD, WEIGHTS_FILE, _GRAPH = "model.json", "model.safetensors", "network.onnx"


@contextmanager
def complete(folder: Path | None) -> Iterator[None]:
    """Turns the errors of a folder whose parts are missing or do not fit into one message."""
    try:
        yield
    except (KeyError, TypeError, OSError, RuntimeError, SafetensorError) as error:
        raise UserError(
            f"{folder} is incomplete or damaged ({str(error)[:200]}). Copy the whole folder again."
        ) from error


@dataclass
class Bundle:
    """A trained network.

    `seen` stands for the images that it, or a model that it was fine-tuned from, trained or
    validated on. With `mirror`, it grades an image and its mirror image.

    `graph` is ONNX, for a network that kneeoa cannot rebuild from `architecture`. Otherwise,
    `witness` holds the trained network's logits for `witness_input`.

    `precision` is the one that it grades in on a CPU, unless it is told otherwise.
    """

    architecture: Architecture
    weights: dict[str, NDArray[Any]]
    task: Task
    preprocessing: dict[str, Any]
    initial_weights: str
    synthetic: bool
    seen: Seen
    mirror: bool = False
    temperature: float = 1.0
    folder: Path | None = None
    graph: bytes | None = None
    witness: list[float] | None = None
    limits: Limits | None = None
    reader: Reader | None = None
    precision: str = "fp32"
    checksum: str = ""  # of the folder that it was loaded from

    @property
    def short_checksum(self) -> str:
        return self.checksum[:8]

    @property
    def name(self) -> str:
        """Its folder's or run's name, and a checksum that changes with any of its answers."""
        folder = (
            Path(SHIPPED_NAME) if self.folder in (None, SHIPPED_MODEL) else self.folder.resolve()
        )
        return f"{(folder.parent if folder.name == 'model' else folder).name}@{self.short_checksum}"

    def linear(self, name: str = "backbone.classifier") -> tuple[NDArray[Any], NDArray[Any]]:
        """A layer's weight and bias. The default is a DenseNet's classifier."""
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def calibrated(self, logits: Floats) -> Floats:
        """The probabilities of its own classes."""
        logits = logits / self.temperature
        return self.reader.probabilities(severity(logits)) if self.reader else softmax(logits)

    @cached_property
    def network(self) -> Network:
        """The weights in PyTorch, in fp32 and in evaluation mode."""
        import timm
        import torch

        from kneeoa.models.network import Network

        # timm would fetch a name such as hf-hub:owner/model from the network.
        if (backbone := self.architecture.backbone) not in timm.list_models():
            raise UserError(f"{self.folder} needs timm's {backbone}. Upgrade timm.")
        with complete(self.folder), torch.random.fork_rng([]):
            network = Network(self.architecture)
            network.load_state_dict({name: torch.tensor(v) for name, v in self.weights.items()})
        return network.eval()

    def checked_network(self) -> Network:
        """Refuses a network whose code, in kneeoa or timm, is not the one that was trained."""
        import torch

        if self.witness is not None:
            with torch.no_grad():
                logits = self.network(torch.from_numpy(witness_input(self.architecture.shape)))
            if not same_logits(logits[0].numpy(), self.witness):
                raise UserError(
                    f"The network of {self.folder} no longer computes what it did when it was "
                    "trained: its code in kneeoa or timm differs. Use the code that trained it."
                )
        return self.network


def witness_input(shape: tuple[int, int]) -> NDArray[np.float32]:
    """One fixed image of waves, which is the same on every machine."""
    rows, columns = np.indices(shape)
    waves = np.sin(rows / 5 + columns**2 / 400) + np.cos(columns / 17 - rows**2 / 300)
    return np.asarray(waves[None, None], np.float32)


def same_logits(ours: ArrayLike, theirs: ArrayLike) -> bool:
    """Equal but for the rounding of different fp32 kernels."""
    return bool(np.allclose(ours, theirs, 0, 1e-3 * max(1, np.abs(np.asarray(theirs)).max())))


def save_bundle(bundle: Bundle, folder: Path) -> None:
    weights = {name: values.copy("C") for name, values in bundle.weights.items()}
    files = bundle.seen.files()
    files[WEIGHTS_FILE] = save(weights, {"synthetic": str(bundle.synthetic).lower()})
    if bundle.graph:
        files[_GRAPH] = bundle.graph
    for name, content in files.items():
        write_bytes(folder / name, content)
    card = {
        "format_version": FORMAT_VERSION,
        "synthetic": bundle.synthetic,
        "task": asdict(bundle.task),
        "class_names": bundle.task.names,
        "architecture": asdict(bundle.architecture),
        "preprocessing": bundle.preprocessing,
        "mirror": bundle.mirror,
        "temperature": bundle.temperature,
        "limits": bundle.limits and asdict(bundle.limits),
        "reader": bundle.reader and asdict(bundle.reader),
        "precision": bundle.precision,
        "initial_weights": bundle.initial_weights,
        "witness": bundle.witness,
        "sha256": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
    }
    write_json(folder / _CARD, card)
    shareable(*(folder / name for name in (_CARD, *files)))


def find_bundle(path: Path) -> Path:
    """The model folder that `path` is, that the run at `path` holds, or that it names."""
    for folder in (path.expanduser(), path.expanduser() / "model"):
        if (folder / _CARD).is_file():
            return folder
    if str(path) == SHIPPED_NAME:
        return SHIPPED_MODEL
    raise UserError(
        f"{path} holds no {_CARD}. Name the model/ folder of a finished run, or {SHIPPED_NAME} "
        "for the shipped model."
    )


def load_bundle(path: Path) -> Bundle:
    folder = find_bundle(path)
    card = read_json(folder / _CARD)
    with complete(folder):
        check_format(card["format_version"], FORMAT_VERSION, folder)
        checksums = card["sha256"] if card["format_version"] > 2 else {}
        for name, expected in checksums.items():
            if checksum(folder / Path(name).name) != expected:
                raise OSError(f"{name} does not match its checksum")
        return Bundle(
            Architecture.from_dict(card["architecture"]),
            load_file(folder / WEIGHTS_FILE),
            Task.from_dict(card["task"]),
            {**card["preprocessing"], "rows": tuple(card["preprocessing"]["rows"])},
            card["initial_weights"],
            card["synthetic"],
            Seen.load(folder),
            card.get("mirror", False),
            card["temperature"],
            folder,
            (folder / _GRAPH).read_bytes() if _GRAPH in checksums else None,
            card.get("witness"),
            Limits(**card["limits"]) if card.get("limits") else None,
            Reader(**card["reader"]) if card.get("reader") else None,
            card.get("precision", "fp32"),
            hashlib.sha256(
                repr([card, checksums or checksum(folder / WEIGHTS_FILE)]).encode()
            ).hexdigest(),
        )
