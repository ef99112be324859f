"""Grad-CAM: where in the image the evidence for the predicted class lies."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from kneeoa.inference.model import Model


def grad_cam(
    model: Model, square: NDArray[np.uint8], grades: Sequence[int]
) -> NDArray[np.float32] | None:
    """A map from 0 to 1 over the square's band, for the class that holds `grades`.

    None for a backbone without a feature map, and for a network that is stored as a graph.
    """
    if model.bundle.graph:
        return None
    network = model.bundle.network
    image = torch.from_numpy(model.preprocessing.to_input(square))[None]
    with torch.no_grad():
        image = network.front_end(image.to(next(network.parameters()).device))
        features = network.backbone.forward_features(image)
    if features.ndim != 4:
        return None
    with torch.enable_grad():
        logits = network.head(network.backbone.forward_head(features.requires_grad_()))[0]
        own = logits[sorted({model.bundle.task.label(grade) for grade in grades})]
        # Softmax ignores what all logits share, so the map does too.
        (gradient,) = torch.autograd.grad(own.logsumexp(0) - logits.mean(), features)
    if getattr(network.backbone, "output_fmt", "NCHW") == "NHWC":
        features, gradient = features.permute(0, 3, 1, 2), gradient.permute(0, 3, 1, 2)
    evidence = (gradient.mean((2, 3), keepdim=True) * features.detach()).sum(1)[0].relu()
    scaled = (evidence / evidence.max().clamp_min(1e-12)).cpu().numpy()
    heat = np.asarray(cv2.resize(scaled, model.preprocessing.shape[::-1]), np.float32)
    return heat[:, ::-1] if model.preprocessing.turns(square) else heat


def overlay(band: NDArray[np.uint8], heat: NDArray[np.float32]) -> NDArray[np.uint8]:
    """The grey image tinted by the map, as RGB."""
    colours = cv2.applyColorMap((heat * 255).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    return np.asarray(0.5 * band[..., None] + 0.5 * colours, np.uint8)
