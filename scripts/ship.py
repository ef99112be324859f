"""Puts a finished run's model into the package, in half precision.

It also rewrites the shipped graphs, which is all that it does without a run.
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import nn

from kneeoa.data.pixel_cache import Pixels
from kneeoa.data.sources import read_source
from kneeoa.inference.calibration import calibrate
from kneeoa.inference.fidelity import witnessed
from kneeoa.inference.model import GRAPHS, Model, graph_for
from kneeoa.models.bundle import SHIPPED_MODEL, Bundle, load_bundle, save_bundle
from kneeoa.models.graphs import to_onnx
from kneeoa.models.network import Network

_STEM = "backbone.features.conv0.weight"


def blended(bundle: Bundle, start: Bundle, share: float, data: Path) -> Bundle:
    """Moves the weights a `share` of the way back to `start`, and calibrates on validation anew.

    The stem keeps its blur.
    """
    weights = {
        name: own + share * (start.weights[name] - own) if own.ndim and name != _STEM else own
        for name, own in bundle.weights.items()
    }
    model, collection = Model(replace(bundle, weights=weights), "cpu"), read_source(data)
    records = [record for record in collection.records if record.split == "val"]
    pixels = Pixels(collection.source, records, model.preprocessing)
    logits = model.logits(pixels[index] for index in range(len(records)))
    labels = np.array([bundle.task.label(record.grade) for record in records])
    calibrate(model.bundle, labels, logits)
    return model.bundle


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
    parser.add_argument("--blend", type=Path, help="the model that the run started from")
    parser.add_argument("--share", type=float, default=0.3, help="that model's share")
    parser.add_argument("--data", type=Path, default=os.environ.get("KNEEOA_DATA"))
    args = parser.parse_args()
    if args.blend and args.data is None:
        parser.error("set KNEEOA_DATA to the kneeKL224 folder")
    if args.run:
        bundle = load_bundle(args.run)
        if not graph_for(bundle.architecture):
            parser.error("this network has no shipped graph: add it to GRAPHS")
        if args.blend:
            bundle = blended(bundle, load_bundle(args.blend), args.share, args.data)
        bundle = replace(bundle, weights=halved(bundle.weights), precision="int8")
        save_bundle(witnessed(bundle), SHIPPED_MODEL)
    for architecture, path in GRAPHS.items():
        write_graph(Network(replace(architecture, classes=5)), architecture.shape, path)


if __name__ == "__main__":
    main()
