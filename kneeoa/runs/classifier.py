"""A new classifier's first weights and its learning rate, from the training data."""

import copy

import numpy as np
import torch

from kneeoa.data.dataset import DataSet
from kneeoa.models.network import Network
from kneeoa.runs.settings import Settings
from kneeoa.training.sampler import ExampleStream

# Adam moves a logit by the rate times the features' sum. Above this sum, the logits swing.
_CALM_SUM = 500


def _shares(dataset: DataSet, settings: Settings) -> torch.Tensor:
    """Each class's share of the examples that training draws."""
    train, data = dataset.gradable("train"), settings.data
    grades = [dataset.records[index].grade for index in train]
    stream = ExampleStream(train, grades, settings.seed, data.per_grade, balance=data.balance)
    drawn = torch.zeros(len(settings.task.classes))
    for grade, quota in stream.quotas.items():
        drawn[settings.task.label(grade)] += quota
    return drawn / drawn.sum()


def _feature_sum(network: Network, dataset: DataSet) -> float:
    """As in training, on a copy, so that no BatchNorm statistics move."""
    train, pixels, backbone = dataset.gradable("train"), dataset.pixels, network.backbone
    images = [pixels.preprocessing.to_input(pixels[i]) for i in train[:: len(train) // 8 + 1]]
    maps = copy.deepcopy(backbone).train().forward_features(torch.from_numpy(np.stack(images)))
    return float(backbone.forward_head(maps, pre_logits=True).abs().sum(1).mean())


@torch.no_grad()
def start_classifier(network: Network, dataset: DataSet, settings: Settings, new: bool) -> None:
    """At the classes' shares, a `new` one sends no noise back into the pretrained layers."""
    last, optim = network.classifier if new else None, settings.optim
    if last and settings.model.classifier == "shares" and settings.model.head == "softmax":
        last.weight.zero_()
        last.bias.copy_(_shares(dataset, settings).log())
    if optim.classifier_rate == "auto":
        adam = optim.name == "adamw" and not optim.optimizer
        size = _feature_sum(network, dataset) if last and adam else 0
        optim.classifier_rate = float(f"{_CALM_SUM / max(size, _CALM_SUM):.1g}")
