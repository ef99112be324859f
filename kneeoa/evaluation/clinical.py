"""What a journal's reviewer asks for: KL2 or worse, near misses, prevalence, ranges and review."""

import numpy as np
from numpy.typing import NDArray

from kneeoa.evaluation.intervals import Floats, Samples, auroc
from kneeoa.inference.certainty import risks
from kneeoa.tasks import OA_GRADE, Task

CLINICAL = {
    "oa_sensitivity": "KL2 or worse: sensitivity",
    "oa_specificity": "KL2 or worse: specificity",
    "oa_auc": "KL2 or worse: AUC",
    "within_one": "agreement within one grade",
    "linear_kappa": "linear weighted kappa",
    "range_coverage": "ranges that hold the label",
    "range_width": "mean width of the ranges, in grades",
    "review_share": "flagged for review",
    "unflagged_accuracy": "not flagged: accuracy",
    "unflagged_within_one": "not flagged: within one grade",
}
OA = "KL2 or worse"
_SENT = (0, 0.1, 0.2, 0.3, 0.4, 0.5)


@np.errstate(invalid="ignore", divide="ignore")
def weighted_clinical(
    weights: Floats, task: Task, labels: NDArray[np.int64], probabilities: Floats, sureness: Floats
) -> Samples:
    """For graded knees, as `weighted_metrics`. What the task or the model cannot say is absent.

    A prevalence is named as `labelled KL2`, `predicted KL2` or `difference KL2`.
    """

    def mean(values: NDArray[np.generic], among: NDArray[np.bool_] | bool = True) -> Floats:
        own = weights * among
        return np.asarray(own @ values.astype(float) / own.sum(axis=1))

    guess, classes = probabilities.argmax(axis=1), np.arange(len(task.classes))
    first, last = np.array([(grades[0], grades[-1]) for grades in task.classes]).T
    off, single, found = np.abs(guess - labels), (first == last).all(), {}
    sets = {name: classes == index for index, name in enumerate(task.names)}
    if OA_GRADE in first:
        sets[OA] = ill = first >= OA_GRADE
        found["oa_sensitivity"] = mean(ill[guess], ill[labels])
        found["oa_specificity"] = mean(~ill[guess], ~ill[labels])
        found["oa_auc"] = auroc(weights, ill[labels], probabilities @ ill)
    if single:
        found["within_one"] = mean(off <= 1)
    true, said = (np.stack([mean(own == c) for c in classes], axis=1) for own in (labels, guess))
    chance = np.einsum("bi,ij,bj->b", true, np.abs(classes - classes[:, None]), said)
    found["linear_kappa"] = 1 - mean(off) / chance
    if np.isfinite(sureness).all():
        low, high, flagged = sureness.T
        found["range_coverage"] = mean((low <= last[labels]) & (first[labels] <= high))
        found |= {"range_width": mean(high - low + 1), "review_share": mean(flagged)}
        found["unflagged_accuracy"] = mean(off == 0, flagged == 0)
        found |= {"unflagged_within_one": mean(off <= 1, flagged == 0)} if single else {}
    for name, own in sets.items():
        found |= {f"labelled {name}": true @ own, f"predicted {name}": said @ own}
        found[f"difference {name}"] = (said - true) @ own
    return found


def shares_among(
    task: Task, labels: NDArray[np.int64], sureness: Floats
) -> dict[str, NDArray[np.bool_]]:
    """For each figure of `weighted_clinical` that is a share, the knees that it is a share of."""
    ill = np.array([grades[0] >= OA_GRADE for grades in task.classes])[labels]
    whole = ["within_one", "range_coverage", "review_share"]
    whole += [f"{kind} {name}" for kind in ("labelled", "predicted") for name in (*task.names, OA)]
    return (
        dict.fromkeys(whole, np.ones_like(ill))
        | {"oa_sensitivity": ill, "oa_specificity": ~ill}
        | dict.fromkeys(("unflagged_accuracy", "unflagged_within_one"), sureness[:, 2] == 0)
    )


def referral_curve(labels: NDArray[np.int64], probabilities: Floats) -> Floats:
    """The accuracy of the surest knee, of the two surest, and so on."""
    right = (probabilities.argmax(axis=1) == labels)[np.argsort(risks(probabilities), stable=True)]
    return np.asarray(right.cumsum() / np.arange(1, len(right) + 1))


def referrals(labels: NDArray[np.int64], probabilities: Floats) -> list[dict[str, float]]:
    """The accuracy of the knees that are left when a share of the riskiest go to a reader."""
    curve = referral_curve(labels, probabilities)
    left = {share: len(curve) - int(share * len(curve)) for share in _SENT}
    return [{"sent": s, "left": n, "accuracy": float(curve[n - 1])} for s, n in left.items()]
