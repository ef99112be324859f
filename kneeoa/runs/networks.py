"""From the model settings to a network that has been tried on an input."""

import copy
from contextlib import suppress

import numpy as np
import torch
from torch import nn

from kneeoa.errors import UserError, one_line
from kneeoa.models.architecture import Architecture, Transformer
from kneeoa.models.bundle import witness_input
from kneeoa.models.network import Network
from kneeoa.runs.parts import build, trying
from kneeoa.runs.settings import ModelSettings
from kneeoa.training.callbacks import seed_all

Shape = tuple[int, int]


def _architecture(model: ModelSettings, classes: int, shape: Shape) -> Architecture:
    front_end = Transformer(**model.transformer.model_dump()) if model.front_end else None
    assert model.pool != "auto"
    rest = model.dropout, model.head, model.network is not None, model.pool
    return Architecture(model.backbone, classes, shape, front_end, *rest)


def _own_backbone(model: ModelSettings, architecture: Architecture) -> nn.Module:
    outputs, images = architecture.outputs, torch.zeros(2, 1, *architecture.shape)
    backbone: nn.Module = build(model.network, "model.network", nn.Module, num_classes=outputs)
    with trying(f"{model.backbone} cannot take images {tuple(images.shape)}"), torch.no_grad():
        results = [backbone.eval()(images), copy.deepcopy(backbone).train()(images)]
    for logits in results:
        found = tuple(logits.shape) if isinstance(logits, torch.Tensor) else type(logits).__name__
        if found != (2, outputs):
            raise UserError(
                f"{model.backbone} must map images {tuple(images.shape)} to logits "
                f"(2, {outputs}), the size that it gets as num_classes, but gives {found}."
            )
    return backbone


def require_fit(model: ModelSettings, classes: int, usual: Shape, other: Shape) -> None:
    """Refuses a user's network that works with neither shape."""
    with suppress(UserError):
        _own_backbone(model, _architecture(model, classes, other))
        return
    _own_backbone(model, _architecture(model, classes, usual))


def create_network(model: ModelSettings, classes: int, shape: Shape, seed: int) -> Network:
    """The network with seeded initial weights."""
    architecture = _architecture(model, classes, shape)
    seed_all(seed)
    backbone = _own_backbone(model, architecture) if architecture.own else None
    try:
        network = Network(architecture, backbone)
        with torch.no_grad():
            network.eval()(torch.zeros(1, 1, *shape))
    except (ValueError, RuntimeError, AssertionError, TypeError) as error:
        raise UserError(
            f"{model.backbone} cannot take a {shape[0]} x {shape[1]} input ({one_line(error)}). "
            "Change data.size, or set data.framing=whole."
        ) from error
    if model.freeze and int(model.freeze) >= len(network.stages()):
        raise UserError(f"model.freeze must be below {len(network.stages())} for {model.backbone}.")
    if architecture.own:  # A network that cannot be stored must not cost a training first.
        from kneeoa.inference.fidelity import faithful_graph

        image = witness_input(shape)
        faithful_graph(network, np.concatenate([image, -image]))
    return network.train()
