"""`kneeoa export`: a model as one ONNX file, from framed grey pixels to probabilities."""

import contextlib
import io
import json
import logging
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from kneeoa.errors import UserError
from kneeoa.imaging.preprocessing import TAIL, Preprocessing
from kneeoa.models.bundle import Bundle, load_bundle
from kneeoa.storage import require_replaceable, shareable, write_bytes
from kneeoa.tasks import Task, load_task

_PRODUCER = "kneeoa"


class _WholeModel(nn.Module):
    """What Preprocessing and Model do to a framed positive, in operations that ONNX has."""

    def __init__(self, bundle: Bundle, task: Task):
        super().__init__()
        self.bundle, self.network = bundle, bundle.network
        self.how = Preprocessing(**bundle.preprocessing)
        own = torch.eye(len(bundle.task.classes)).double().numpy()
        self.merge = torch.tensor(bundle.task.coarsen(own, task)).float()

    def forward(self, image: Tensor) -> Tensor:
        pixels, rank = image.flatten(1), self.how.size**2 // TAIL + 1
        low, high = (pixels.topk(rank, largest=end)[0][:, -1, None, None] for end in (False, True))
        band = image[:, self.how.rows[0] : self.how.rows[1]]
        # torch's 255 / x multiplies by a reciprocal, which would round halves otherwise.
        scale = torch.full_like(low, 255) / (high - low)
        band = ((band - low) * scale).clamp(0, 255).round()[:, None]
        centred = band - band.mean((2, 3), keepdim=True)
        given = centred / centred.square().mean((2, 3), keepdim=True).sqrt().clamp_min(1e-3)
        logits = self.network(given)
        if self.bundle.mirror:
            logits = (logits + self.network(given.flip(3))) / 2
        return torch.softmax(logits / self.bundle.temperature, 1) @ self.merge


def to_onnx(network: nn.Module, example: Tensor, **options: Any) -> onnx.ModelProto:
    """Exports quietly, and without the source paths that torch notes on every node."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        program = torch.onnx.export(network.eval(), (example,), opset_version=18, **options)
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        del part.metadata_props[:]
    model.producer_name = _PRODUCER
    return model


def export(model: Path, task_name: str | None, out: Path) -> None:
    if out.suffix != ".onnx":
        raise UserError(f"Give --out a file name that ends in .onnx, not {out}.")
    require_replaceable(out, b".{4}" + _PRODUCER.encode(), "an ONNX file")  # after the IR version
    bundle = load_bundle(model)
    task = load_task(task_name) if task_name else bundle.task
    whole = _WholeModel(bundle, task)
    size = whole.how.size
    try:
        exported = to_onnx(
            whole,
            torch.zeros(2, size, size),
            input_names=["image"],
            output_names=["probabilities"],
            dynamic_shapes=({0: "batch"},),
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error)[:300]
        raise UserError(f"torch cannot export {bundle.architecture.backbone}: {cause}") from error
    given = (
        f"float32 (batch, {size}, {size}): one framed knee, bone bright, grey values at any scale"
    )
    notes = {"classes": json.dumps(task.names), "input": given, "synthetic": str(bundle.synthetic)}
    onnx.helper.set_model_props(exported, notes)
    write_bytes(out, exported.SerializeToString())
    shareable(out)
    print(f"{out}\n  image: {given}\n  probabilities: {', '.join(task.names)}")
