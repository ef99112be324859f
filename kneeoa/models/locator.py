"""The knee locator's network. scripts/train_locator.py trains it."""

import timm
from torch import Tensor, nn


class LocatorNetwork(nn.Module):
    """ResNet-18 up to its third stage.

    For each cell of 16 x 16 pixels it gives eight numbers: the logit that a frontal knee is centred
    near it, that centre's offset in cells, the log of the frame's width and height as shares of
    the input, and the logits that its bone is dark, that it is replaced and that it is cut off.
    """

    def __init__(self) -> None:
        super().__init__()
        self.trunk = timm.create_model("resnet18", in_chans=1, features_only=True, out_indices=[3])
        self.head = nn.Conv2d(256, 8, 1)

    def forward(self, views: Tensor) -> Tensor:
        cells: Tensor = self.head(self.trunk(views)[0])
        return cells
