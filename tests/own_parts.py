"""A researcher's parts, sound and faulty."""

import random

import numpy as np
import pytorch_lightning as pl
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, num_classes, extra=0, noise=0.0):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 8, 5, 4), nn.BatchNorm2d(8), nn.ReLU())
        self.classify, self.noise = nn.Linear(8, num_classes + extra), noise

    def forward(self, images):
        maps = self.features(images)
        logits = self.classify(maps.view(maps.shape[0], -1).view(maps.shape[0], 8, -1).mean(2))
        return logits + self.noise * torch.randn_like(logits) if self.noise else logits


class Learning(nn.Module):
    """Has a parameter, and draws on the global generators."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.rand(()) + 1)

    def forward(self, logits, targets):
        weight = 1 + random.random() + np.random.random()
        return weight * nn.functional.nll_loss((logits * self.scale).log_softmax(1), targets)


class Tally(pl.Callback):
    """Keeps state that torch's safe loader refuses."""

    epochs = np.float64(0)

    def on_train_epoch_end(self, trainer, module):
        self.epochs += 1

    def state_dict(self):
        return {"epochs": self.epochs}

    def load_state_dict(self, state):
        self.epochs = state["epochs"]
