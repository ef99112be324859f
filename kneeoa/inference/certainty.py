"""How sure a grade is: its range, by split conformal prediction, and whether it needs review."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kneeoa.models.answering import Floats, Limits
from kneeoa.models.bundle import Bundle
from kneeoa.tasks import GRADES, OA_GRADE, Task

COVERAGE, UNFLAGGED = 0.9, 0.72
# Fitted to few knees, a range is widened until only one fit in ten covers less than this.
_LEAST_COVERAGE = 0.85
_NEGLIGIBLE_RISK = 0.005


def _depths(probabilities: Floats) -> Floats:
    """The highest floor at which each class is in the range. The likeliest always is."""
    rising = np.maximum.accumulate(probabilities, axis=1)
    falling = np.maximum.accumulate(probabilities[:, ::-1], axis=1)[:, ::-1]
    depths = np.minimum(rising, falling)
    depths[range(len(depths)), probabilities.argmax(axis=1)] = 1
    return np.asarray(depths)


def in_range(probabilities: Floats, limits: Limits) -> NDArray[np.bool_]:
    return _depths(probabilities) >= limits.floor


def risks(probabilities: Floats) -> Floats:
    """The chance of being two grades or more off. With merged grades, of the wrong class."""
    classes = np.arange(probabilities.shape[1])
    distances = np.abs(classes - probabilities.argmax(axis=1, keepdims=True))
    return np.asarray((probabilities * (distances > (len(classes) == len(GRADES)))).sum(axis=1))


def fit_limits(labels: NDArray[np.int64], probabilities: Floats) -> Limits:
    """From knees that the weights have not learned from."""
    from scipy.special import bdtr

    count = len(labels)
    safe = np.count_nonzero(bdtr(range(count), count, 1 - _LEAST_COVERAGE) <= 0.1)
    missed = min(int((1 - COVERAGE) * (count + 1) + 1e-9), max(1, int(safe)))
    floors = [0, *sorted(_depths(probabilities)[range(count), labels])]
    risk = max(float(np.quantile(risks(probabilities), UNFLAGGED)), _NEGLIGIBLE_RISK)
    return Limits(float(floors[missed]), risk)


class Certainty(NamedTuple):
    """For each knee, in KL grades whatever the task. NaN is what the models cannot say.

    Above a `doubt` of 1, the knee is flagged for review.
    """

    low: Floats
    high: Floats
    expected: Floats
    oa: Floats
    doubt: Floats


def _own_certainty(bundle: Bundle, probabilities: Floats) -> Certainty:
    first, last = np.array([(grades[0], grades[-1]) for grades in bundle.task.classes]).T
    low = high = doubt = unknown = np.full(len(probabilities), np.nan)
    if limits := bundle.limits:
        inside, doubt = in_range(probabilities, limits), risks(probabilities) / limits.risk
        low, high = first[inside.argmax(axis=1)], last[-1 - inside[:, ::-1].argmax(axis=1)]
    expected = probabilities @ first if len(first) == len(GRADES) else unknown
    oa = probabilities @ (first >= OA_GRADE) if OA_GRADE in first else unknown
    return Certainty(low, high, expected, oa, doubt)


def assess(answers: Sequence[tuple[Bundle, Floats]], task: Task) -> tuple[Floats, Certainty]:
    """The task's probabilities and their certainty, from each model's for its own classes.

    An ensemble's range spans those of its models, so that it covers at least as often.
    """
    probabilities = np.mean([own.task.coarsen(given, task) for own, given in answers], axis=0)
    low, high, *rest = np.stack([_own_certainty(*answer) for answer in answers], axis=1)
    said = np.array([(c[0], c[-1]) for c in task.classes])[probabilities.argmax(axis=1)]
    low, high = np.minimum(low.min(axis=0), said[:, 1]), np.maximum(high.max(axis=0), said[:, 0])
    return probabilities, Certainty(low, high, *np.mean(rest, axis=1))
