"""Puts a finished run's model into the package, in half precision.

It also rewrites the shipped graphs, which is all that it does without a run.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import nn

from kneeoa.inference.fidelity import witnessed
from kneeoa.inference.model import GRAPHS, graph_for
from kneeoa.models.bundle import SHIPPED_MODEL, load_bundle, save_bundle
from kneeoa.models.graphs import to_onnx
from kneeoa.models.network import Network


def halved(weights: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Vectors stay in fp32: they are few, and BatchNorm's variances leave fp16's range."""
    return {name: v.astype(np.float16) if v.ndim > 1 else v for name, v in weights.items()}


def write_graph(network: nn.Module, shape: tuple[int, int], path: Path) -> None:
    """Writes ONNX for one image, with each weight as an input under its state dict name."""
    # Unoptimised, so that no weight is folded into another.
    model = to_onnx(network, torch.zeros(1, 1, *shape), optimize=False)
    graph, names = model.graph, network.state_dict().keys()
    for tensor in [tensor for tensor in graph.initializer if tensor.name in names]:
        # The classifier's size is left open, so that the graph serves every task.
        dims = [None, *tensor.dims[1:]] if ".classifier." in tensor.name else [*tensor.dims]
        graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, dims))
        graph.initializer.remove(tensor)
    del graph.value_info[:]
    graph.output[0].type.tensor_type.ClearField("shape")
    for node in graph.node:
        node.ClearField("name")
    onnx.save(model, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, nargs="?")
    if run := parser.parse_args().run:
        bundle = load_bundle(run)
        if not graph_for(bundle.architecture):
            parser.error("this network has no shipped graph: add it to GRAPHS")
        bundle = replace(bundle, weights=halved(bundle.weights), precision="int8")
        save_bundle(witnessed(bundle), SHIPPED_MODEL)
    for architecture, path in GRAPHS.items():
        write_graph(Network(replace(architecture, classes=5)), architecture.shape, path)


if __name__ == "__main__":
    main()
