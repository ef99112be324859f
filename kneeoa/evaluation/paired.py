"""The difference between two models on the same images, with its interval."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kneeoa.evaluation.intervals import Samples, interval, weighted_metrics
from kneeoa.evaluation.results import Scored

Differences = dict[str, tuple[float, list[float] | None]]


def differences(
    ours: Sequence[Scored], theirs: Sequence[Scored], metrics: Sequence[str]
) -> Differences:
    """`ours` minus `theirs`, each averaged over its seeds, on the same resampled patients."""
    # Patient ids come from one side, in case the other read them differently.
    records = theirs[0].records
    sides = [[replace(scored, records=records) for scored in side] for side in (ours, theirs)]

    def exact(scored: Scored) -> Samples:
        return weighted_metrics(np.ones((1, len(records))), scored.labels, scored.probabilities)

    def difference(found: list[list[Samples]], metric: str) -> Any:
        first, second = (np.mean([seed[metric] for seed in side], axis=0) for side in found)
        return first - second

    points = [[exact(scored) for scored in side] for side in sides]
    samples = [[scored.resample() for scored in side] for side in sides]
    return {m: (float(difference(points, m)[0]), interval(difference(samples, m))) for m in metrics}
