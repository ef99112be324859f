"""Scored images, and the file of predictions that holds them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kneeoa.data.labels import id_key
from kneeoa.data.records import Record
from kneeoa.evaluation.clinical import CLINICAL, OA, referrals, shares_among, weighted_clinical
from kneeoa.evaluation.intervals import (
    Samples,
    bootstrap,
    calibration_interval,
    resample,
    varying_interval,
)
from kneeoa.evaluation.metrics import HEADLINE, baseline, score
from kneeoa.spreadsheet import read_csv, write_csv
from kneeoa.tasks import Task

PREDICTIONS_FILE = "predictions.csv"
_SURENESS = ("range_low", "range_high", "review")


@dataclass(frozen=True)
class Scored:
    """Images with their probabilities (images, classes) for a task: NaN for one turned away.

    `sureness` holds each one's lowest and highest grade and its review flag: NaN where unknown.
    """

    task: Task
    records: Sequence[Record]
    probabilities: NDArray[np.float64]
    sureness: NDArray[np.float64] | None = None

    @classmethod
    def joined(cls, parts: Sequence[Scored]) -> Scored:
        records = [record for part in parts for record in part.records]
        probabilities = np.vstack([part.probabilities for part in parts])
        return cls(parts[0].task, records, probabilities, np.vstack([p.sure for p in parts]))

    @property
    def sure(self) -> NDArray[np.float64]:
        unknown = np.full((len(self.records), len(_SURENESS)), np.nan)
        return unknown if self.sureness is None else self.sureness

    @property
    def labels(self) -> NDArray[np.int64]:
        return np.array([self.task.label(record.grade) for record in self.records])

    @property
    def graded(self) -> list[int]:
        return np.flatnonzero(np.isfinite(self.probabilities[:, 0])).tolist()

    def select(self, indices: Sequence[int]) -> Scored:
        records = [self.records[index] for index in indices]
        return Scored(self.task, records, self.probabilities[[*indices]], self.sure[[*indices]])

    @property
    def _owners(self) -> list[str]:
        # Pooled folds can hold one image several times; its path keeps those together.
        return [record.patient or str(record.path) for record in self.records]

    def resample(self) -> Samples:
        return resample(self._owners, self.labels, self.probabilities)

    def _intervals(
        self, samples: Samples, among: dict[str, NDArray[np.bool_]]
    ) -> dict[str, list[float] | None]:
        """`among` gives each share the images that it is a share of."""
        owners = np.unique([*map(id_key, self._owners)], return_inverse=True)[1]
        patients = {name: len(np.unique(owners[own])) for name, own in among.items()}
        return {name: varying_interval(own, patients.get(name)) for name, own in samples.items()}

    def _shares(self) -> dict[str, NDArray[np.bool_]]:
        labels, graded = self.labels, np.isfinite(self.probabilities[:, 0])
        among = {"accuracy": np.ones_like(graded)}
        for index in range(len(self.task.classes)):
            among[f"recall_{index}"] = graded & (labels == index)
            among[f"specificity_{index}"] = graded & (labels != index)
            among[f"precision_{index}"] = graded & (self.probabilities.argmax(axis=1) == index)
        return among

    def _clinical(self) -> dict[str, Any]:
        """Each figure is a value and its interval."""
        given = self.task, self.labels, self.probabilities, self.sure
        exact = weighted_clinical(np.ones((1, len(self.records))), *given)
        samples = bootstrap(self._owners, lambda weights: weighted_clinical(weights, *given))
        bounds = self._intervals(samples, shares_among(self.task, self.labels, self.sure))
        found = {
            name: [float(value) if np.isfinite(value) else None, bounds[name]]
            for name, (value,) in exact.items()
        }
        kinds = "labelled", "predicted", "difference"
        names = [name for name in (*self.task.names, OA) if f"labelled {name}" in found]
        return {
            "clinical": {name: found[name] for name in CLINICAL if name in found},
            "prevalence": {name: {k: found[f"{k} {name}"] for k in kinds} for name in names},
            "referral": referrals(self.labels, self.probabilities),
        }

    def summary(self) -> dict[str, Any]:
        """`scores`, and the further figures of a report."""
        return self.scores() | self.select(self.graded)._clinical()

    def scores(self) -> dict[str, Any]:
        """The metrics, their intervals and the largest-class baseline."""
        names, samples = self.task.names, self.resample()
        found = score(self.labels, self.probabilities, names)
        bounds = self._intervals(samples, self._shares()) | {"ece": calibration_interval(samples)}
        for index, own in enumerate(found["per_class"].values()):
            if own:
                kinds = ("precision", "recall", "f1", "specificity")
                own["intervals"] = {kind: bounds[f"{kind}_{index}"] for kind in kinds}
        intervals = {name: bounds[name] for name in HEADLINE}
        return {**found, "intervals": intervals, "baseline": baseline(self.labels, names)}


def prediction_rows(parts: dict[str, Scored]) -> Iterator[dict[str, Any]]:
    for split, part in parts.items():
        for record, row, sure in zip(part.records, part.probabilities, part.sure, strict=True):
            graded, (low, high, review) = np.isfinite(row[0]), sure
            known = (int(low), int(high), bool(review)) if np.isfinite(low) else (None,) * 3
            yield {
                "path": record.path,
                "split": split,
                "patient": record.patient,
                "label": part.task.label(record.grade),
                "prediction": int(row.argmax()) if graded else None,
                **{f"p_{i}": float(f"{p:.8g}") if graded else None for i, p in enumerate(row)},
                "side": record.side,
                **dict(zip(_SURENESS, known, strict=True)),
            }


def write_predictions(folder: Path, parts: dict[str, Scored], synthetic: bool = False) -> None:
    write_csv(folder / PREDICTIONS_FILE, prediction_rows(parts), synthetic)


def read_predictions(folder: Path, task: Task) -> dict[str, Scored]:
    """By split. A record's grade is the lowest of its class."""
    rows, parts = read_csv(folder / PREDICTIONS_FILE), {}
    for split in dict.fromkeys(row["split"] for row in rows):
        own = [row for row in rows if row["split"] == split]
        records = [
            Record(
                Path(r["path"]), task.classes[int(r["label"])][0], split, r["patient"], r["side"]
            )
            for r in own
        ]
        values = [[float(row[f"p_{i}"] or "nan") for i in range(len(task.classes))] for row in own]
        sureness = [
            (r["range_low"], r["range_high"], int(r["review"].lower() == "true"))
            if r.get("review")
            else ("nan",) * 3
            for r in own
        ]
        parts[split] = Scored(task, records, np.array(values), np.array(sureness, float))
    return parts
