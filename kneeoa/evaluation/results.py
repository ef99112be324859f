"""Scored images, and the files and the table that a run and `kneeoa evaluate` make of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kneeoa.data.records import SPLITS, Record
from kneeoa.evaluation.intervals import Samples, interval, resample
from kneeoa.evaluation.metrics import HEADLINE, baseline, score
from kneeoa.runs.stored import PREDICTIONS_FILE
from kneeoa.spreadsheet import read_csv, write_csv
from kneeoa.tasks import Task
from kneeoa.terminal import print_table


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


def write_predictions(folder: Path, parts: dict[str, Scored], synthetic: bool) -> None:
    rows = (
        {
            "path": record.path,
            "split": split,
            "patient": record.patient,
            "label": part.task.label(record.grade),
            "prediction": "" if np.isnan(row[0]) else int(row.argmax()),
            **{f"p_{i}": "" if np.isnan(p) else f"{p:.8g}" for i, p in enumerate(row)},
            "side": record.side,
        }
        for split, part in parts.items()
        for record, row in zip(part.records, part.probabilities, strict=True)
    )
    write_csv(folder / PREDICTIONS_FILE, rows, synthetic)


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


def shown(value: float | None, bounds: Sequence[float] | None = None) -> str:
    """A metric to three places, with its interval in brackets."""
    if value is None:
        return "n/a"
    return f"{value:.3f}" + (f" [{bounds[0]:.3f}, {bounds[1]:.3f}]" if bounds else "")


def metric_table(metrics: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Header and rows: each scored split with 95% intervals, and the last one's baseline."""
    parts = {split: metrics[split] for split in SPLITS if metrics.get(split)}
    last = [*parts.values()][-1]["baseline"]
    header = ["metric", *(f"{split} (n={part['n']})" for split, part in parts.items())]
    rows = [
        [title, *(shown(p[name], p["intervals"][name]) for p in parts.values()), shown(last[name])]
        for name, title in HEADLINE.items()
    ]
    # Runs from before the locator have no such count.
    refused = [str(part.get("turned_away", 0)) for part in parts.values()]
    rows.append(["turned away (wrong in accuracy)", *refused, ""])
    return [*header, f"always {last['class']}"], rows


def print_metrics(metrics: dict[str, Any]) -> None:
    mark = ", synthetic data" if metrics["synthetic"] else ""
    print_table(f"Task {metrics['task']}{mark} [95% intervals]", *metric_table(metrics))
