"""The one way in for labelled data: a folder or a label table to checked records."""

from collections import defaultdict
from pathlib import Path

from kneeoa.data.exclusions import Exclusions
from kneeoa.data.folders import read_folders
from kneeoa.data.matching import require_places
from kneeoa.data.options import SourceOptions
from kneeoa.data.patients import identify
from kneeoa.data.phantoms import MARKER
from kneeoa.data.records import Collection, Record
from kneeoa.data.tables import read_rows
from kneeoa.errors import UserError, listing
from kneeoa.imaging.tags import SIDES
from kneeoa.tasks import load_task


def _apply_scale(collection: Collection, labels: str | None) -> None:
    found = {record.grade for record in collection.records}
    if labels is None and found <= {0, 1}:
        raise UserError(
            "Every label is 0 or 1, which may be a yes or no and not a KL grade. Say which: "
            "data.labels=kl, data.labels=oa (1 is KL2-4) or data.labels=2class (1 is KL3-4)."
        )
    classes = collection.scale.classes
    if max(found) >= len(classes):
        raise UserError(
            f"data.labels={labels} has classes 0 to {len(classes) - 1}, but the data has a label "
            f"{max(found)}. Leave the option out for KL grades."
        )
    for record in collection.records:
        record.grade = classes[record.grade][0]


def _settle_repeats(collection: Collection) -> None:
    """Refuses two grades for one knee or one file, and drops rows that only repeat another.

    A film of both knees may be listed once for each side.
    """
    sides: defaultdict[Path, set[str]] = defaultdict(set)
    for record in collection.records:
        sides[record.path].add(record.side)
    same: defaultdict[object, list[Record]] = defaultdict(list)
    for record in collection.records:
        record.paired = sides[record.path] == {*SIDES}
        same[record.path, record.paired and record.side].append(record)
        if record.patient and record.side:
            same[record.patient, record.side, record.visit].append(record)
    clashes = {
        "; ".join(f"{record}: KL{record.grade} {record.side}".strip() for record in group): None
        for group in same.values()
        if len({(record.grade, record.side) for record in group}) > 1
    }
    if clashes:
        raise UserError(
            f"One knee at one visit, or one file, has two labels:{listing([*clashes], 100)}\n"
            "Keep one of each. If they are different visits, add a visit column; if a film shows "
            "both knees, add a side column."
        )
    require_places(record for record in collection.records if record.paired)
    kept: dict[tuple[object, ...], Record] = {}
    for record in collection.records:
        key = record.path, record.side, record.split, record.patient
        if kept.setdefault(key, record) is not record:
            collection.left_out["repeated row"].append(str(record))
    collection.records = sorted(kept.values(), key=lambda record: (str(record.path), record.side))


def read_source(source: str | Path, options: SourceOptions | None = None) -> Collection:
    """Lists a source's labelled images in path order, without reading their pixels."""
    options = options or SourceOptions()
    path = Path(source).expanduser().resolve()
    if not str(source).strip() or not path.exists():
        raise UserError(f"The data '{source}' does not exist. Name a folder or a label table.")
    root = path if path.is_dir() else path.parent
    scale = load_task("5class" if options.labels in (None, "kl") else str(options.labels))
    collection = Collection(path, scale)
    collection.synthetic = any((folder / MARKER).exists() for folder in (root, root.parent))
    excluded = Exclusions(options.exclude, root)
    if path.is_dir():
        read_folders(collection, excluded)
    else:
        read_rows(collection, options, excluded)
    excluded.require_all_used()
    identify(collection, options.patient_pattern, options.right_knee_on)
    if gaps := [
        record for record in collection.records if record.blank_patient and not record.patient
    ]:
        raise UserError(
            "The patient is empty in these rows, which may mean the one above, as merged cells do:"
            f"{listing(gaps)}\nFill in the id, or write NA where it is unknown."
        )
    if not collection.records:
        raise UserError(f"No graded image is left to use.\n{collection.describe()}")
    _apply_scale(collection, options.labels)
    _settle_repeats(collection)
    return collection
