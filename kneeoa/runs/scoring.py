"""Grading labelled data that the models have not seen."""

from collections import Counter, defaultdict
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
from kneeoa.imaging.films import Film
from kneeoa.inference.finder import Grade, Watcher
from kneeoa.inference.grader import Grader
from kneeoa.models.seen import Seen
from kneeoa.runs.overlap import Memory, learned_patients, of_patients, require_unseen
from kneeoa.terminal import log, progress

_LEARNED = "a model has learned from them or their patients"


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


@dataclass(frozen=True)
class Labelled:
    """`grades` are the records'; `knees` also has those that no label is for.

    `known` are the records whose images were seen before. `halved` are the files of which one
    half shows no recognised knee.
    """

    grades: list[Grade]
    knees: list[Grade]
    known: list[Record]
    halved: set[Path]

    def notices(self, records: Sequence[Record]) -> list[str]:
        boxes, notices = Counter(knee.path for knee in self.knees if knee.box), []
        if shared := sum(boxes[record.path] == 2 and not record.place for record in records):
            notices.append(
                f"{shared} images show two knees under one label: the worse grade counts."
            )
        if halved := len(self.halved & {record.path for record in records}):
            notices.append(f"{halved} images may show a second knee that was not recognised.")
        if swayed := sum(record.saw_model for record in records):
            notices.append(
                f"Labels given after seeing a model's grade, which flatters it: {swayed}."
            )
        return notices


def _labelled_knee(record: Record, knees: list[Grade]) -> Grade:
    """The knee that a label is for: its side's, or the worse of two."""
    if not knees[0].box:
        return knees[0]
    if not (own := [knees[index] for index in labelled_knees(record, [k.located for k in knees])]):
        return Grade(record.path, "one knee found: it may not be the labelled one")
    # Of two with the same class, the one that leans higher.
    return max(
        own,
        key=lambda k: (
            -1 if k.prediction is None else k.prediction,
            sum(i * p for i, p in enumerate(k.probabilities)),
        ),
    )


def grade_labelled(
    records: Sequence[Record], grader: Grader, seen: Seen, watch: Watcher = lambda _: None
) -> Labelled:
    """Refuses files that cannot be read, and labels that cannot be matched to a knee."""
    if not grader.locates:
        require_one_knee_a_file(records)
    files, knees = [*dict.fromkeys(record.path for record in records)], defaultdict(list)
    memory, known = Memory(seen), dict[Path, bool]()

    def look(film: Film) -> None:
        known[film.path] = memory.knows_film(film)
        watch(film)

    with progress("Scoring", len(files)) as bar:
        for grade in grader.stream(files, look):
            bar.update(grade.path not in knees)
            knees[grade.path].append(grade)
    problems = ["" if r.path in known else knees[r.path][0].status for r in records]
    if (broken := broken_files(records, problems)).items:
        raise UserError(broken.text(None))
    every = [knee for own in knees.values() for knee in own]
    # As in training, a label is matched to the knees that were found.
    halved = {path for path, own in knees.items() if own[0].place and not all(k.box for k in own)}
    knees |= {path: [knee for knee in knees[path] if knee.box] for path in halved}
    require_places(record for record in records if len(knees[record.path]) == 2)
    grades = [_labelled_knee(record, knees[record.path]) for record in records]
    return Labelled(grades, every, [record for record in records if known[record.path]], halved)


def _unseen(
    records: list[Record], found: Labelled, learned: set[str]
) -> tuple[list[Record], Labelled]:
    """Without the known images, their patients' other images, and the `learned` patients."""
    patients = learned | {record.patient for record in found.known}
    gone = {record.path for record in (*found.known, *of_patients(records, patients))}
    pairs = [pair for pair in zip(records, found.grades, strict=True) if pair[0].path not in gone]
    if not pairs:
        raise UserError("Nothing is left to score: a model has learned from all these patients.")
    knees = [knee for knee in found.knees if knee.path not in gone]
    return [r for r, _ in pairs], Labelled([grade for _, grade in pairs], knees, [], found.halved)


def score_collection(
    collection: Collection,
    grader: Grader,
    split: str | None,
    options: SourceOptions,
    unseen_only: bool = False,
) -> Scoring:
    """Refuses, as a test, what a model has learned from; with `unseen_only`, leaves it out."""
    records, bundles = _select(collection, split), [model.bundle for model in grader.models]
    is_test = split not in ("train", "val")
    seen = reduce(or_, (bundle.seen for bundle in bundles)) if is_test else Seen()
    found = grade_labelled(records, grader, seen)
    folders, offered = [bundle.folder for bundle in bundles if bundle.folder], len(records)
    if unseen_only and is_test:
        learned = set[str]() if options.other_patients else learned_patients(folders)
        records, found = _unseen(records, found, learned)
    data, notices = describe_data(replace(collection, records=records)), []
    if offered > len(records):
        data["left_out"][_LEARNED] = offered - len(records)
        notices.append(f"{offered - len(records)} images are left out: {_LEARNED}.")
    if split and not is_test:
        notices.append(
            f"This is the {split} split, not a test: the model may have learned from it."
        )
        data["patient_separation"] = "not checked"
    else:
        caveat = require_unseen(records, found.known, folders, options.other_patients)
        split = "test"
        if caveat and data["patient_separation"].startswith("verified"):
            data["patient_separation"] = caveat
    notices += found.notices(records)
    if unsplit := sum(not r.split for r in collection.records) * all(r.split for r in records):
        notices.append(f"{unsplit} images are in no split, and were not scored.")

    refused = [grade for grade in found.grades if not grade.probabilities]
    reasons = [f"{grade.path}: {grade.status}" for grade in refused]
    if len(refused) == len(records):
        raise UserError(f"Every image was turned away:{listing(reasons, 5)}")
    if refused:
        log.info(f"Turned away:{listing(reasons)}")
    data["unscored"] = len(collection.records) - offered
    data["turned_away"] = dict(Counter(grade.reason for grade in refused))
    unknown = (np.nan,) * len(grader.task.classes)
    probabilities = np.array([grade.probabilities or unknown for grade in found.grades])
    sureness = np.array([(g.range_low, g.range_high, g.review) for g in found.grades], float)
    scored = Scored(grader.task, records, probabilities, sureness)
    return Scoring(split, scored, found.grades, found.knees, data, notices)
