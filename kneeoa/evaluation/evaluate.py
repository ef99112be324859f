"""`kneeoa evaluate`: scoring models on labelled data that they have not seen."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kneeoa.data.duplicates import fingerprint
from kneeoa.data.films import labelled_knees, require_one_knee_a_file, require_places
from kneeoa.data.options import SourceOptions
from kneeoa.data.records import Collection, Record
from kneeoa.data.sources import read_source
from kneeoa.errors import UserError, listing
from kneeoa.evaluation.audit import broken_files
from kneeoa.evaluation.cases import write_cases
from kneeoa.evaluation.counts import describe_data
from kneeoa.evaluation.overlap import require_unseen
from kneeoa.evaluation.report import write_report
from kneeoa.evaluation.report_options import ReportOptions
from kneeoa.evaluation.results import Scored, print_metrics, write_predictions
from kneeoa.evaluation.runs import METRICS_FILE
from kneeoa.evaluation.subgroups import breakdown
from kneeoa.inference.grader import Grade, Grader
from kneeoa.storage import output_folder, write_json
from kneeoa.terminal import log, progress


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
    records: Sequence[Record], grader: Grader
) -> tuple[dict[Path, list[Grade]], list[str]]:
    """The knees of each file, and each record's fingerprint. Refuses files that cannot be read."""
    files, knees = [*dict.fromkeys(record.path for record in records)], defaultdict(list)
    marks: dict[Path, str] = {}
    with progress("Scoring", len(files)) as bar:
        for grade in grader.stream(files, lambda p, image: marks.update({p: fingerprint(image)})):
            bar.update(grade.path not in knees)
            knees[grade.path].append(grade)
    problems = ["" if r.path in marks else knees[r.path][0].status for r in records]
    if (broken := broken_files(records, problems)).items:
        raise UserError(broken.text(None))
    return knees, [marks[record.path] for record in records]


def _labelled_knee(record: Record, knees: list[Grade]) -> Grade:
    """The knee that a label is for: its side's, or the worse of two."""
    if not knees[0].probabilities:
        return knees[0]
    halves = [knee.located.half if knee.located else "" for knee in knees]
    if not (own := [knees[index] for index in labelled_knees(record, halves)]):
        return Grade(record.path, f"one knee found, which may not be side {record.side}")
    # Of two with the same class, the one that leans higher.
    return max(own, key=lambda k: (k.prediction, sum(i * p for i, p in enumerate(k.probabilities))))


def evaluate(
    source: str,
    options: SourceOptions,
    grader: Grader,
    split: str | None,
    report: ReportOptions,
    out: Path,
) -> None:
    collection, task = read_source(source, options), grader.task
    log.info(collection.describe())
    collection.scale.require_answers(task, "the labels")
    report.check(collection)
    records, bundles = _select(collection, split), [model.bundle for model in grader.models]
    if not grader.locates:
        require_one_knee_a_file(records)
    output_folder(out, "evaluate")
    knees, fingerprints = _grade_files(records, grader)
    # As in training, a label is matched to the knees that were found.
    halved = [path for path, own in knees.items() if own[0].place and not all(k.box for k in own)]
    knees |= {path: [knee for knee in knees[path] if knee.box] for path in halved}
    of_two = [record for record in records if len(knees[record.path]) == 2]
    require_places(of_two)
    data, notices = describe_data(replace(collection, records=records)), []
    if split in ("train", "val"):
        notices.append(
            f"This is the {split} split, not a test: the model may have learned from it."
        )
        data["patient_separation"] = "not checked"
    else:
        seen = frozenset[str]().union(*(bundle.seen for bundle in bundles))
        folders = [bundle.folder for bundle in bundles if bundle.folder]
        caveat = require_unseen(records, fingerprints, seen, folders, options.other_patients)
        split, data["patient_separation"] = "test", caveat or data["patient_separation"]
    if shared := sum(not record.place for record in of_two):
        notices.append(f"{shared} images show two knees under one label: the worse grade counts.")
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
    synthetic = grader.synthetic or collection.synthetic
    metrics = {
        "task": task.name,
        "classes": task.names,
        "synthetic": synthetic,
        "notices": notices,
        "data": data,
        split: scored.summary() | breakdown(scored, collection.scale, report),
    }
    methods = [
        (
            f"Model {number}",
            f"{bundle.architecture.backbone} for task {bundle.task.name}, from "
            f"{bundle.initial_weights}; temperature {bundle.temperature:.3f}"
            + "; averaged with the mirror image" * bundle.mirror
            + "; knees framed by the locator" * grader.locates,
        )
        for number, bundle in enumerate(bundles, 1)
    ]
    write_predictions(out, {split: scored}, synthetic)
    write_json(out / METRICS_FILE, metrics)
    write_report(out, metrics, scored, methods=methods)
    write_cases(out, scored, grader.models[0], lambda i: grader.square(grades[i]), synthetic)
    print_metrics(metrics)
    print("", *notices, f"Patient separation is {data['patient_separation']}.", sep="\n")
    print(f"Files: {out}")
