"""Scoring models on labelled data that they have not seen."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from kneeoa.containment import same_environment
from kneeoa.data.options import SourceOptions
from kneeoa.data.sources import read_source
from kneeoa.evaluation.report_options import ReportOptions
from kneeoa.evaluation.results import prediction_rows, write_predictions
from kneeoa.evaluation.subgroups import breakdown
from kneeoa.inference.grader import Grader
from kneeoa.inference.model import Model, Precision
from kneeoa.models.bundle import SHIPPED_MODEL
from kneeoa.outputs import OutputFolder
from kneeoa.reports.cases import write_cases
from kneeoa.reports.report import write_report
from kneeoa.runs.overlap import NoTest
from kneeoa.runs.provenance import version
from kneeoa.runs.scoring import Scoring, score_collection
from kneeoa.runs.stored import METRICS_FILE
from kneeoa.runs.stress import moved_grades
from kneeoa.storage import write_json
from kneeoa.terminal import log
from kneeoa.validation import validated


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found.

    Attributes:
        metrics: As in metrics.json, such as `metrics["test"]["qwk"]`.
        predictions: A dict an image, with the columns of predictions.csv. The prediction and the
            probabilities of an image that was turned away are None.
        folder: Where the files are, if any were asked for.
    """

    metrics: dict[str, Any] = field(repr=False)
    predictions: list[dict[str, Any]] = field(repr=False)
    folder: Path | None


def _described(model: Model) -> str:
    """By its checksum, since a folder's name is anybody's text."""
    bundle = model.bundle
    return (
        "the shipped model, "
        * (bundle.folder == SHIPPED_MODEL)
        + f"checksum {bundle.short_checksum}: {bundle.architecture.backbone} for task "
        f"{bundle.task.name}, started from {bundle.initial_weights}; learned from or chosen on "
        f"{len(bundle.seen.fingerprints):,} images; temperature {bundle.temperature:.3f}"
        + "; adapted to a site's labels" * bool(bundle.reader)
        + "; averaged with the mirror image" * bundle.mirror
        + "; knees framed by the locator" * (model.preprocessing.locate != "never")
        + f"; run in {model.runs_in}"
    )


def _write(folder: Path, metrics: dict[str, Any], found: Scoring, grader: Grader) -> None:
    methods = [(f"Model {n}", _described(model)) for n, model in enumerate(grader.models, 1)]
    methods.append(("Software", f"kneeoa {metrics['kneeoa']}"))
    scored, grades, synthetic = found.scored, found.grades, metrics["synthetic"]
    write_predictions(folder, {found.split: scored}, synthetic)
    write_json(folder / METRICS_FILE, metrics)
    write_report(folder, metrics, scored, methods=methods)
    write_cases(folder, scored, grader.models[0], lambda i: grader.square(grades[i]), synthetic)


@same_environment()
def evaluate(
    data: str | Path,
    model: str | Path | Sequence[str | Path] | None = None,
    out: str | Path | None = None,
    split: str | None = None,
    task: str | None = None,
    subgroups: str | Sequence[str] = (),
    second_reader: str | None = None,
    *,
    stress: bool = False,
    unseen_only: bool = False,
    device: str = "auto",
    precision: Precision = "auto",
    locate: bool | None = None,
    mirror: bool | None = None,
    **source_options: Any,
) -> Evaluation:
    """Does what `kneeoa evaluate` does, and prints nothing.

    Args:
        data: A folder or a label table.
        model: A model folder, or several as an ensemble. The default is the shipped model.
        out: A folder for the metrics, the predictions and the pages. The default writes none.
        split: `train`, `val`, `test` or `all`. The default is the test split, if there is one.
        task: The model's task, or a coarser one.
        subgroups: Columns of the label table to report by.
        second_reader: The column of a second reader's grades.
        stress: Also count the grades that a marker, a tilt and the like change.
        unseen_only: Leave out the images and patients that a model has learned from, instead of
            refusing them.
        device, precision, locate, mirror: As `Grader` takes them.
        source_options: How to read the data, such as `grade_column` or `exclude`.
    """
    options = validated(SourceOptions, source_options, "data")
    columns = {"subgroups": subgroups, "second_reader": second_reader}
    report = validated(ReportOptions, columns, "report")
    output = None if out is None else OutputFolder(Path(out), "evaluate")
    grader = Grader(
        *([model] if isinstance(model, str | PathLike) else model or []),
        task=task,
        device=device,
        precision=precision,
        locate=locate,
        mirror=mirror,
        ignore_tags=options.ignore_tags,
    )
    collection = read_source(data, options)
    log.info(collection.describe())
    collection.scale.require_answers(grader.task, "the labels")
    report.check(collection)
    with output.writing() if output else nullcontext() as folder:
        try:
            found = score_collection(collection, grader, split, options, unseen_only)
        except NoTest as error:
            error.add_note("--unseen-only leaves them all out, and the report counts them.")
            raise
        metrics = {
            "kneeoa": version("kneeoa"),
            "models": [
                {"checksum": model.bundle.short_checksum, "precision": model.runs_in}
                for model in grader.models
            ],
            "task": grader.task.name,
            "classes": grader.task.names,
            "synthetic": grader.synthetic or collection.synthetic,
            "notices": found.notices,
            "data": found.data,
            found.split: found.scored.summary() | breakdown(found.scored, collection.scale, report),
        }
        if stress:
            metrics["stress"] = moved_grades(grader, found.knees)
        if folder:
            _write(folder, metrics, found, grader)
    rows = [*prediction_rows({found.split: found.scored})]
    return Evaluation(metrics, rows, output.path if output else None)
