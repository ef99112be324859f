"""One run, new or resumed: prepare, fit, finish."""

import gc
import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kneeoa.data.dataset import DataSet
from kneeoa.errors import UserError
from kneeoa.models.seen import Seen
from kneeoa.runs import preparation, provenance, ranks
from kneeoa.runs.folder import RunFolder
from kneeoa.runs.overlap import require_unseen_test
from kneeoa.runs.settings import Settings
from kneeoa.runs.stored import read_record
from kneeoa.storage import write_bytes, write_text
from kneeoa.terminal import log

if TYPE_CHECKING:
    from kneeoa.models.network import Network


@dataclass
class _Job:
    settings: Settings
    dataset: DataSet
    network: Network


def _fingerprints(dataset: DataSet, settings: Settings) -> dict[str, str]:
    return provenance.data_fingerprints(dataset, ("train", "val", "test")[: 2 + settings.test])


def _check_parent(dataset: DataSet, settings: Settings, seen: Seen) -> str:
    """Holds a fine-tuning run's test split to what `kneeoa evaluate` would accept."""
    if not (seen and settings.test and dataset.indices("test")):
        return ""
    parent = Path(settings.model.weights)
    return require_unseen_test(dataset, seen, [parent], settings.data.other_patients)


def _prepare(settings: Settings, folder: RunFolder, record_it: bool) -> _Job:
    """Checks from the quickest to the slowest, so that a mistake costs seconds."""
    collection, devices = preparation.list_data(settings), settings.trainer.devices
    preparation.choose_machine(settings)
    if folder.checkpoint.exists() and settings.trainer.devices != devices:
        raise UserError(f"{folder.path} began on {devices} devices. Resume it on as many.")
    from kneeoa.data.splits import save_splits
    from kneeoa.models.weights import find_weights

    record, model, weights = read_record(folder.path), settings.model, None
    if not folder.checkpoint.exists():
        weights = find_weights(model.weights, model.backbone)
        model.weights, model.backbone = weights.source, weights.backbone
    network = preparation.create_network(settings)
    origin = weights.load_into(network, settings.task) if weights else "the last checkpoint"
    dataset = preparation.read_data(collection, settings)
    if record and record["data_fingerprint"] != _fingerprints(dataset, settings):
        raise UserError(
            f"The images or grades in {collection.source} have changed since {folder.path} began. "
            "Restore them, or start a new run."
        )
    if record_it and record is None and weights:
        inherited = weights.bundle.seen if weights.bundle else Seen()
        caveat = _check_parent(dataset, settings, inherited)
        for name, content in inherited.files().items() if inherited else ():
            write_bytes(folder.inherited / name, content)
        folder.write_config(settings)
        marks = dict(zip(map(id, dataset.records), dataset.pixels.fingerprints, strict=True))
        every = [marks.get(id(record), "") for record in collection.records]
        save_splits(folder.path, collection.records, every, settings.synthetic)
        folder.write_record(
            {
                "synthetic": settings.synthetic,
                **provenance.environment(settings.trainer.accelerator),
                "weights": {"name": origin, "source": weights.source, "sha256": weights.checksum()},
                "data_fingerprint": _fingerprints(dataset, settings),
                "test_is_given": dataset.test_is_given,
                "separation_caveat": caveat,
                "inherited_fingerprints": sorted(inherited.fingerprints),
            }
        )
    elif record_it:
        folder.write_config(settings)  # A resume may have moved the data, which ranks read here.
    height, width = network.architecture.shape
    log.info(
        f"Model: {model.backbone}{' with the ViT front end' if model.front_end else ''}, from "
        f"{origin}; {height} x {width} input; {settings.trainer.accelerator}, "
        f"{settings.trainer.precision}\nRun: {folder.path}"
    )
    return _Job(settings, dataset, network)


def still_matches(settings: Settings, folder: RunFolder) -> bool:
    """Whether the folder's run has these settings, and the data that they now name."""
    record = read_record(folder.path)
    if record is None:
        return False
    from kneeoa.models.weights import find_weights

    settings, stored = settings.model_copy(deep=True), folder.read_settings()
    # What was left open may be settled otherwise by another machine or release.
    parts = [(s.trainer, s.data, s.stopping.macro) for s in (settings, stored)]
    for ours, theirs in zip(*parts, strict=True):
        for name in [name for name, value in ours if value == "auto"]:
            setattr(ours, name, getattr(theirs, name))
    collection = preparation.list_data(settings)
    preparation.choose_machine(settings)
    weights = find_weights(settings.model.weights, settings.model.backbone)
    settings.model.weights, settings.model.backbone = weights.source, weights.backbone
    settings.data.workers = stored.data.workers
    if settings != stored or weights.checksum() != record["weights"]["sha256"]:
        return False
    dataset = preparation.read_data(collection, settings)
    return bool(record["data_fingerprint"] == _fingerprints(dataset, settings))


def _fit(job: _Job, folder: RunFolder) -> None:
    from kneeoa.runs.fit import fit
    from kneeoa.training.checkpoints import read_course
    from kneeoa.training.module import Diverged

    if folder.checkpoint.exists() and read_course(folder.checkpoint)["finished"]:
        return
    devices = int(job.settings.trainer.devices)
    if devices > 1 and ranks.count() == 1:
        if status := ranks.launch(folder.path, devices):
            raise UserError(f"The training processes ended with status {status}; see above.")
        return
    try:
        fit(job.network, job.dataset, job.settings, folder)
    except Diverged as error:
        if ranks.is_first():
            write_text(folder.divergence, str(error))
    gc.collect()  # The Trainer is a reference cycle that holds the optimiser's state.


def train(settings: Settings, folder: RunFolder, fresh: bool) -> dict[str, Any] | None:
    """Returns the metrics, or None in a process that only helps to train."""
    helper = ranks.LAUNCHED in os.environ
    with ExitStack() as stack:
        jobs: list[_Job] = []

        def begin() -> None:
            if helper:
                stack.enter_context(folder.claimed("ranks"))
                return
            if fresh:
                folder.require_unused()
            stack.enter_context(folder.claimed("run"))
            if fresh:
                folder.require_unused()  # Another run may have taken it before the lock did.
                folder.write_config(settings)
            folder.divergence.unlink(missing_ok=True)
            try:
                jobs.append(_prepare(settings, folder, record_it=True))
            except UserError:
                if fresh:
                    folder.discard()
                raise

        ranks.from_first(begin)
        job = jobs[0] if jobs else _prepare(folder.read_settings(), folder, False)
        _fit(job, folder)
        if not jobs:
            return None
        from kneeoa.runs.finish import finish, print_summary

        diverged = folder.divergence.read_text() if folder.divergence.exists() else ""
        if not folder.checkpoint.exists():
            raise UserError(f"{diverged} No epoch had finished, so there are no weights to keep.")
        metrics = finish(job.network.architecture, job.dataset, job.settings, folder, diverged)
        print_summary(metrics, folder)
        if diverged:
            raise UserError(f"{diverged} The best weights until then are in {folder.model}.")
        return metrics
