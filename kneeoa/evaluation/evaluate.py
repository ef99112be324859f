"""`kneeoa evaluate`: scoring models on labelled data that they have not seen."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kneeoa.data.options import SourceOptions
from kneeoa.data.records import Collection, Record
from kneeoa.data.sources import read_source
from kneeoa.errors import UserError
from kneeoa.evaluation.audit import broken_files
from kneeoa.evaluation.cases import write_cases
from kneeoa.evaluation.counts import describe_data
from kneeoa.evaluation.overlap import require_unseen
from kneeoa.evaluation.report import write_report
from kneeoa.evaluation.report_options import ReportOptions
from kneeoa.evaluation.results import Scored, print_metrics, write_predictions
from kneeoa.evaluation.runs import METRICS_FILE
from kneeoa.evaluation.subgroups import breakdown
from kneeoa.inference.grader import Grader
from kneeoa.inference.pixel_cache import Pixels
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


def evaluate(
    source: str,
    options: SourceOptions,
    grader: Grader,
    runs: Sequence[Path],
    split: str | None,
    report: ReportOptions,
    out: Path,
) -> None:
    """`runs` are the models' folders, beside which their runs may list patients to refuse."""
    collection, task = read_source(source, options), grader.task
    log.info(collection.describe())
    collection.scale.require_answers(task, "the labels")
    report.check(collection)
    records = _select(collection, split)
    settings = {model.preprocessing for model in grader.models}
    pixels = {how: Pixels(collection.source, records, how) for how in settings}
    first = pixels[grader.models[0].preprocessing]
    if (broken := broken_files(records, first)).items:
        raise UserError(broken.text(None))
    data, notices = describe_data(replace(collection, records=records)), []
    if split in ("train", "val"):
        notices.append(
            f"This is the {split} split, not a test: the model may have learned from it."
        )
        data["patient_separation"] = "not checked"
    else:
        seen = frozenset[str]().union(*(model.bundle.seen for model in grader.models))
        caveat = require_unseen(records, first.fingerprints, seen, runs, options.other_patients)
        split, data["patient_separation"] = "test", caveat or data["patient_separation"]
    output_folder(out, "evaluate")

    answers = []
    for model in grader.models:
        squares = map(pixels[model.preprocessing].__getitem__, range(len(records)))
        answers.append(model.probabilities(progress("Scoring", len(records), squares), task))
    scored = Scored(task, records, np.mean(answers, axis=0))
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
            f"{bundle.network.architecture.backbone} for task {bundle.task.name}, from "
            f"{bundle.initial_weights}; temperature {bundle.temperature:.3f}",
        )
        for number, bundle in enumerate((model.bundle for model in grader.models), 1)
    ]
    write_predictions(out, {split: scored}, synthetic)
    write_json(out / METRICS_FILE, metrics)
    write_report(out, metrics, scored, methods=methods)
    write_cases(out, scored, grader.models[0], first.__getitem__, synthetic)
    print_metrics(metrics)
    print("", *notices, f"Patient separation is {data['patient_separation']}.", sep="\n")
    print(f"Files: {out}")
