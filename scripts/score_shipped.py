"""The model card's shipped.csv, clinical.csv and steadiness.csv, from `kneeoa evaluate`."""

import argparse
import os
import shlex
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tables
from composites import bilateral
from hospital import copies_in

from kneeoa import cli
from kneeoa.data.sources import read_source
from kneeoa.evaluation.clinical import CLINICAL
from kneeoa.evaluation.results import Scored, read_predictions
from kneeoa.imaging.images import read_image
from kneeoa.reports.scores import shown, stress_table
from kneeoa.runs.evaluate import evaluate
from kneeoa.spreadsheet import write_csv
from kneeoa.storage import write_text
from kneeoa.tasks import load_task

GROUPS = ("validation", "steadiness", "composites", "hospital", "fine-tuning", "test")
CLINICAL_CASES = {"5class": "test split", "digital-knee-sample": "digital-knee-sample"}


def _write_films(data: Path, folder: Path) -> Path:
    """A composite film for each validation patient, and a table that lists it for each side."""
    patients, rows, rng = defaultdict(list), [], np.random.default_rng(0)
    for record in read_source(data).records:
        if record.split == "val":
            patients[record.patient].append(record)
    for patient, knees in patients.items():
        knees.sort(key=lambda record: record.side != "R")
        crops = [read_image(record.path).astype(np.uint8) for record in knees]
        cv2.imwrite(str(folder / f"{patient}.png"), bilateral(crops, 900, rng))
        rows += [{"path": f"{patient}.png", "KL": r.grade, "side": r.side} for r in knees]
    write_csv(
        folder / "films.csv",
        [{**row, "patient": str(row["path"])[:7], "split": "val"} for row in rows],
    )
    return folder / "films.csv"


def _other_grades(ours: Scored, theirs: Scored) -> int:
    return int((ours.probabilities.argmax(1) != theirs.probabilities.argmax(1)).sum())


@dataclass
class Scorer:
    data: Path
    hospital: Path
    scratch: Path

    def _read(self, folder: Path) -> Scored:
        (scored,) = read_predictions(folder, load_task("5class")).values()
        return scored

    def evaluate(self, source: Path, options: str = "") -> Scored:
        out = self.scratch / "evaluation"
        if cli.main(["evaluate", str(source), f"--out={out}", *shlex.split(options)]):
            sys.exit(1)
        return self._read(out)

    def _copies(self) -> Path:
        names = (record.path.name for record in copies_in(self.hospital))
        write_text(path := self.scratch / "copies.txt", "\n".join(names))
        return path

    def steadiness(self) -> None:
        sources: dict[str, dict[str, Any]] = {
            "validation": {"data": self.data, "split": "val"},
            "digital-knee-sample": {"data": self.hospital, "exclude": [str(self._copies())]},
        }
        for name, given in sources.items():
            header, rows = stress_table(evaluate(**given, stress=True).metrics["stress"])
            named = [{"data": name} | dict(zip(header, row, strict=True)) for row in rows]
            tables.record(tables.RESULTS / "steadiness.csv", named, "data", "change")

    def fine_tune(self) -> dict[str, Scored]:
        audit, sweep = self.scratch / "audit", self.scratch / "folds"
        cli.main(["audit", str(self.hospital), f"--out={audit}"])  # Refuses the two-knee strips.
        strips, copies = audit / "two-knees.txt", self._copies()
        folds = ["data.folds=5", "data.fold=0,1,2,3,4", "report.pages=false"]
        given = [
            f"data.source={self.hospital}",
            f"data.exclude=[{strips},{copies}]",
            f"hydra.sweep.dir={sweep}",
        ]
        if cli.main(["train", "-m", "experiment=finetune", *folds, *given]):
            sys.exit(1)
        return {
            "shipped": self.evaluate(
                self.hospital, shlex.join(f"--exclude={x}" for x in (strips, copies))
            ),
            "fine-tuned, pooled over 5 folds": self._read(sweep / "comparison/pooled-row-1"),
        }

    def cases(self, group: str) -> dict[str, Scored]:
        if group == "steadiness":  # It has a file of its own.
            self.steadiness()
            return {}
        if group == "validation":
            ways = ("", "--precision fp32", "--no-mirror")
            return {
                f"`{way}`" if way else "default": self.evaluate(self.data, f"--split val {way}")
                for way in ways
            }
        if group == "composites":
            films = _write_films(self.data, self.scratch)
            return {"composite films": self.evaluate(films, "--split val --right-knee-on left")}
        if group == "hospital":
            without = shlex.quote(f"--exclude={self._copies()}")
            return {"digital-knee-sample": self.evaluate(self.hospital, without)}
        if group == "fine-tuning":
            return self.fine_tune()
        test, tasks = self.evaluate(self.data), map(load_task, ("5class", "3class", "2class", "oa"))
        return {
            task.name: replace(
                test, task=task, probabilities=test.task.coarsen(test.probabilities, task)
            )
            for task in tasks
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", choices=GROUPS)
    parser.add_argument("--data", type=Path, default=os.environ.get("KNEEOA_DATA"))
    parser.add_argument("--hospital", type=Path, help="default: digital-knee-sample beside --data")
    args = parser.parse_args()
    if args.data is None:
        parser.error("set KNEEOA_DATA to the kneeKL224 folder")
    hospital = args.hospital or args.data.parent / "digital-knee-sample"
    for group in args.groups:
        with tempfile.TemporaryDirectory() as scratch:
            cases = Scorer(args.data, hospital, Path(scratch)).cases(group)
        for case, scored in cases.items():
            found = scored.summary()
            row = {"group": group, "case": case, **{k: found[k] for k in ("n", "turned_away")}}
            row |= tables.with_intervals(
                found, "accuracy", "balanced_accuracy", "qwk", "mae", "ece"
            )
            row["confusion_matrix"] = str(found["confusion_matrix"])
            row["other_grades"] = (
                _other_grades(scored, cases["default"]) if group == "validation" else ""
            )
            tables.record(tables.RESULTS / "shipped.csv", [row], "group", "case")
            if column := CLINICAL_CASES.get(case):
                rows = [
                    {"data": column, "metric": CLINICAL[name], "value": shown(*own)}
                    for name, own in found["clinical"].items()
                ]
                tables.record(tables.RESULTS / "clinical.csv", rows, "data", "metric")


if __name__ == "__main__":
    main()
