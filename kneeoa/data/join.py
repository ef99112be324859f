"""Finding the films of rows that name no file: in a DICOM export, or in a row's own folder."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from kneeoa.data.columns import Table
from kneeoa.data.dates import read_dates
from kneeoa.data.labels import id_key, is_rounded, whole
from kneeoa.data.options import SourceOptions
from kneeoa.data.records import Collection, Record
from kneeoa.errors import UserError, listing
from kneeoa.imaging.files import has_picture_suffix, is_image, walk
from kneeoa.imaging.tags import Tags, tags_of

Film = tuple[Path, Tags]


def _usable(
    files: Iterable[Path],
    into: Collection,
    options: SourceOptions,
    excluded: Callable[[Path], bool],
) -> Iterator[tuple[Path, Tags | None]]:
    """The images among `files` that may be frontal knee films."""
    for path in filter(is_image, files):
        if excluded(path):
            into.left_out["excluded"].append(str(path))
        elif (tags := tags_of(path, options.ignore_tags)) and tags.unusable:
            into.left_out[tags.unusable].append(str(path))
        else:
            yield path, tags


def _own_films(row: Record, found: list[Film], into: Collection, faults: list[str]) -> list[Film]:
    """Those of an examination's films that show the row's knee."""
    own = found
    if row.side:
        sided = [film for film in found if film[1].side == row.side]
        own = sided or [film for film in found if film[1].side in ("", "B")]
    if len({(tags.patient, tags.side or path) for path, tags in own}) > 1:
        if len({tags.patient for _, tags in own}) > 1:
            cause = "they are tagged as different patients"
        elif all(tags.side for _, tags in own):
            cause = "give the row a side"
        else:
            cause = "not all have a side in their tags or descriptions"
        names = ", ".join(str(path) for path, _ in own[:10])
        faults.append(f"row {row.row}: fits films that may show different knees ({cause}): {names}")
    elif not own:
        why = ", whose films show the other knee" if found else ""
        into.left_out["row without a film"].append(f"row {row.row}{why}")
    return own


def _require_joined(faults: list[str]) -> None:
    if faults:
        raise UserError(
            f"The table cannot be joined to its films:{listing(faults, None)}\n"
            "Name each row's file in a path column, or leave files out with data.exclude=NAME."
        )


def open_folders(
    into: Collection, options: SourceOptions, excluded: Callable[[Path], bool]
) -> None:
    """Takes a path that names a folder for the film in it."""

    @cache
    def films_in(folder: Path) -> list[Film]:
        files = [*filter(is_image, walk(folder))]
        # Pictures beside DICOM files are their thumbnails.
        files = [path for path in files if not has_picture_suffix(path)] or files
        return [(path, tags or Tags()) for path, tags in _usable(files, into, options, excluded)]

    records, faults = [], list[str]()
    for row in into.records:
        if row.path.is_dir():
            own = _own_films(row, films_in(row.path), into, faults)
            records += [replace(row, path=path) for path, _ in own]
        else:
            records.append(row)
    _require_joined(faults)
    into.records = records


def _keys(into: Collection, table: Table, form: str | None) -> list[tuple[str, str]]:
    """Each row's accession number, or its patient and date."""
    rows = {row.row or 0: row for row in into.records}
    if "accession" in table.roles:
        cells = table.column("accession")
        if rounded := next((number for number in rows if is_rounded(cells[number])), None):
            raise UserError(
                f"Row {rounded}: a spreadsheet has rounded {table.roles['accession']} to "
                f"{cells[rounded]}. Use the original file, or save the column as text."
            )
        return [(whole(cells[number]), "") for number in rows]
    if {"patient", "date"} <= table.roles.keys():
        cells = table.column("date")
        dates = read_dates({number: cells[number] for number in rows}, form)
        return [(row.patient, dates[number]) for number, row in rows.items()]
    raise UserError(
        f"{into.source} has no column of image paths, nor an accession number or a patient "
        "and a date to find DICOM files by. Name one with data.path_column=NAME, "
        "data.accession_column=NAME, or data.patient_column=NAME and data.date_column=NAME."
    )


def join_films(
    into: Collection,
    table: Table,
    folder: Path,
    options: SourceOptions,
    excluded: Callable[[Path], bool],
) -> None:
    """Joins by accession number, or else by patient and date, and then by side."""
    keys, by_accession = _keys(into, table, options.date_format), "accession" in table.roles
    how = "accession number" if by_accession else "patient and date"
    if not by_accession and "patient" in options.ignore_tags:
        raise UserError("Joining by patient and date needs the tags that data.ignore_tags denies.")
    into.reading.append(f"joined to the DICOM files in {folder} by {how}")

    def key_of(tags: Tags) -> tuple[str, str]:
        return (tags.accession, "") if by_accession else (tags.patient, tags.date)

    films: defaultdict[tuple[str, str], list[Film]] = defaultdict(list)
    faults, files = [], (p for p in walk(folder) if not has_picture_suffix(p) and p != into.source)
    for path, tags in _usable(files, into, options, excluded):
        if tags is None:
            faults.append(f"{path}: not a readable DICOM file")
        else:
            name, date = key_of(tags)
            films[id_key(name), date].append((path, tags))

    records = []
    for row, (name, date) in zip(into.records, keys, strict=True):
        found = films.get((id_key(name), date), []) if name and (date or by_accession) else []
        found = [film for film in found if key_of(film[1]) == (name, date)] or found
        for path, tags in _own_films(row, found, into, faults):
            patient = row.patient if by_accession else tags.patient
            records.append(replace(row, path=path, patient=patient, visit=date or row.visit))
    _require_joined(faults)
    into.records, used = records, {record.path for record in records}
    for path in (path for found in films.values() for path, _ in found if path not in used):
        into.left_out["film without a graded row"].append(str(path))
    if not records:
        raise UserError(
            f"No row matches a DICOM file in {folder} by {how}, and by side. Left out:"
            f"{listing([f'{why}: {n}' for why, n in into.left_out_counts().items()])}\n"
            "Name the folder of the unpacked films with data.images=FOLDER. If their tags are "
            "wrong, set data.ignore_tags=view or =side."
        )
