"""The one way in for labelled data: folders and label tables to checked records."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kneeoa.data.entries import Source, entries
from kneeoa.data.exclusions import Exclusions, require_all_used
from kneeoa.data.filters import (
    FILTERED,
    Filter,
    apply_where,
    choose_test,
    require_columns,
    require_sound,
)
from kneeoa.data.folders import read_folders
from kneeoa.data.framing import is_knee_kl224
from kneeoa.data.matching import require_places
from kneeoa.data.merging import merge
from kneeoa.data.options import SourceOptions
from kneeoa.data.patients import identify, is_named_by_id
from kneeoa.data.phantoms import MARKER
from kneeoa.data.records import SAW_MODEL, Collection, Record
from kneeoa.data.tables import read_rows
from kneeoa.errors import UserError, listing
from kneeoa.imaging.tags import PLACES, SIDES
from kneeoa.tasks import load_task


def _apply_scale(collection: Collection, labels: str | None) -> None:
    found = {record.grade for record in collection.records}
    if labels is None and found | collection.filtered_labels <= {0, 1}:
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
        record.grade, record.scale = classes[record.grade][0], collection.scale


def _settle_repeats(collection: Collection) -> None:
    """Refuses two grades for one knee or one file, and drops rows that only repeat another.

    A film of both knees may be listed once for each side, or for each place. In a table from
    `kneeoa review`, two films of one knee are two readings, and may differ.
    """
    halves: defaultdict[Path, set[str]] = defaultdict(set)
    for record in collection.records:
        halves[record.path].add(record.side or record.place)
    same: defaultdict[object, list[Record]] = defaultdict(list)
    for record in collection.records:
        record.paired = halves[record.path] in ({*SIDES}, {*PLACES[2]})
        same[record.path, record.paired and (record.side or record.place)].append(record)
        if record.patient and record.side and SAW_MODEL not in record.columns:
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
        key = record.path, record.side, record.place, record.split, record.patient
        if kept.setdefault(key, record) is not record:
            collection.left_out["repeated row"].append(str(record))
    collection.records = sorted(kept.values(), key=lambda record: (str(record.path), record.side))


def _settle_patients(collection: Collection) -> None:
    records = collection.records
    if gaps := [record for record in records if record.blank_patient and not record.patient]:
        raise UserError(
            "The patient is empty in these rows, which may mean the one above, as merged cells do:"
            f"{listing(gaps)}\nFill in the id, or write NA where it is unknown."
        )
    # The layout of a name proves nothing, unless the data is known to be named that way.
    is_kaggle = all(map(is_named_by_id, records)) and is_knee_kl224(collection)
    if is_kaggle or collection.oai or collection.synthetic:
        for record in filter(is_named_by_id, records):
            record.guessed = False
    renumbered = any(len(record.patient) != 7 for record in records if record.patient)
    collection.oai = is_kaggle or (collection.oai and not renumbered)
    if any(record.guessed for record in records):
        collection.reading.append(
            "patient ids are guessed: confirm them with data.patient_column or data.patient_pattern"
        )


def _read(path: Path, options: SourceOptions, excluded: Exclusions, where: Filter) -> Collection:
    scale = load_task("5class" if options.labels in (None, "kl") else str(options.labels))
    collection, root = Collection(path, scale), excluded.root
    collection.synthetic = any((folder / MARKER).exists() for folder in (root, root.parent))
    if path.is_dir():
        read_folders(collection, excluded)
    else:
        read_rows(collection, options, excluded, where)
    identify(collection, options)
    apply_where(collection, where)
    return collection


def _check(collection: Collection, options: SourceOptions) -> None:
    if not collection.records and FILTERED not in collection.left_out:
        raise UserError(f"No graded image is left to use.\n{collection.describe()}")
    if collection.records:
        _settle_patients(collection)
        _apply_scale(collection, options.labels)
        _settle_repeats(collection)


@contextmanager
def _naming(number: int, count: int) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if count == 1:
            raise
        raise UserError(f"Source {number}: {error}") from error


def read_source(source: Source, options: SourceOptions | None = None) -> Collection:
    """Lists labelled images by source and then by path, without reading their pixels.

    `source` is a path, a mapping of `source` and that source's own options, or a list of either.
    """
    listed, parts, exclusions, wheres = entries(source, options or SourceOptions()), [], [], []
    for number, (path, own) in enumerate(listed, 1):
        exclusions.append(Exclusions(own.exclude, path if path.is_dir() else path.parent))
        wheres.append(Filter("where", own, number))
        with _naming(number, len(listed)):
            parts.append(_read(path, own, exclusions[-1], wheres[-1]))
    # These come first, as a mistyped entry is the cause of much that `_check` would find.
    require_all_used(exclusions)
    require_sound(wheres)
    require_columns(wheres)
    for number, (part, (_, own)) in enumerate(zip(parts, listed, strict=True), 1):
        with _naming(number, len(listed)):
            _check(part, own)
    collection = merge(parts)
    if not collection.records:
        raise UserError(f"No graded image meets data.where.\n{collection.describe()}")
    choose_test(collection, zip(parts, (own for _, own in listed), strict=True))
    return collection
