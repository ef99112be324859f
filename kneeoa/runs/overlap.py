"""Refusing as a test what a model has learned from."""

from collections.abc import Sequence
from pathlib import Path

from kneeoa.data.dataset import DataSet
from kneeoa.data.labels import id_key
from kneeoa.data.records import Record
from kneeoa.data.splits import SPLITS_FILE
from kneeoa.errors import UserError, listing
from kneeoa.models.seen import Seen
from kneeoa.runs.stored import read_record
from kneeoa.spreadsheet import read_csv


def _learned_patients(model: Path, _later: tuple[Path, ...] = ()) -> set[str]:
    """The patients that the model's run and the runs behind it trained or validated on.

    An empty id stands for any that cannot be known.
    """
    path = model.expanduser().resolve()
    run = path.parent if path.name == "model" else path
    if run in _later or not (run / SPLITS_FILE).exists() or (record := read_record(run)) is None:
        return {""}
    rows = read_csv(run / SPLITS_FILE)
    patients = {id_key(row["patient"]) for row in rows if row["split"] != "test"}
    if record["inherited_fingerprints"]:
        patients |= _learned_patients(Path(record["weights"]["source"]), (*_later, run))
    return patients


def require_unseen(
    records: Sequence[Record],
    fingerprints: Sequence[str],
    seen: Seen,
    models: Sequence[Path],
    other_patients: bool,
) -> str:
    """Refuses images in `seen`, and patients known to the runs that hold `models`.

    Returns why patient separation is not verified, or nothing if it is.
    """
    if known := [
        record
        for record, mark in zip(records, fingerprints, strict=True)
        if mark in seen.fingerprints
    ]:
        raise UserError(
            f"This is no test: a model trained or validated on {len(known)} of these images:"
            f"{listing(known, 10)}\nLeave them out with data.exclude=NAME, or keep its split."
        )
    if other_patients:
        return "unverified: the user states that the model learned from other patients"
    learned = set[str]().union(*map(_learned_patients, models))
    if known := [r for r in records if r.patient and id_key(r.patient) in learned]:
        raise UserError(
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
    test = dataset.indices("test")
    records = [dataset.records[index] for index in test]
    marks = [dataset.pixels.fingerprints[index] for index in test]
    return require_unseen(records, marks, seen, models, other_patients)
