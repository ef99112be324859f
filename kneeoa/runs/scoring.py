"""Grading labelled data that the models have not seen."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

import numpy as np

from kneeoa.data.counts import describe_data
from kneeoa.data.dataset import broken_files
from kneeoa.data.matching import labelled_knees, require_one_knee_a_file, require_places
from kneeoa.data.options import SourceOptions
from kneeoa.data.records import Collection, Record
from kneeoa.errors import UserError, listing
from kneeoa.evaluation.results import Scored
from kneeoa.inference.grader import Grade, Grader
from kneeoa.models.seen import Seen
from kneeoa.runs.overlap import Memory, require_unseen
from kneeoa.terminal import log, progress


@dataclass(frozen=True)
class Scoring:
    """`grades` are in the order of `scored`; `knees` also has those that no label is for.

    `data` holds counts, and names nobody.
    """

    split: str
    scored: Scored
    grades: list[Grade]
    knees: list[Grade]
    data: dict[str, Any]
    notices: list[str]


def _select(collection: Collection, split: str | None) -> list[Record]:
    given = sorted({record.split for record in collection.records} - {""})
    split = split or ("test" if given else "all")
    chosen = [record for record in collection.records if split in ("all", record.split)]
    if not chosen:
        raise UserError(
            f"The data has no {split} split. Use --split {' or '.join([*given, 'all'])}."
        )
    return chosen


def _grade_files(
    records: Sequence[Record], grader: Grader, seen: Seen
) -> tuple[dict[Path, list[Grade]], list[Record]]:
    """The knees of each file, and the records in `seen`. Refuses files that cannot be read."""
    files, knees = [*dict.fromkeys(record.path for record in records)], defaultdict(list)
    memory, known = Memory(seen), dict[Path, bool]()
    with progress("Scoring", len(files)) as bar:
        for grade in grader.stream(files, lambda f: known.update({f.path: memory.knows_film(f)})):
            bar.update(grade.path not in knees)
            knees[grade.path].append(grade)
    problems = ["" if r.path in known else knees[r.path][0].status for r in records]
    if (broken := broken_files(records, problems)).items:
        raise UserError(broken.text(None))
    return knees, [record for record in records if known[record.path]]


def _labelled_knee(record: Record, knees: list[Grade]) -> Grade:
    """The knee that a label is for: its side's, or the worse of two."""
    if not knees[0].probabilities:
        return knees[0]
    if not (own := [knees[index] for index in labelled_knees(record, [k.located for k in knees])]):
        return Grade(record.path, f"one knee found, which may not be side {record.side}")
    # Of two with the same class, the one that leans higher.
    return max(own, key=lambda k: (k.prediction, sum(i * p for i, p in enumerate(k.probabilities))))


def score_collection(
    collection: Collection, grader: Grader, split: str | None, options: SourceOptions
) -> Scoring:
    """Refuses, as a test, what a model has learned from."""
    task = grader.task
    records, bundles = _select(collection, split), [model.bundle for model in grader.models]
    if not grader.locates:
        require_one_knee_a_file(records)
    is_test = split not in ("train", "val")
    seen = reduce(or_, (bundle.seen for bundle in bundles)) if is_test else Seen()
    knees, known = _grade_files(records, grader, seen)
    every = [knee for own in knees.values() for knee in own]
    # As in training, a label is matched to the knees that were found.
    halved = [path for path, own in knees.items() if own[0].place and not all(k.box for k in own)]
    knees |= {path: [knee for knee in knees[path] if knee.box] for path in halved}
    of_two = [record for record in records if len(knees[record.path]) == 2]
    require_places(of_two)
    data, notices = describe_data(replace(collection, records=records)), []
    if split and not is_test:
        notices.append(
            f"This is the {split} split, not a test: the model may have learned from it."
        )
        data["patient_separation"] = "not checked"
    else:
        folders = [bundle.folder for bundle in bundles if bundle.folder]
        caveat = require_unseen(records, known, folders, options.other_patients)
        split = "test"
        if caveat and data["patient_separation"].startswith("verified"):
            data["patient_separation"] = caveat
    if shared := sum(not record.place for record in of_two):
        notices.append(f"{shared} images show two knees under one label: the worse grade counts.")
    if unsplit := sum(not r.split for r in collection.records) * all(r.split for r in records):
        notices.append(f"{unsplit} images are in no split, and were not scored.")
    if halved:
        notices.append(f"{len(halved)} images may show a second knee that was not recognised.")

    grades = [_labelled_knee(record, knees[record.path]) for record in records]
    refused = [f"{grade.path}: {grade.status}" for grade in grades if not grade.probabilities]
    if len(refused) == len(records):
        raise UserError(f"Every image was turned away:{listing(refused, 5)}")
    if refused:
        log.info(f"Turned away:{listing(refused)}")
    unknown = (np.nan,) * len(task.classes)
    scored = Scored(task, records, np.array([grade.probabilities or unknown for grade in grades]))
    return Scoring(split, scored, grades, every, data, notices)
