"""Small callbacks of a run."""

import random

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import Callback
from torch import nn


def seed_all(seed: int) -> None:
    """Lightning's seed_everything would also write to the environment."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


class SeedEveryEpoch(Callback):
    """Lets a resumed run draw what an unbroken one does."""

    def __init__(self, seed: int):
        self.seed = seed

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        seeds = np.random.SeedSequence([self.seed, trainer.current_epoch, trainer.global_rank])
        seed_all(int(seeds.generate_state(1)[0]))


class FreezeAfter(Callback):
    """Stops `part` from learning after `epochs`."""

    def __init__(self, part: nn.Module, epochs: int):
        self.part, self.epochs = part, epochs

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.part.requires_grad_(trainer.current_epoch < self.epochs)
