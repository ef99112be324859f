"""Refusing as a test what a model has learned from."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kneeoa.data.dataset import DataSet
from kneeoa.data.duplicates import fingerprint
from kneeoa.data.labels import id_key, own_id
from kneeoa.data.records import Record
from kneeoa.data.sketch_index import SketchIndex
from kneeoa.data.splits import SPLITS_FILE
from kneeoa.errors import UserError, listing
from kneeoa.imaging.films import Film
from kneeoa.models.seen import Seen
from kneeoa.runs.stored import read_record
from kneeoa.spreadsheet import read_csv


class NoTest(UserError):
    """A model has learned from some of the images or patients."""


class Memory:
    """Tells whether a model has learned from a picture. Threads may share it."""

    def __init__(self, seen: Seen):
        self._seen, self._index = seen, SketchIndex(seen.table())

    def knows(self, mark: str, shown: NDArray[Any]) -> bool:
        """For a picture's fingerprint and views."""
        found = (original for view in shown for original in self._index.originals(view))
        return mark in self._seen.fingerprints or next(found, None) is not None

    def knows_film(self, film: Film) -> bool:
        shown = film.views() if self._seen.sketches else np.empty(0)
        return self.knows(fingerprint(film.image), shown)


def _key(patient: str) -> str:
    return id_key(own_id(patient))


def _learned_patients(model: Path, _later: tuple[Path, ...] = ()) -> set[str]:
    """The patients that the model's run and the runs behind it trained or validated on.

    An empty id stands for any that cannot be known.
    """
    path = model.expanduser().resolve()
    run = path.parent if path.name == "model" else path
    if run in _later or not (run / SPLITS_FILE).exists() or (record := read_record(run)) is None:
        return {""}
    rows = read_csv(run / SPLITS_FILE)
    patients = {_key(row["patient"]) for row in rows if row["split"] != "test"}
    if not record.get("ids_known"):
        patients.add("")
    parents, start = [*record.get("teachers", ())], record["weights"]
    # Weights with a checksum came from a file, and not from a model.
    if record["inherited_fingerprints"] and not start["sha256"] and start["source"] != "none":
        parents.append(start["source"])
    for parent in parents:
        patients |= _learned_patients(Path(parent), (*_later, run))
    return patients


def of_patients(records: Sequence[Record], patients: Iterable[str]) -> list[Record]:
    keys = {*map(_key, patients)}
    return [record for record in records if record.patient and _key(record.patient) in keys]


def learned_patients(models: Sequence[Path]) -> set[str]:
    return set[str]().union(*map(_learned_patients, models))


def require_unseen(
    records: Sequence[Record], known: Sequence[Record], models: Sequence[Path], other_patients: bool
) -> str:
    """Refuses the records whose images are `known`, and patients of the runs that hold `models`.

    Returns why patient separation is not verified, or nothing if it is.
    """
    if known:
        raise NoTest(
            f"This is no test: a model trained or validated on {len(known)} of these images, or "
            f"on copies of them:{listing(known, None)}\nLeave them out with data.exclude=NAME, or "
            "score other films."
        )
    if other_patients:
        return "unverified: the user states that the model learned from other patients"
    if known := of_patients(records, learned := learned_patients(models)):
        raise NoTest(
            f"This is no test: a model trained or validated on the patients of {len(known)} of "
            f"these images:{listing(known, 10)}\nLeave them out with data.exclude=NAME. If the ids "
            "are from another register and match by chance, set data.other_patients=true."
        )
    return (
        "unverified: not all ids of the model's own patients are at hand" if "" in learned else ""
    )


def require_unseen_test(
    dataset: DataSet, seen: Seen, models: Sequence[Path], other_patients: bool
) -> str:
    """`require_unseen` for the test split of a data set."""
    memory, pixels = Memory(seen), dataset.pixels
    test = {index: dataset.records[index] for index in dataset.indices("test")}
    known = [r for i, r in test.items() if memory.knows(pixels.fingerprints[i], pixels.views(i))]
    return require_unseen([*test.values()], known, models, other_patients)
