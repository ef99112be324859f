"""Everything that a run needs, checked from the quickest to the slowest, and its record."""

import time
from collections import Counter
from dataclasses import dataclass, replace
from functools import reduce
from operator import attrgetter, or_
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kneeoa.data.dataset import DataSet
from kneeoa.data.framing import is_knee_kl224
from kneeoa.data.records import Collection
from kneeoa.data.splits import SPLITS_FILE, save_splits
from kneeoa.errors import UserError
from kneeoa.imaging.preprocessing import Preprocessing
from kneeoa.models.bundle import Bundle, load_bundle
from kneeoa.models.seen import Seen
from kneeoa.runs import preparation, provenance, recipe
from kneeoa.runs.folder import RunFolder
from kneeoa.runs.overlap import require_unseen_test
from kneeoa.runs.own_code import own_code
from kneeoa.runs.settings import Settings
from kneeoa.runs.stored import RECORD_FILE, flatten, read_record
from kneeoa.runs.teaching import identities, require_teachable
from kneeoa.runs.time_limit import TimeLimit
from kneeoa.spreadsheet import read_csv
from kneeoa.storage import write_bytes
from kneeoa.terminal import log

if TYPE_CHECKING:
    from kneeoa.models.network import Network
    from kneeoa.models.weights import InitialWeights
    from kneeoa.runs.external import ExternalSet
    from kneeoa.runs.fit import Training
    from kneeoa.runs.tracking import Tracking


class DataChanged(UserError):
    """The data is not what the run began with."""


@dataclass
class Data:
    """`given` counts the images of each split as the source gave them; an empty name is none."""

    own: DataSet
    given: Counter[str]
    external: dict[ExternalSet, DataSet]
    grading: Preprocessing

    def fingerprints(self, test: bool) -> dict[str, str]:
        from kneeoa.runs.external import PREFIX

        marks = provenance.data_fingerprints(self.own, ("train", "val", "test")[: 2 + test])
        for source, dataset in self.external.items():
            marks[PREFIX + source.name] = provenance.data_fingerprints(dataset, ("test",))["test"]
        return marks


@dataclass
class Job:
    settings: Settings
    data: Data
    network: Network
    training: Training
    tracking: Tracking
    limit: TimeLimit


def _list_external(settings: Settings) -> list[ExternalSet]:
    from kneeoa.runs.external import ExternalSet

    named = settings.data.external.items() if settings.test else ()
    return [ExternalSet(*item, settings.task, settings.data.other_patients) for item in named]


def _read(
    collection: Collection, external: list[ExternalSet], settings: Settings, folder: RunFolder
) -> Data:
    """Once the run has begun, its split stands, and other data is refused."""
    record, given = read_record(folder.path), Counter(r.split for r in collection.records)
    rows = read_csv(folder.path / SPLITS_FILE) if record else None
    changed = DataChanged(
        f"The images or grades have changed since {folder.path} began. Restore them, or start a "
        "new run."
    )
    if rows and len(rows) != len(collection.records):
        raise changed
    settled = [row["split"] for row in rows] if rows else None
    if settled and settings.data.splits == "given" and not settings.data.folds:
        pairs = zip(collection.records, settled, strict=True)
        if any(
            r.split not in ("", split) and (r.split, split) != ("train", "val")
            for r, split in pairs
        ):
            raise changed
    dataset = preparation.read_data(collection, settings, settled)
    how = dataset.pixels.preprocessing
    if how.locate == "never" and not settings.synthetic and is_knee_kl224(collection):
        how = replace(how, locate="uncropped")  # The locator frames other pictures just so.
    data = Data(dataset, given, {source: source.read(how) for source in external}, how)
    if record and rows and record["data_fingerprint"] != data.fingerprints(settings.test):
        began = (folder.path / RECORD_FILE).stat().st_mtime
        if record["format_version"] > 1 or not provenance.only_decoded_anew(dataset, rows, began):
            raise changed
    return data


def _record(
    data: Data,
    weights: InitialWeights,
    teachers: list[Bundle],
    origin: str,
    settings: Settings,
    folder: RunFolder,
) -> None:
    """Holds each test set to what `kneeoa evaluate` would accept, and notes what the run is."""
    dataset, records, caveat = data.own, data.own.collection.records, ""
    parents = dict(zip(settings.loss.teachers, teachers, strict=True))
    parents |= {weights.source: weights.bundle} if weights.bundle else {}
    inherited = reduce(or_, (parent.seen for parent in parents.values()), Seen())
    if inherited and settings.test and dataset.indices("test"):
        others = settings.data.other_patients
        caveat = require_unseen_test(dataset, inherited, [*map(Path, parents)], others)
    for name, content in inherited.files().items() if inherited else ():
        write_bytes(folder.inherited / name, content)
    folder.write_config(settings)
    marks = dict(zip(map(id, dataset.records), dataset.pixels.fingerprints, strict=True))
    save_splits(folder.path, records, [marks.get(id(r), "") for r in records], settings.synthetic)
    record: dict[str, Any] = {
        "synthetic": settings.synthetic,
        **provenance.environment(settings.trainer.accelerator),
        "directory": str(Path.cwd()),
        "weights": {"name": origin, "source": weights.source, "sha256": weights.checksum()},
        "teachers": identities(settings.loss.teachers),
        "data_fingerprint": data.fingerprints(settings.test),
        "own_code": own_code(settings),
        "ids_known": not any(record.guessed for record in records),
        "test_is_given": dataset.test_is_given,
        "separation_caveat": caveat,
        "inherited_fingerprints": sorted(inherited.fingerprints),
    }
    folder.write_record(record)
    if data.external:
        seen = inherited | dataset.pixels.seen(dataset.indices("train", "val"))
        for source, test in data.external.items():
            source.require_unseen(test, seen, folder.path)


