"""The ViT front end (section 2.1 of the paper)."""

import torch
from timm.layers import PatchEmbed, trunc_normal_
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional as F


def patch_count(height: int, width: int, patch: int) -> int:
    """Eq. 1: N = WH / P²."""
    if height % patch or width % patch:
        raise ValueError(f"patches of {patch} pixels do not tile a {height} x {width} input")
    return width * height // patch**2


class FrontEnd(nn.Module):
    """Encodes the image's patches with a transformer and adds the result to the image.

    The projection back to pixels starts at zero, so training starts as the pretrained backbone.
    """

    def __init__(self, shape: tuple[int, int], patch: int, width: int, depth: int, heads: int):
        super().__init__()
        self.patch = patch
        self.position = nn.Parameter(torch.empty(1, patch_count(*shape, patch), width))
        trunc_normal_(self.position, std=0.02)
        self.embed = PatchEmbed(shape, patch, in_chans=1, embed_dim=width)
        self.blocks = nn.Sequential(*(Block(width, heads, qkv_bias=True) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, patch**2)
        nn.init.zeros_(self.project.weight)
        nn.init.zeros_(self.project.bias)

    def forward(self, images: Tensor) -> Tensor:
        """Maps images of shape (batch, 1, height, width) to the same shape."""
        tokens = self.norm(self.blocks(self.embed(images) + self.position))
        patches = self.project(tokens).transpose(1, 2).unflatten(2, self.embed.grid_size)
        return images + F.pixel_shuffle(patches, self.patch)
