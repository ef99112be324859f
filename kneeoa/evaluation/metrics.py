"""Scores of class probabilities against labels, on torchmetrics."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torchmetrics.functional import classification as tm
from torchmetrics.functional.regression import mean_absolute_error

from kneeoa.inference.calibration import BINS

HEADLINE = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "precision": "precision (macro)",
    "recall": "recall (macro)",
    "f1": "F1 (macro)",
    "qwk": "quadratic weighted kappa",
    "mae": "mean absolute error",
    "auroc": "AUROC (macro)",
    "loss": "cross-entropy",
    "ece": "expected calibration error",
}


def _number(value: torch.Tensor) -> float | None:
    return float(value) if value.isfinite() else None


def score(labels: ArrayLike, probabilities: ArrayLike, names: Sequence[str]) -> dict[str, Any]:
    """All metrics for labels (n,) and probabilities (n, classes).

    A class with no image is None in `per_class` and stays out of the macro averages, where
    torchmetrics would count it as 0. Rows of `confusion_matrix` are the true classes.

    A row of NaN is an image that was turned away. Accuracy counts it as wrong, and the other
    metrics leave it out.
    """
    truth, given = torch.tensor(np.asarray(labels)), torch.tensor(np.asarray(probabilities))
    total, graded = len(truth), given[:, 0].isfinite()
    truth, given = truth[graded], given[graded]
    guess, count = given.argmax(1), len(names)
    confusion = tm.multiclass_confusion_matrix(guess, truth, count)
    support = confusion.sum(1)
    present, several = support > 0, (support > 0).sum() > 1
    by_class = {
        "precision": tm.multiclass_precision(guess, truth, count, "none"),
        "recall": tm.multiclass_recall(guess, truth, count, "none"),
        "f1": tm.multiclass_f1_score(guess, truth, count, "none"),
        "specificity": tm.multiclass_specificity(guess, truth, count, "none"),
        "auroc": torch.full((count,), torch.nan),
    }
    if several:
        for index in present.nonzero()[:, 0].tolist():
            by_class["auroc"][index] = tm.binary_auroc(given[:, index], (truth == index).long())
    else:
        by_class["specificity"][:] = torch.nan
    averaged = ("precision", "recall", "f1")
    return {
        "n": total,
        "turned_away": total - len(truth),
        "accuracy": int(confusion.trace()) / total,
        "balanced_accuracy": float(by_class["recall"][present].mean()),
        **{name: _number(by_class[name][present].mean()) for name in (*averaged, "auroc")},
        "qwk": _number(tm.multiclass_cohen_kappa(guess, truth, count, weights="quadratic")),
        "mae": float(mean_absolute_error(guess, truth)),
        "loss": float(-given.gather(1, truth[:, None]).clamp_min(1e-30).log().mean()),
        "ece": float(
            tm.multiclass_calibration_error(given.clamp_max(1 - 1e-6), truth, count, BINS)
        ),
        "weighted": {
            name: float((by_class[name] * support).sum() / len(truth)) for name in averaged
        },
        "per_class": {
            label: {"n": int(support[i]), **{k: _number(v[i]) for k, v in by_class.items()}}
            if present[i]
            else None
            for i, label in enumerate(names)
        },
        "confusion_matrix": confusion.tolist(),
    }


def baseline(labels: ArrayLike, names: Sequence[str]) -> dict[str, Any]:
    """The headline metrics of always answering the largest class, with its share as confidence."""
    truth = np.asarray(labels)
    shares = np.bincount(truth, minlength=len(names)) / len(truth)
    scores = score(truth, np.tile(shares, (len(truth), 1)), names)
    return {"class": names[int(shares.argmax())], **{name: scores[name] for name in HEADLINE}}
