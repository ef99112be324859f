"""From a run's last checkpoint to its model, predictions and metrics."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from kneeoa.data.counts import describe_data
from kneeoa.data.dataset import DataSet
from kneeoa.data.framing import is_knee_kl224
from kneeoa.evaluation.results import Scored, write_predictions
from kneeoa.evaluation.subgroups import breakdown
from kneeoa.inference.calibration import fit_temperature
from kneeoa.inference.model import Model
from kneeoa.models.architecture import Architecture
from kneeoa.models.bundle import Bundle, save_bundle
from kneeoa.models.seen import Seen
from kneeoa.reports.cases import write_cases
from kneeoa.reports.report import write_report
from kneeoa.reports.scores import print_metrics
from kneeoa.runs.folder import RunFolder
from kneeoa.runs.methods import methods_table
from kneeoa.runs.settings import Settings
from kneeoa.runs.stored import flatten, read_record
from kneeoa.storage import write_json
from kneeoa.terminal import progress
from kneeoa.training.checkpoints import read_course


def _bundle(
    architecture: Architecture,
    weights: dict[str, Any],
    dataset: DataSet,
    settings: Settings,
    record: dict[str, Any],
) -> Bundle:
    how = dataset.pixels.preprocessing
    if how.locate == "never" and not settings.synthetic and is_knee_kl224(dataset.collection):
        how = replace(how, locate="uncropped")  # The locator frames other pictures just so.
    seen = dataset.pixels.seen(dataset.indices("train", "val"))
    return Bundle(
        architecture,
        {name: tensor.numpy() for name, tensor in weights.items()},
        settings.task,
        asdict(how),
        record["weights"]["name"],
        settings.synthetic,
        seen | Seen(frozenset(record["inherited_fingerprints"])),
        settings.model.mirror,
    )


def finish(
    architecture: Architecture,
    dataset: DataSet,
    settings: Settings,
    folder: RunFolder,
    diverged: str,
) -> dict[str, Any]:
    """Scores the best weights as `kneeoa predict` would. A run that `diverged` gets no test."""
    course, record = read_course(folder.checkpoint), read_record(folder.path) or {}
    bundle = _bundle(architecture, course.pop("best_weights"), dataset, settings, record)
    if folder.inherited.exists():
        bundle.seen |= Seen.load(folder.inherited)
    task, pixels = settings.task, dataset.pixels
    model, parts = Model(bundle, settings.trainer.accelerator), {}
    for split in ("val", "test") if settings.test and not diverged else ("val",):
        if not (found := dataset.gradable(split)):
            continue
        logits = model.logits(
            progress(f"Scoring {split}", len(found), map(pixels.__getitem__, found))
        )
        if split == "val":
            labels = np.array([task.label(dataset.records[index].grade) for index in found])
            bundle.temperature = fit_temperature(labels, logits)
        answers = np.full((len(dataset.records), len(task.classes)), np.nan)
        answers[found] = model.calibrated(logits, task)
        parts[split] = Scored(task, dataset.records, answers).select(dataset.indices(split))
    save_bundle(bundle, folder.model)
    write_predictions(folder.path, parts, settings.synthetic)

    history = course["history"]
    metrics: dict[str, Any] = {
        "task": task.name,
        "classes": task.names,
        "synthetic": settings.synthetic,
        "stop_reason": diverged or course["reason"],
        "diverged": bool(diverged),
        "notices": [diverged] if diverged else [],
        "weights": bundle.initial_weights,
        "epochs": len(history),
        "best_epoch": course["best_epoch"],
        "examples": sum(row["consumed"] for row in history),
        "seconds": round(sum(row["seconds"] for row in history), 1),
        "temperature": bundle.temperature,
        "data": describe_data(dataset.collection),
        **{split: part.summary() for split, part in parts.items()},
    }
    if missed := len(dataset.indices("train")) - len(dataset.gradable("train")):
        metrics["data"]["left_out"]["no knee found in a training image"] = missed
    if settings.test and dataset.indices("test") and not dataset.gradable("test"):
        metrics["notices"].append("No knee was found in any test image, so there is no test score.")
    if caveat := record["separation_caveat"]:
        metrics["data"]["patient_separation"] = caveat
    split, last = [*parts.items()][-1]
    metrics[split] |= breakdown(last, dataset.collection.scale, settings.report)
    if settings.report.pages:
        methods = methods_table(flatten(settings.model_dump()), record, metrics)
        write_report(folder.path, metrics, last, history, methods)
        indices = dataset.indices(split)
        write_cases(folder.path, last, model, lambda i: pixels[indices[i]], settings.synthetic)
    write_json(folder.metrics, metrics)
    return metrics


def print_summary(metrics: dict[str, Any], folder: RunFolder) -> None:
    print_metrics(metrics)
    print(*(notice for notice in metrics["notices"] if notice != metrics["stop_reason"]), end="")
    print(
        f"\nStopped: {metrics['stop_reason']}\n"
        f"Kept:    epoch {metrics['best_epoch']} of {metrics['epochs']} ({metrics['examples']} "
        f"examples in {metrics['seconds']:.0f} s, from {metrics['weights']})\n"
        f"Files:   {folder.path}",
        flush=True,
    )
