"""A backbone behind the optional ViT front end."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import group_parameters
from timm.models.densenet import DenseBlock
from torch import Tensor, nn
from torch.nn import functional as F

from kneeoa.errors import UserError
from kneeoa.models.architecture import Architecture
from kneeoa.models.front_end import FrontEnd
from kneeoa.models.ordinal import CornHead


class _RunningDenseBlock(DenseBlock):
    """timm's dense block with one growing tensor in place of a list of them.

    The result is the same, but the backward pass adds one gradient a layer, not one for every
    pair of layers.
    """

    def forward(self, features: Tensor) -> Tensor:
        layer: Any
        for layer in self.values():
            new = layer.conv2(layer.norm2(layer.conv1(layer.norm1(features))))
            features = torch.cat([features, F.dropout(new, layer.drop_rate, layer.training)], 1)
        return features


def create_backbone(
    architecture: Architecture, name: str | None = None, weights: Path | None = None
) -> nn.Module:
    """The one-channel timm model with random weights, or timm's `name` with its `weights` file."""
    name = name or architecture.backbone
    # In a DenseNet, timm's drop_rate reaches the classifier only.
    dropout = "proj_drop_rate" if name.startswith("densenet") else "drop_rate"
    options: dict[str, Any] = {dropout: architecture.dropout}
    if architecture.pool != "avg":
        options["global_pool"] = f"fast_{architecture.pool}"
    if weights:
        options |= {"pretrained": True, "pretrained_cfg_overlay": {"file": str(weights)}}
    config = timm.get_pretrained_cfg(name)
    if config is not None and config.fixed_input_size:
        options["img_size"] = architecture.shape
    backbone = timm.create_model(name, in_chans=1, num_classes=architecture.outputs, **options)
    for module in backbone.modules():
        if type(module) is DenseBlock:
            module.__class__ = _RunningDenseBlock
    return backbone


class Network(nn.Module):
    """Maps standardised images (batch, 1, height, width) to class logits.

    `backbone` takes the place of the timm model that `architecture` names.
    """

    def __init__(self, architecture: Architecture, backbone: nn.Module | None = None):
        super().__init__()
        self.architecture = architecture
        self.backbone: Any = create_backbone(architecture) if backbone is None else backbone
        self.front_end: nn.Module = nn.Identity()
        if architecture.front_end:
            self.front_end = FrontEnd(architecture.shape, **asdict(architecture.front_end))
        self.head = CornHead() if architecture.head == "corn" else nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.backbone(self.front_end(images)))
        return logits

    @property
    def classifier(self) -> nn.Linear | None:
        """The last layer of a timm backbone, if that is a plain linear one."""
        last = None if self.architecture.own else self.backbone.get_classifier()
        return last if isinstance(last, nn.Linear) and last.bias is not None else None

    def stages(self) -> list[list[nn.Parameter]]:
        """The backbone's parameters from input to output: timm's stages, or else its children."""
        if not hasattr(self.backbone, "group_matcher"):
            return [own for child in self.backbone.children() if (own := [*child.parameters()])]
        matcher = self.backbone.group_matcher(coarse=True)
        groups = group_parameters(self.backbone, matcher, return_values=True)
        return [groups[index] for index in sorted(groups)]

    @torch.no_grad()
    def blur(self, sigma: float) -> None:
        """Blurs the first convolution's kernels, which is nearly to blur every image."""
        from scipy.ndimage import gaussian_filter

        first = next((own for own in self.backbone.modules() if isinstance(own, nn.Conv2d)), None)
        if first is None:
            raise UserError("model.blur needs a network with a convolution.")
        # Reflecting keeps each kernel's sum, so an edge filter stays blind to brightness.
        kernels = gaussian_filter(first.weight.detach().numpy(), sigma, mode="reflect", axes=(2, 3))
        first.weight.copy_(torch.from_numpy(kernels))

    def freeze(self, count: int) -> None:
        """Stops the first `count` stages from learning, their BatchNorm statistics included."""
        for stage in self.stages()[:count]:
            for parameter in stage:
                parameter.requires_grad_(False)
        self.train(self.training)

    def train(self, mode: bool = True) -> Network:
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d) and module.affine:
                module.train(mode and module.weight.requires_grad)
        return self
