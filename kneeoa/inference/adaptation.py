"""Fitting a model to a site's films and reader, from a few labelled knees.

A ridge regression on the network's features moves each knee up or down the scale; it is linear, so
it becomes part of the classifier. An ordinal regression then draws the reader's lines.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from kneeoa.inference.fidelity import witnessed
from kneeoa.inference.model import Model
from kneeoa.models.answering import SOFTENING, Floats, Reader, severity
from kneeoa.models.bundle import Bundle

Ints = NDArray[np.int64]
FEWEST_KNEES = 20
# Prior variances of a knee's error in severity: what its features explain, a shift of all knees,
# and a stretch of the scale. The reader's noise has a variance of 1.
_BY_FEATURES, _SHIFT, _STRETCH = 2.0, 4.0, 0.5
# Prior precisions of the log of the slope, of the first cut, and of the log of each gap.
_STIFFNESS, _USUAL_GAP, _FOLDS = (4.0, 1.0, 30.0), 0.8, 10


@dataclass(frozen=True)
class Knees:
    """`logits` are over the model's temperature. One patient's knees share a number in `groups`."""

    features: Floats
    logits: Floats
    labels: Ints
    groups: Ints

    def select(self, chosen: NDArray[np.bool_]) -> Knees:
        return Knees(*(values[chosen] for values in vars(self).values()))


def _classifier(bundle: Bundle) -> str | None:
    """The name of the last layer, if it is a linear one that gives the logits themselves."""
    if bundle.graph or bundle.architecture.head != "softmax":
        return None
    network = bundle.checked_network()
    return next((name for name, own in network.named_modules() if own is network.classifier), None)


def read_knees(model: Model, squares: Iterable[NDArray[np.uint8]]) -> tuple[Floats, Floats]:
    """The features and the logits of `Knees`. Other networks give no features."""
    bundle = model.bundle
    if not (name := _classifier(bundle)):
        logits = model.logits(squares)
        return logits[:, :0], logits / bundle.temperature
    weight, bias = bundle.linear(name)
    count = weight.shape[1]
    passing = {f"{name}.weight": np.eye(count, dtype="f4"), f"{name}.bias": np.zeros(count, "f4")}
    architecture = replace(bundle.architecture, classes=count)
    bare = replace(
        bundle, architecture=architecture, weights=bundle.weights | passing, witness=None
    )
    features = Model(bare, model.device, model.precision).logits(squares)
    return features, (features @ weight.T + bias) / bundle.temperature


def _fit_reader(severities: Floats, labels: Ints, classes: int) -> Reader:
    """The prior keeps a place for a class that has no example."""
    first = (classes - 1 - _USUAL_GAP * (classes - 2)) / 2
    usual = np.array([1, first, *[np.log(_USUAL_GAP)] * (classes - 2)])
    stiffness = np.repeat(_STIFFNESS, [1, 1, classes - 2])

    def reader(values: Floats) -> Reader:
        return Reader(
            float(np.exp(values[0])), np.r_[values[1], np.exp(values[2:])].cumsum().tolist()
        )

    def cost(values: Floats) -> float:
        own = reader(values).probabilities(severities)[range(len(labels)), labels]
        return float(stiffness @ (values - usual) ** 2 / 2 - np.log(own + 1e-12).sum())

    return reader(minimize(cost, usual, method="L-BFGS-B", bounds=[(-5, 5)] * classes).x)


def _leaning(logits: Floats, leans: Floats) -> Floats:
    return np.asarray(logits + SOFTENING * np.outer(leans, range(logits.shape[1])))


class Adaptation:
    def __init__(self, knees: Knees):
        features, classes = knees.features, knees.logits.shape[1]
        self._centre, spread = features.mean(axis=0), features.std(axis=0)
        # Rare features get a say, but not so much that their noise decides.
        scales = 1 / (spread + spread.sum() / max(1, len(spread)) + 1e-9)
        scales *= np.sqrt(_BY_FEATURES / (((scales * spread) ** 2).sum() + 1e-9))
        scaled, before = (features - self._centre) * scales, severity(knees.logits)
        likeness, middle = scaled @ scaled.T, before - (classes - 1) / 2
        others = _SHIFT + _STRETCH * np.outer(middle, middle) + np.eye(len(middle))
        inverse = np.linalg.inv(likeness + others)
        dual = inverse @ (knees.labels - before)
        self._direction = scales * (dual @ scaled)
        # The lines are drawn among the leans that each patient would get from the others alone.
        leans = np.empty(len(dual))
        for own in (knees.groups == group for group in np.unique(knees.groups)):
            without = dual - inverse[:, own] @ np.linalg.solve(inverse[own][:, own], dual[own])
            leans[own] = likeness[own] @ without
        self._reader = _fit_reader(severity(_leaning(knees.logits, leans)), knees.labels, classes)

    def probabilities(self, knees: Knees) -> Floats:
        leans = (knees.features - self._centre) @ self._direction
        return self._reader.probabilities(severity(_leaning(knees.logits, leans)))

    def applied_to(self, bundle: Bundle) -> Bundle:
        weights = dict(bundle.weights)
        if not (name := _classifier(bundle)):
            return replace(bundle, reader=self._reader)
        steps = bundle.temperature * SOFTENING * np.arange(len(bundle.task.classes))
        changes = {"weight": self._direction, "bias": -self._centre @ self._direction}
        for part, change in changes.items():
            changed = weights[f"{name}.{part}"] + np.multiply.outer(steps, change)
            weights[f"{name}.{part}"] = changed.astype(np.float32)
        return witnessed(replace(bundle, weights=weights, reader=self._reader))


def held_out(knees: Knees) -> Floats:
    """Each knee's probabilities from an adaptation that saw none of its patient's."""
    groups = np.unique(knees.groups, return_inverse=True)[1]
    folds = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % _FOLDS
    probabilities = np.empty_like(knees.logits)
    for own in (folds == fold for fold in np.unique(folds)):
        probabilities[own] = Adaptation(knees.select(~own)).probabilities(knees.select(own))
    return probabilities
