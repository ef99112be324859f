"""`kneeoa evaluate`: scoring models on labelled data that they have not seen."""

from pathlib import Path

from kneeoa.data.options import SourceOptions
from kneeoa.data.sources import read_source
from kneeoa.evaluation.report_options import ReportOptions
from kneeoa.evaluation.results import print_metrics, write_predictions
from kneeoa.evaluation.subgroups import breakdown
from kneeoa.inference.grader import Grader
from kneeoa.reports.cases import write_cases
from kneeoa.reports.report import write_report
from kneeoa.runs.scoring import score_collection
from kneeoa.runs.stored import METRICS_FILE
from kneeoa.storage import output_folder, write_json
from kneeoa.terminal import log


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
    output_folder(out, "evaluate")
    found = score_collection(collection, grader, split, options)
    split, scored, grades = found.split, found.scored, found.grades
    data, notices, bundles = found.data, found.notices, [model.bundle for model in grader.models]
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
