"""`kneeoa export`: a model as one ONNX file, from framed grey pixels to probabilities."""

import json
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kneeoa.imaging.preprocessing import TAIL, Preprocessing
from kneeoa.imaging.sides import half_weights
from kneeoa.models.answering import SOFTENING
from kneeoa.models.bundle import Bundle, load_bundle
from kneeoa.models.graphs import batch_graph
from kneeoa.storage import shareable, write_bytes
from kneeoa.tasks import Task, load_task


class _Before(nn.Module):
    """What Preprocessing does to a framed positive, in operations that ONNX has."""

    def __init__(self, how: Preprocessing, mirror: bool):
        super().__init__()
        self.how, self.mirror = how, mirror
        self.sides = torch.tensor(half_weights(how.sides, how.size) if how.sides else [])

    def forward(self, image: Tensor) -> Tensor:
        pixels, rank = image.flatten(1), self.how.size**2 // TAIL + 1
        low, high = (pixels.topk(rank, largest=end)[0][:, -1, None, None] for end in (False, True))
        # torch's 255 / x multiplies by a reciprocal, which would round halves otherwise.
        scale = torch.full_like(low, 255) / (high - low)
        square = ((image - low) * scale).clamp(0, 255).round()
        if self.how.sides:
            differences = (square - square.flip(2))[..., : self.how.size // 2]
            lean = (differences * self.sides).sum((1, 2), keepdim=True)
            square = torch.where(lean < 0, square.flip(2), square)
        band = square[:, None, self.how.rows[0] : self.how.rows[1]]
        centred = band - band.mean((2, 3), keepdim=True)
        given = centred / centred.square().mean((2, 3), keepdim=True).sqrt().clamp_min(1e-3)
        return torch.cat([given, given.flip(3)]) if self.mirror else given


class _After(nn.Module):
    """What Model does to the logits."""

    def __init__(self, bundle: Bundle, task: Task):
        super().__init__()
        self.views, self.temperature = 1 + bundle.mirror, bundle.temperature
        self.reader, self.places = bundle.reader, torch.arange(len(bundle.task.classes)).float()
        own = np.eye(len(bundle.task.classes))
        self.merge = torch.tensor(bundle.task.coarsen(own, task)).float()

    def forward(self, logits: Tensor) -> Tensor:
        mean = logits.reshape(self.views, -1, logits.shape[1]).mean(0) / self.temperature
        if not self.reader:
            return torch.softmax(mean, 1) @ self.merge
        severity = torch.softmax(mean / SOFTENING, 1) @ self.places[:, None]
        below = torch.sigmoid(self.reader.slope * (torch.tensor(self.reader.cuts) - severity))
        return (F.pad(below, (0, 1), value=1) - F.pad(below, (1, 0))) @ self.merge


def _whole_graph(bundle: Bundle, task: Task, how: Preprocessing) -> onnx.ModelProto:
    before, after, square = _Before(how, bundle.mirror), _After(bundle, task), (how.size,) * 2
    if bundle.graph is None:
        whole = nn.Sequential(before, bundle.checked_network(), after)
        return batch_graph(whole, square, ("image", "probabilities"))
    # Prefixes keep the three graphs' inner names apart.
    inner = onnx.compose.add_prefix(onnx.load_from_string(bundle.graph), "network/")
    first = batch_graph(before, square, ("image", "input"))
    last = batch_graph(after, (len(bundle.task.classes),), ("logits", "probabilities"))
    last = onnx.compose.add_prefix(last, "after/", rename_outputs=False)
    inner.ir_version = first.ir_version
    joined = onnx.compose.merge_models(first, inner, [("input", "network/input")])
    whole_graph = onnx.compose.merge_models(joined, last, [("network/logits", "after/logits")])
    del whole_graph.graph.value_info[:]  # With mirror images, the inner batch is not the file's.
    whole_graph.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    whole_graph.producer_name = first.producer_name
    return whole_graph


def export(model: Path, task_name: str | None, out: Path) -> dict[str, str]:
    """Returns the file's metadata."""
    bundle = load_bundle(model)
    task = load_task(task_name) if task_name else bundle.task
    how = Preprocessing(**bundle.preprocessing)
    exported, size = _whole_graph(bundle, task, how), how.size
    given = (
        f"float32 (batch, {size}, {size}): one framed knee, bone bright, grey values at any scale"
    )
    notes = {"classes": json.dumps(task.names), "input": given, "synthetic": str(bundle.synthetic)}
    onnx.helper.set_model_props(exported, notes)
    write_bytes(out, exported.SerializeToString())
    shareable(out)
    return notes
