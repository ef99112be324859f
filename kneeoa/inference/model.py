"""One trained model on a device: fitted squares to probabilities."""

import shutil
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from kneeoa.imaging.preprocessing import Preprocessing
from kneeoa.models.architecture import Architecture, Transformer
from kneeoa.models.bundle import SHIPPED_MODEL, Bundle, complete
from kneeoa.storage import SHIPPED

if TYPE_CHECKING:
    from kneeoa.runtime import Graph

Precision = Literal["auto", "fp32", "bf16", "int8"]
Forward = Callable[[NDArray[np.float32]], NDArray[np.float32]]
# The networks of the shipped model and of the default recipe, which grade without torch.
GRAPHS = {
    Architecture("densenet169", 0, (128, 224), Transformer()): SHIPPED / "grader.onnx",
    Architecture("densenet169", 0, (96, 224), Transformer(), pool="avgmax"): SHIPPED / "quick.onnx",
}
BATCH = 16
# The precisions that ask for bf16 of a network that has no 8-bit form.
REDUCED = ("bf16", "int8")


def graph_for(architecture: Architecture) -> Path | None:
    """The shipped graph of this network, which serves any task."""
    return GRAPHS.get(replace(architecture, classes=0, dropout=0.0))


def _in_torch(bundle: Bundle, device: str, precision: Precision) -> tuple[Forward, str]:
    """With the precision that it runs in."""
    import torch

    from kneeoa.devices import choose_precision, memory_format

    bf16 = precision in REDUCED and choose_precision(device) == "bf16-mixed"
    layout = memory_format(device, "bf16-mixed" if bf16 else "32-true")
    network = bundle.checked_network().to(device, memory_format=layout)  # type: ignore[call-overload]

    @torch.inference_mode()
    def forward(images: NDArray[np.float32]) -> NDArray[np.float32]:
        with (
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
            torch.autocast(device if bf16 else "cpu", torch.bfloat16, bf16),
        ):
            return np.asarray(network(torch.from_numpy(images).to(device)).float().cpu())

    return forward, "bf16" if bf16 else "fp32"


def _torch_device(bundle: Bundle, device: str) -> str | None:
    """None if the network runs as a graph."""
    graph = graph_for(bundle.architecture)
    # Importing torch to look for a GPU would take longer than grading a hundred images.
    if bundle.graph or (graph and device == "auto" and not shutil.which("nvidia-smi")):
        return None
    if device != "cpu":
        from kneeoa.devices import choose_device

        device = choose_device(device)
    return None if graph and device == "cpu" else device


def _as_graph(bundle: Bundle, precision: Precision, unpooled: bool = False) -> Graph:
    from kneeoa.runtime import Graph

    own = bundle.precision if precision == "auto" else precision
    with complete(bundle.folder):
        if bundle.graph:
            return Graph(bundle.graph, {}, own)
        graph = graph_for(bundle.architecture)
        assert graph
        # Nothing clears that cache, so it takes only the shipped network's graphs.
        cached = bundle.folder == SHIPPED_MODEL and own == "int8"
        return Graph(graph, bundle.weights, own, cached, unpooled)


class Model:
    """A bundle, ready to grade. In fp32, every machine gives the same grades."""

    def __init__(self, bundle: Bundle, device: str = "auto", precision: Precision = "fp32"):
        self.bundle, self.preprocessing = bundle, Preprocessing(**bundle.preprocessing)
        self.device, self.precision = device, precision
        self._torch = _torch_device(bundle, device)
        if self._torch:
            self.forward, self.runs_in = _in_torch(bundle, self._torch, precision)
        else:
            graph = _as_graph(bundle, precision)
            self.forward, self.runs_in = graph, graph.precision
        self._unpooled: Forward | None = None
        self._compiling = threading.Lock()

    def unpooled(self, images: NDArray[np.float32]) -> NDArray[np.float32] | None:
        """The maps that the classifier pools, if a shipped graph runs the network."""
        if self._torch or self.bundle.graph:
            return None
        with self._compiling:
            self._unpooled = self._unpooled or _as_graph(self.bundle, self.precision, True)
        return self._unpooled(images)

    def logits(self, squares: Iterable[NDArray[np.uint8]]) -> NDArray[np.float64]:
        """Uncalibrated logits (images, classes), averaged with the mirror image's if it has one."""
        views = 1 + self.bundle.mirror
        results: list[NDArray[Any]] = [np.empty((0, self.bundle.architecture.classes))]
        for batch in batched(squares, BATCH // views, strict=False):
            images = np.stack([self.preprocessing.to_input(square) for square in batch])
            both = np.concatenate([images, images[..., ::-1]][:views])
            results.append(self.forward(both).reshape(views, len(batch), -1).mean(axis=0))
        return np.concatenate(results)
