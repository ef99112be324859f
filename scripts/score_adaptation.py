"""What `kneeoa adapt` gains from a few labels: results/adaptation.csv.

Each draw adapts the shipped model to random images, and scores it on the others. Adapting changes
only the classifier and what follows it, so the network reads each image once.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import tables
from hospital import copies_in

from kneeoa.data.records import Record
from kneeoa.data.sources import read_source
from kneeoa.evaluation.clinical import weighted_clinical
from kneeoa.evaluation.intervals import weighted_metrics
from kneeoa.inference.adaptation import read_knees
from kneeoa.inference.certainty import assess
from kneeoa.inference.grader import Grader
from kneeoa.models.bundle import Bundle, load_bundle
from kneeoa.parallel import threaded
from kneeoa.runs.adapt import adapt
from kneeoa.spreadsheet import write_csv

DRAWS = 10


class Site:
    """`copies` are the records that the shipped model has learned from."""

    def __init__(self, records: list[Record], copies: list[Record]):
        grader, self._copies = Grader(), {*map(_patient, copies)}
        found = threaded(lambda record: grader.finder.knees(record.path), records)
        knees = [(n, own[0]) for n, film in enumerate(found) for _, own in film if own]
        self.records, self.shipped = records, grader.models[0].bundle
        self._owners = np.array([number for number, _ in knees])
        self._features = read_knees(grader.models[0], (square for _, square in knees))[0]

    def score(self, bundle: Bundle, without: set[str]) -> dict[str, float]:
        """As `evaluate` does, it takes the worse of two knees under one label."""
        weight, bias = bundle.linear()
        given = bundle.calibrated(self._features @ weight.T + bias)
        given, sure = assess([(bundle, given)], bundle.task)
        worst = {self._owners[i]: i for i in np.lexsort([sure.expected, given.argmax(axis=1)])}
        kept = {self.records[n].path: (i, self.records[n]) for n, i in worst.items()}
        pairs = [own for own in kept.values() if _patient(own[1]) not in without]
        rows, labels = [i for i, _ in pairs], np.array([record.grade for _, record in pairs])
        whole, sureness = np.ones((1, len(rows))), np.c_[sure.low, sure.high, sure.doubt > 1]
        found = weighted_metrics(whole, labels, given[rows])
        found |= weighted_clinical(
            whole, bundle.task, labels, given[rows], sureness[rows].astype(float)
        )
        return {k: found[k][0] for k in ("qwk", "accuracy", "range_coverage", "range_width")}

    def draws(self, count: int, scratch: Path) -> dict[str, object]:
        results, changed = [], 0
        for seed in range(DRAWS if count else 1):
            order = np.random.default_rng(seed).permutation(len(self.records))
            drawn, bundle = [self.records[index] for index in order[:count]], self.shipped
            if drawn:
                write_csv(scratch / "labels.csv", ({"path": r.path, "KL": r.grade} for r in drawn))
                done = adapt(scratch / "labels.csv", scratch / "model")
                bundle, changed = load_bundle(done.model), changed + done.changed
            used = {*map(_patient, drawn)}
            with_copies = {"qwk_with_copies": self.score(bundle, used)["qwk"]}
            results.append(self.score(bundle, used | self._copies) | with_copies)
        row: dict[str, object] = {"labels": count, "adapted": f"{changed} of {DRAWS}" * bool(count)}
        for name in results[0]:
            values = [result[name] for result in results]
            spread = f" ({min(values):.3f} to {max(values):.3f})" * bool(count)
            row[name] = f"{np.mean(values):.3f}{spread}"
        return row


def _patient(record: Record) -> str:
    return record.patient or str(record.path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sites", nargs="+", choices=["hospital", "oai"])
    parser.add_argument("--data", type=Path, default=os.environ.get("KNEEOA_DATA"))
    args = parser.parse_args()
    if args.data is None:
        parser.error("set KNEEOA_DATA to the kneeKL224 folder")
    known = {
        "hospital": ("digital-knee-sample", args.data.parent / "digital-knee-sample", (0, 25, 50)),
        "oai": ("kneeKL224's test split", args.data / "test", (0, 50)),
    }
    for name, source, counts in map(known.__getitem__, args.sites):
        copies = [] if source.is_relative_to(args.data) else copies_in(source)
        site = Site(read_source(source).records, copies)
        for count in counts:
            with tempfile.TemporaryDirectory() as scratch:
                row = {"site": name} | site.draws(count, Path(scratch))
            tables.record(tables.RESULTS / "adaptation.csv", [row], "site", "labels")


if __name__ == "__main__":
    main()
