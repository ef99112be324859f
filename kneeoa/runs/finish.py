"""From a run's last checkpoint to its model, predictions and metrics."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from kneeoa.data.counts import NOT_TRAINED_ON, describe_data
from kneeoa.errors import UserError
from kneeoa.evaluation.results import Scored, write_predictions
from kneeoa.evaluation.subgroups import breakdown
from kneeoa.inference.calibration import calibrate
from kneeoa.inference.certainty import assess
from kneeoa.inference.fidelity import faithful_model
from kneeoa.inference.model import Model
from kneeoa.models.bundle import Bundle, save_bundle
from kneeoa.models.seen import Seen
from kneeoa.reports.cases import write_cases
from kneeoa.reports.report import write_report
from kneeoa.runs.external import PREFIX
from kneeoa.runs.folder import RunFolder
from kneeoa.runs.job import Job
from kneeoa.runs.methods import methods_table
from kneeoa.runs.stored import read_record
from kneeoa.storage import write_json
from kneeoa.terminal import log, progress
from kneeoa.training.checkpoints import read_course


def _model(job: Job, weights: dict[str, Any], folder: RunFolder, record: dict[str, Any]) -> Model:
    """The best weights, as `kneeoa predict` will run them."""
    dataset, settings = job.data.own, job.settings
    network = job.network.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    network.load_state_dict(weights)
    seen = dataset.pixels.seen(dataset.indices("train", "val"))
    seen |= Seen(frozenset(record["inherited_fingerprints"]))
    if folder.inherited.exists():
        seen |= Seen.load(folder.inherited)
    bundle = Bundle(
        network.architecture,
        {name: tensor.numpy() for name, tensor in weights.items()},
        settings.task,
        asdict(job.data.grading),
        record["weights"]["name"],
        settings.synthetic,
        seen,
        settings.model.mirror is True,
    )
    val = dataset.gradable("val")
    images = [job.data.grading.to_input(dataset.pixels[i]) for i in val[:: len(val) // 4 + 1]]
    return faithful_model(bundle, network, np.stack(images), settings.trainer.accelerator)


def _score(job: Job, model: Model, splits: tuple[str, ...]) -> dict[str, Scored]:
    """Validation comes first, and sets the model's temperature and its limits."""
    dataset, task, bundle, parts = job.data.own, job.settings.task, model.bundle, {}
    for split in splits:
        if not (found := dataset.gradable(split)):
            continue
        squares = map(dataset.pixels.__getitem__, found)
        logits = model.logits(progress(f"Scoring {split}", len(found), squares))
        if split == "val":
            labels = np.array([task.label(dataset.records[index].grade) for index in found])
            calibrate(bundle, labels, logits)
        answers, sureness = (
            np.full((len(dataset.records), n), np.nan) for n in (len(task.classes), 3)
        )
        answers[found], sure = assess([(bundle, bundle.calibrated(logits))], task)
        sureness[found] = np.c_[sure.low, sure.high, sure.doubt > 1]
        scored = Scored(task, dataset.records, answers, sureness)
        parts[split] = scored.select(dataset.indices(split))
    return parts


def _score_external(job: Job, folder: RunFolder, metrics: dict[str, Any]) -> dict[str, Scored]:
    parts = {}
    for source in job.data.external:
        try:
            found = source.score(folder.model, job.settings.trainer.accelerator)
        except UserError as error:  # The model is trained, so this must not cost the report.
            log.error(str(error))
            metrics["notices"].append(f"External test set {source.name} could not be scored.")
            continue
        parts[PREFIX + source.name] = found.scored
        summary = found.scored.summary() | {"data": found.data}
        metrics.setdefault("external", {})[source.name] = summary
        metrics["notices"] += [f"External test set {source.name}: {x}" for x in found.notices]
    return parts


def finish(job: Job, folder: RunFolder, diverged: str) -> dict[str, Any]:
    """Writes the results, and returns the metrics. A run that `diverged` gets no test."""
    settings, dataset, record = job.settings, job.data.own, read_record(folder.path) or {}
    course = read_course(folder.checkpoint, settings.has_own_parts)
    model = _model(job, course.pop("best_weights"), folder, record)
    parts = _score(job, model, ("val", "test") if settings.test and not diverged else ("val",))
    save_bundle(model.bundle, folder.model)

    history = course["history"]
    metrics: dict[str, Any] = {
        "task": settings.task.name,
        "classes": settings.task.names,
        "synthetic": settings.synthetic,
        "stop_reason": diverged or course["reason"],
        "diverged": bool(diverged),
        "notices": [diverged] if diverged else [],
        "weights": model.bundle.initial_weights,
        "epochs": len(history),
        "best_epoch": course["best_epoch"],
        "examples": sum(row["consumed"] for row in history),
        "seconds": round(sum(row["seconds"] for row in history), 1),
        "temperature": model.bundle.temperature,
        "data": describe_data(dataset.collection),
        **{split: part.summary() for split, part in parts.items()},
    }
    external = {} if diverged else _score_external(job, folder, metrics)
    write_predictions(folder.path, parts | external, settings.synthetic)
    if missed := len(dataset.indices("train")) - len(dataset.gradable("train")):
        metrics["data"]["left_out"][NOT_TRAINED_ON] = missed
    if settings.test and dataset.indices("test") and not dataset.gradable("test"):
        metrics["notices"].append("No knee was found in any test image, so there is no test score.")
    if caveat := record["separation_caveat"]:
        metrics["data"]["patient_separation"] = caveat
    if crossing := dataset.crossing_patients():  # Only a stored run can have come this far.
        caveat = f"unverified: {len(crossing)} patients are in more than one split"
        metrics["data"]["patient_separation"] = caveat
    split, last = [*parts.items()][-1]
    metrics[split] |= breakdown(last, dataset.collection.scale, settings.report)
    if settings.report.pages:
        methods = methods_table(settings, job.data, history, record, metrics)
        write_report(folder.path, metrics, last, history, methods)
        indices, pixels = dataset.indices(split), dataset.pixels
        write_cases(folder.path, last, model, lambda i: pixels[indices[i]], settings.synthetic)
    write_json(folder.metrics, metrics)
    return metrics
