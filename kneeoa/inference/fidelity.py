"""Making sure that a model folder computes what the trained network does."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from kneeoa.errors import UserError, one_line
from kneeoa.inference.model import Model
from kneeoa.models.bundle import Bundle, same_logits, witness_input
from kneeoa.models.graphs import batch_graph
from kneeoa.models.network import Network


@torch.no_grad()
def _logits(network: Network, images: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(network.eval()(torch.from_numpy(images)))


def witnessed(bundle: Bundle) -> Bundle:
    """A bundle whose weights have been changed, with a witness for the new ones."""
    logits = _logits(bundle.network, witness_input(bundle.architecture.shape))
    return replace(bundle, witness=logits[0].tolist())


def faithful_graph(network: Network, images: NDArray[np.float32]) -> bytes:
    """The network's own graph, if that gives the network's logits for `images`."""
    from kneeoa.runtime import Graph

    graph: bytes = batch_graph(network, images.shape[1:]).SerializeToString()
    try:
        logits = Graph(graph, {})(images)
    except RuntimeError as error:
        raise UserError(f"OpenVINO cannot run the network's graph: {one_line(error)}") from error
    if not same_logits(logits, _logits(network, images)):
        raise UserError(
            "The network's graph gives other logits than the network. In evaluation mode, a "
            "network must draw no random numbers, and treat each image of a batch on its own."
        )
    return graph


def faithful_model(
    bundle: Bundle, network: Network, images: NDArray[np.float32], device: str
) -> Model:
    """Completes the bundle of a trained `network`, which is on the CPU, and readies it to grade.

    The bundle gets a graph unless what kneeoa would run for it gives the same logits.
    """
    images = np.concatenate([witness_input(bundle.architecture.shape), images])
    if not bundle.architecture.own:
        with suppress(UserError):  # Edited code may have other weights.
            model, expected = Model(bundle, device), _logits(network, images)
            if same_logits(model.forward(images), expected):
                bundle.witness = expected[0].tolist()
                return model
    bundle.graph = faithful_graph(network, images)
    return Model(bundle)