def _find_parts(settings: Settings, record: dict[str, Any]) -> None:
    if settings.has_own_parts:
        from kneeoa.runs.parts import look_in

        here = str(Path.cwd())
        look_in(record.get("directory", here), here)


def _edited(settings: Settings, record: dict[str, Any]) -> list[str]:
    before = record.get("own_code", {})
    return [name for name, now in own_code(settings).items() if before.get(name, now) != now]


def prepare(settings: Settings, folder: RunFolder, limit: TimeLimit, record_it: bool) -> Job:
    """No image is decoded until the settings and the user's own parts have passed."""
    collection, devices = preparation.list_data(settings), settings.trainer.devices
    preparation.choose_machine(settings)
    if folder.checkpoint.exists() and settings.trainer.devices != devices:
        raise UserError(f"{folder.path} began on {devices} devices. Resume it on as many.")
    from kneeoa.runs import networks
    from kneeoa.runs.classifier import start_classifier
    from kneeoa.runs.fit import Training
    from kneeoa.runs.tracking import Tracking

    record, model, classes = read_record(folder.path), settings.model, len(settings.task.classes)
    _find_parts(settings, record or {})
    recipe.settle_stopping(settings)
    external, training = _list_external(settings), Training(settings)
    if record and (edited := _edited(settings, record)):
        raise UserError(
            f"The code of {', '.join(edited)} has changed since {folder.path} began. Restore it, "
            "or start a new run."
        )
    tracking = Tracking(settings.logger, folder.path / "logs")
    weights = None if folder.checkpoint.exists() else preparation.choose_weights(settings)
    teachers = settings.loss.teachers
    training.teachers = [load_bundle(Path(name)) for name in teachers]
    recipe.settle_network(settings, weights.bundle if weights else None, training.teachers)
    if model.network and settings.data.framing == "auto":
        usual, other = (
            preparation.preprocessing_for(settings, f).shape for f in ("joint", "whole")
        )
        networks.require_fit(model, classes, usual, other)
    preparation.choose_framing(collection, settings)
    shape = (how := preparation.preprocessing_for(settings)).shape
    require_teachable(dict(zip(teachers, training.teachers, strict=True)), settings.task, how)
    if record and record.get("teachers", {}) != identities(teachers):
        raise UserError(f"A teacher has changed since {folder.path} began. Restore it.")
    began = time.time()
    network = networks.create_network(model, classes, shape, settings.seed)
    if settings.optim.classifier_rate not in (1, "auto") and network.classifier is None:
        raise UserError("optim.classifier_rate needs a timm backbone with a linear classifier.")
    storing = time.time() - began  # That of a user's network is tried here too.
    origin = weights.load_into(network, settings.task) if weights else "the last checkpoint"
    if model.blur and weights:
        network.blur(model.blur)
    data = _read(collection, external, settings, folder)
    val, test = (len(data.own.gradable(split)) for split in ("val", "test"))
    others = sum(len(dataset.records) for dataset in data.external.values())
    limit.reserve(val, test * settings.test, others, storing)
    new = bool(weights and not weights.has_head_for(network, settings.task))
    start_classifier(network, data.own, settings, new)
    if record_it and record is None and weights:
        _record(data, weights, training.teachers, origin, settings, folder)
    elif record_it:
        folder.write_config(settings)  # A resume may have moved the data, which ranks read here.
    tracking.settings = flatten(settings.model_dump())
    log.info(
        f"Model: {model.backbone}{' with the ViT front end' if model.front_end else ''}, from "
        f"{origin}; {shape[0]} x {shape[1]} input; {settings.trainer.accelerator}, "
        f"{settings.trainer.precision}\nRun: {folder.path}"
    )
    return Job(settings, data, network, training, tracking, limit)


def still_matches(settings: Settings, folder: RunFolder) -> bool:
    """Whether the folder's run has these settings, and the data and code that they now name."""
    record = read_record(folder.path)
    if record is None:
        return False
    settings, stored = settings.model_copy(deep=True), folder.read_settings()
    # What was left open may be settled otherwise by another machine or release.
    groups = attrgetter(
        "trainer", "data", "data.augment", "model", "optim", "stopping", "stopping.macro"
    )
    for ours, theirs in zip(groups(settings), groups(stored), strict=True):
        for name in {name for name, value in ours if value == "auto"} - {"weights", "backbone"}:
            setattr(ours, name, getattr(theirs, name, "auto"))
    collection = preparation.list_data(settings)
    preparation.choose_machine(settings)
    weights = preparation.choose_weights(settings)
    settings.data.workers = stored.data.workers
    _find_parts(settings, record)
    if settings.model_dump() != stored.model_dump() or _edited(settings, record):
        return False
    try:
        _read(collection, _list_external(settings), settings, folder)
    except DataChanged:
        return False
    same_teachers = record.get("teachers", {}) == identities(settings.loss.teachers)
    return bool(same_teachers and weights.checksum() == record["weights"]["sha256"])
