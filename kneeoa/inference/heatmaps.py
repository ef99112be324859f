"""Grad-CAM: where in the image the evidence for the predicted class lies."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from kneeoa.inference.model import Model
from kneeoa.models.answering import softmax
from kneeoa.models.bundle import Bundle

Floats = NDArray[np.float32]


def _slopes(logits: Floats, classes: list[int]) -> Floats:
    """The gradient, by the logits, of the evidence for `classes` together.

    Softmax ignores what all logits share, so the evidence does too.
    """
    slopes = np.zeros_like(logits)
    slopes[classes] = softmax(logits[None, classes].astype(float))[0]
    return slopes - 1 / len(logits)


def _by_classifier(bundle: Bundle, maps: Floats, classes: list[int]) -> Floats:
    """Behind a pooling, a map's mean gradient is in proportion to its weight in the classifier."""
    weight, bias = bundle.linear()
    pooled = maps.mean((1, 2))
    if bundle.architecture.pool == "avgmax":
        pooled = (pooled + maps.max((1, 2))) / 2
    return np.tensordot(_slopes(weight @ pooled + bias, classes) @ weight, maps, 1)


def _by_autograd(bundle: Bundle, images: Floats, classes: list[int]) -> Floats | None:
    import torch

    network = bundle.network
    with torch.no_grad():
        given = torch.from_numpy(images).to(next(network.parameters()).device)
        maps = network.backbone.forward_features(network.front_end(given))
    if maps.ndim != 4:
        return None
    with torch.enable_grad():
        logits = network.head(network.backbone.forward_head(maps.requires_grad_()))[0]
        slopes = logits.new_tensor(_slopes(logits.numpy(force=True), classes))
        (gradient,) = torch.autograd.grad(logits, maps, slopes)
    if getattr(network.backbone, "output_fmt", "NCHW") == "NHWC":
        maps, gradient = maps.permute(0, 3, 1, 2), gradient.permute(0, 3, 1, 2)
    return np.asarray((gradient.mean((2, 3), keepdim=True) * maps).sum(1)[0].numpy(force=True))


def grad_cam(model: Model, square: NDArray[np.uint8], grades: Sequence[int]) -> Floats | None:
    """A map from 0 to 1 over the square's band, for the class that holds `grades`.

    None for a backbone without a feature map, and for a network that is stored as a graph.
    """
    if (bundle := model.bundle).graph:
        return None
    images = model.preprocessing.to_input(square)[None]
    classes = sorted({bundle.task.label(grade) for grade in grades})
    if (maps := model.unpooled(images)) is not None:
        evidence = _by_classifier(bundle, maps[0], classes)
    elif (found := _by_autograd(bundle, images, classes)) is not None:
        evidence = found
    else:
        return None
    scaled = evidence.clip(0) / evidence.max(initial=1e-12)
    heat = np.asarray(cv2.resize(scaled, model.preprocessing.shape[::-1]), np.float32)
    return heat[:, ::-1] if model.preprocessing.turns(square) else heat


def overlay(band: NDArray[np.uint8], heat: NDArray[np.float32]) -> NDArray[np.uint8]:
    """The grey image tinted by the map, as RGB."""
    colours = cv2.applyColorMap((heat * 255).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    return np.asarray(0.5 * band[..., None] + 0.5 * colours, np.uint8)
