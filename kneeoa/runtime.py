"""Running an ONNX graph on the CPU, with OpenVINO: the only module that knows it."""

import hashlib
import io
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kneeoa import quantisation
from kneeoa.quantisation import Rounding, quantisable, quantise
from kneeoa.storage import cache_folder, write_bytes

# Importing OpenVINO reports to Intel unless its telemetry package cannot be imported.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
import openvino as ov  # noqa: E402

_CORE, _CACHE = ov.Core(), "graphs/kneeoa"
_CAPABILITIES = _CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
Weights = Mapping[str, NDArray[Any]]


def _bind(port: Any, values: NDArray[Any], rounding: Rounding | None) -> None:
    """Puts the values in an input's place. With a `rounding`, they are whole numbers."""
    ops, zero, one = ov.opset13, np.float32(0), np.float32(1)
    if rounding is None:
        port.replace(ops.constant(values.astype(np.float32, order="C")).output(0))
        return
    # OpenVINO runs a convolution in 8 bits where it finds this pattern.
    readers = (reader.get_node() for reader in port.get_target_inputs())
    (convolution,) = (node for node in readers if node.get_type_name() == "Convolution")
    given, takers = convolution.input(0), convolution.output(0).get_target_inputs()
    levels = ops.fake_quantize(given.get_source_output(), zero, one, zero, one, 256)
    given.replace_source_output(levels.output(0))
    whole = ops.convert(ops.constant(values.astype(np.int8, order="C")), "f32")
    port.replace(ops.multiply(whole, ops.constant(rounding.steps)).output(0))
    mended = ops.add(convolution, ops.constant(rounding.biases))
    for taker in takers:
        taker.replace_source_output(mended.output(0))


def _bound(onnx: Path | bytes, weights: Weights, in_8_bits: bool, unpooled: bool) -> Any:
    """The graph of one image, with the weights inside it."""
    model, roundings = _CORE.read_model(onnx), dict[str, Rounding]()
    if in_8_bits:
        weights, roundings = quantise(weights)
    image, *others = model.get_parameters()
    for parameter in others:
        name = parameter.get_friendly_name()
        _bind(parameter.output(0), weights[name], roundings.get(name))
    if unpooled:
        *_, last = (op for op in model.get_ordered_ops() if op.get_type_name() == "Relu")
    bound = ov.Model([ov.opset13.result(last)] if unpooled else model.get_results(), [image])
    if (shape := image.get_partial_shape()).is_dynamic:
        bound.reshape([1, *(length.get_length() for length in [*shape][1:])])
    return bound


def _key(onnx: Path | bytes, weights: Weights, *options: object) -> str:
    """Stands for all that shapes a compiled graph. A cluster's unlike processors share a home."""
    processor = _CORE.get_property("CPU", "FULL_DEVICE_NAME"), _CAPABILITIES
    digest = hashlib.sha256(repr([ov.get_version(), processor, options]).encode())
    for source in (onnx, Path(__file__), Path(quantisation.__file__)):
        digest.update(source.read_bytes() if isinstance(source, Path) else source)
    for name in sorted(weights):
        digest.update(weights[name].tobytes())
    return digest.hexdigest()[:32]


def _kept(key: str, build: Callable[[], Any], config: dict[str, Any]) -> Any:
    """OpenVINO's own cache needs the bound graph for its key, so each start would quantise."""
    with suppress(OSError, RuntimeError):
        stored = (cache_folder(_CACHE) / f"{key}.blob").read_bytes()
        return _CORE.import_model(io.BytesIO(stored), "CPU", config)
    compiled = build()
    with suppress(OSError):  # Grading needs no writable home.
        write_bytes(cache_folder(_CACHE) / f"{key}.blob", compiled.export_model().getbuffer())
    return compiled


class Graph:
    """A graph of one image, whose other inputs, if any, are its weights. Threads may share it.

    The weights come from a model's own file, so they are stored once and one graph serves many
    models. Each core takes whole images, so no result depends on its neighbours in a batch.
    With `cached`, the compiled graph stays on disk, which saves most of the next start.
    With `unpooled`, it ends at its last ReLU, whose maps a DenseNet's classifier pools.
    """

    def __init__(
        self,
        onnx: Path | bytes,
        weights: Weights,
        precision: str = "fp32",
        cached: bool = False,
        unpooled: bool = False,
    ):
        in_8_bits = precision == "int8" and bool(quantisable(weights))
        bf16 = precision == "bf16" and "BF16" in _CAPABILITIES
        self.precision = "int8" if in_8_bits else "bf16" if bf16 else "fp32"
        config = {
            "PERFORMANCE_HINT": "THROUGHPUT",
            "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
            "ENABLE_CPU_PINNING": False,
        }

        def build() -> Any:
            return _CORE.compile_model(_bound(onnx, weights, in_8_bits, unpooled), "CPU", config)

        options = self.precision, unpooled
        self._compiled = _kept(_key(onnx, weights, *options), build, config) if cached else build()
        self._own = threading.local()

    def __call__(self, images: NDArray[np.float32]) -> NDArray[np.float32]:
        if not hasattr(self._own, "queue"):
            self._own.queue = ov.AsyncInferQueue(self._compiled)
        results: dict[int, NDArray[np.float32]] = {}
        queue = self._own.queue
        queue.set_callback(
            lambda done, i: results.update({i: done.get_output_tensor().data.copy()})
        )
        for index, image in enumerate(images):
            queue.start_async({0: image[None]}, index)
        queue.wait_all()
        return np.concatenate([results[index] for index in range(len(images))])
