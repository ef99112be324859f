"""95% intervals from a bootstrap over patients, whose two knees are not independent.

torchmetrics scores one sample at a time, so the metrics stand here again in a form that scores
all resamples at once from their image weights. The tests hold the two forms equal.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from kneeoa.data.labels import id_key
from kneeoa.inference.calibration import BINS, confidence_bins

RESAMPLES = 2000
Floats = NDArray[np.float64]
Samples = dict[str, Floats]


def _mean_present(values: Floats) -> Floats:
    return np.asarray(np.nansum(values, axis=1) / np.isfinite(values).sum(axis=1))


def auroc(weights: Floats, positive: NDArray[np.bool_], scores: Floats) -> Floats:
    """The chance that a positive outranks a negative, a tie counting half."""
    order = np.flatnonzero(~positive)[np.argsort(scores[~positive])]
    below = np.pad(weights[:, order].cumsum(axis=1), ((0, 0), (1, 0)))
    left, right = (np.searchsorted(scores[order], scores[positive], s) for s in ("left", "right"))
    own = weights[:, positive]
    wins = (own * (below[:, left] + below[:, right])).sum(axis=1) / 2
    return np.asarray(wins / (own.sum(axis=1) * below[:, -1]))


@np.errstate(invalid="ignore", divide="ignore")
def weighted_metrics(weights: Floats, labels: NDArray[np.int64], probabilities: Floats) -> Samples:
    """Each metric for each row of `weights` (resamples, images); NaN where it is undefined.

    Per-class metrics have the class index in their name, as in `recall_0`.
    """
    everyone, graded = weights.sum(axis=1), np.isfinite(probabilities[:, 0])
    weights, labels, probabilities = weights[:, graded], labels[graded], probabilities[graded]
    count, guess = probabilities.shape[1], probabilities.argmax(axis=1)
    total = weights.sum(axis=1)
    weights = weights / total[:, None]
    cells = (weights @ np.eye(count**2)[labels * count + guess]).reshape(-1, count, count)
    hits, true, said = cells.diagonal(axis1=1, axis2=2), cells.sum(axis=2), cells.sum(axis=1)
    absent = np.where(true > 0, 0, np.nan)
    others = true @ (1 - np.eye(count))
    by_class = {
        "recall": hits / true,
        "precision": np.nan_to_num(hits / said) + absent,
        "f1": 2 * hits / (true + said) + absent,
        "specificity": np.where(others > 0, 1 - (said - hits) / others, np.nan) + absent,
    }
    areas = [auroc(weights, labels == index, probabilities[:, index]) for index in range(count)]
    distance = np.abs(np.subtract.outer(range(count), range(count)))
    chance = np.einsum("bi,ij,bj->b", true, distance**2, said)
    excess = (probabilities.max(axis=1) - (guess == labels))[:, None]
    binned = np.eye(BINS)[confidence_bins(probabilities)] * excess
    gaps, observed = weights @ binned, binned.sum(axis=0) / len(labels)
    own = probabilities[np.arange(len(labels)), labels]
    return {
        "accuracy": np.nan_to_num(hits.sum(axis=1)) * total / everyone,
        "balanced_accuracy": _mean_present(by_class["recall"]),
        **{name: _mean_present(by_class[name]) for name in ("precision", "recall", "f1")},
        "qwk": 1 - (cells * distance**2).sum(axis=(1, 2)) / chance,
        "mae": (cells * distance).sum(axis=(1, 2)),
        "auroc": _mean_present(np.stack(areas, axis=1)),
        "loss": weights @ -np.log(np.maximum(own, 1e-30)),
        "ece": np.abs(gaps).sum(axis=1),
        # What is left of the observed error if all of this resample's noise had added to it.
        "least_ece": (np.abs(observed) - np.abs(gaps - observed)).sum(axis=1).clip(0),
        **{f"{k}_{i}": values[:, i] for k, values in by_class.items() for i in range(count)},
    }


def bootstrap(patients: Sequence[str], measure: Callable[[Floats], Samples]) -> Samples:
    """What `measure` makes of each resample's image weights.

    An image without a patient id counts as its own patient. The same patients always give the same
    resamples, so two models' samples are paired.
    """
    numbers: dict[object, int] = {}
    owner = [numbers.setdefault(id_key(p) or i, len(numbers)) for i, p in enumerate(patients)]
    rng, size = np.random.default_rng(0), len(numbers)
    parts = []
    for chunk in np.array_split(range(RESAMPLES), min(RESAMPLES, len(owner) // 200 + 1)):
        drawn = np.stack(
            [np.bincount(rng.integers(size, size=size), minlength=size) for _ in chunk]
        )
        parts.append(measure(drawn[:, owner].astype(float)))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def resample(patients: Sequence[str], labels: NDArray[np.int64], probabilities: Floats) -> Samples:
    return bootstrap(patients, lambda weights: weighted_metrics(weights, labels, probabilities))


def interval(samples: Floats) -> list[float] | None:
    """The 2.5th and 97.5th percentile of the resamples in which the metric is defined."""
    defined = samples[np.isfinite(samples)]
    return np.percentile(defined, [2.5, 97.5]).tolist() if len(defined) else None


def varying_interval(samples: Floats, patients: int | None = None) -> list[float] | None:
    """Where all resamples agree, as when every knee is right, they show no uncertainty.

    A share of 0 or 1 among so many `patients` then gets its exact binomial interval, and any other
    figure gets none.
    """
    if not (bounds := interval(samples)) or not math.isclose(*bounds, abs_tol=1e-9):
        return bounds
    if patients is None or round(bounds[0], 6) not in (0, 1):
        return None
    edge = 0.025 ** (1 / patients) if patients else 0.0
    return [edge, 1.0] if round(bounds[0]) else [0.0, 1 - edge]


def calibration_interval(samples: Samples) -> list[float] | None:
    """Noise adds to an absolute error, so that no resample shows a good calibration as good.

    The lower end therefore comes from the triangle inequality.
    """
    least, most = interval(samples["least_ece"]), interval(samples["ece"])
    return [least[0], most[1]] if least and most else None
