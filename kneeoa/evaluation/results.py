"""Scored images, and the file of predictions that holds them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kneeoa.data.records import Record
from kneeoa.evaluation.intervals import Samples, interval, resample
from kneeoa.evaluation.metrics import HEADLINE, baseline, score
from kneeoa.spreadsheet import read_csv, write_csv
from kneeoa.tasks import Task

PREDICTIONS_FILE = "predictions.csv"


@dataclass(frozen=True)
class Scored:
    """Images with their probabilities (images, classes) for a task: NaN for one turned away."""

    task: Task
    records: Sequence[Record]
    probabilities: NDArray[np.float64]

    @property
    def labels(self) -> NDArray[np.int64]:
        return np.array([self.task.label(record.grade) for record in self.records])

    @property
    def graded(self) -> list[int]:
        return np.flatnonzero(np.isfinite(self.probabilities[:, 0])).tolist()

    def select(self, indices: Sequence[int]) -> Scored:
        records = [self.records[index] for index in indices]
        return replace(self, records=records, probabilities=self.probabilities[list(indices)])

    def resample(self) -> Samples:
        # Pooled folds can hold one image several times; its path keeps those together.
        owners = [record.patient or str(record.path) for record in self.records]
        return resample(owners, self.labels, self.probabilities)

    def summary(self) -> dict[str, Any]:
        """The metrics, their intervals and the largest-class baseline."""
        names, samples = self.task.names, self.resample()
        found = score(self.labels, self.probabilities, names)
        for index, own in enumerate(found["per_class"].values()):
            if own:
                kinds = ("precision", "recall", "f1", "specificity")
                own["intervals"] = {kind: interval(samples[f"{kind}_{index}"]) for kind in kinds}
        intervals = {name: interval(samples[name]) for name in HEADLINE}
        return {**found, "intervals": intervals, "baseline": baseline(self.labels, names)}


def prediction_rows(parts: dict[str, Scored]) -> Iterator[dict[str, Any]]:
    for split, part in parts.items():
        for record, row in zip(part.records, part.probabilities, strict=True):
            graded = np.isfinite(row[0])
            yield {
                "path": record.path,
                "split": split,
                "patient": record.patient,
                "label": part.task.label(record.grade),
                "prediction": int(row.argmax()) if graded else None,
                **{f"p_{i}": float(f"{p:.8g}") if graded else None for i, p in enumerate(row)},
                "side": record.side,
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
        parts[split] = Scored(task, records, np.array(values))
    return parts
