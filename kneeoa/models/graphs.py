"""Networks as ONNX graphs, which run without the code that defined them."""

import contextlib
import io
import logging
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from kneeoa.containment import log_level
from kneeoa.errors import UserError, one_line


def to_onnx(network: nn.Module, example: Tensor, **options: Any) -> onnx.ModelProto:
    """Exports quietly, and without the source paths that torch notes on every node."""
    try:
        with (
            log_level(logging.ERROR, "torch.onnx"),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            program = torch.onnx.export(network.eval(), (example,), opset_version=18, **options)
    except torch.onnx.OnnxExporterError as error:
        cause = one_line(error.__cause__ or error)
        raise UserError(
            f"torch.onnx.export cannot turn the network into a graph: {cause}"
        ) from error
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    _forget_sources(model.graph)
    model.producer_name = "kneeoa"
    return model


def _forget_sources(graph: onnx.GraphProto) -> None:
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        del part.metadata_props[:]
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            _forget_sources(attribute.g)


def batch_graph(
    network: nn.Module, shape: tuple[int, ...], names: tuple[str, str] = ("input", "logits")
) -> onnx.ModelProto:
    """The graph for any number of inputs of `shape`. `names` are its input's and its output's."""
    return to_onnx(
        network,
        torch.zeros(4, *shape),
        input_names=names[:1],
        output_names=names[1:],
        dynamic_shapes=({0: "batch"},),
    )
