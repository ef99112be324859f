"""Matching the rows of a table without paths to the films of a DICOM folder."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from kneeoa.data.columns import Table
from kneeoa.data.labels import id_key
from kneeoa.data.options import SourceOptions
from kneeoa.data.records import Collection, Record
from kneeoa.errors import UserError, listing
from kneeoa.imaging.files import has_picture_suffix, is_image, walk
from kneeoa.imaging.tags import Tags, tags_of

_ORDERS = ["%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%d %b %Y", "%d %b %y"]
_ORDERS += ["%d %B %Y", "%b %d %Y", "%B %d %Y", "%d%b%Y"]


def _as_dicom_date(text: str, form: str) -> str | None:
    def fields(written: str) -> str:
        return re.sub(r"[\s,./-]+", " ", written).strip()

    day = re.sub(r"[T ]\d{1,2}:\d\d.*", "", text)
    if form == _ORDERS[0]:
        day = re.sub(r"^(\d{4})(\d\d)(\d\d)(\.0)?$", r"\1 \2 \3", day)
    try:
        return datetime.strptime(fields(day), fields(form)).strftime("%Y%m%d")
    except ValueError:
        return None


def _dates(cells: dict[int, str], form: str | None) -> dict[int, str]:
    """Reads a column of dates, if the whole column can be read in just one way."""
    readings = [
        {row: _as_dicom_date(text, order) for row, text in cells.items() if text}
        for order in ([form] if form else _ORDERS)
    ]
    best, *others = sorted(readings, key=lambda dates: list(dates.values()).count(None))
    rivals = [other for other in others if None not in other.values()]
    for row, date in best.items():
        if date is None or any(rival[row] != date for rival in rivals):
            raise UserError(
                f"Row {row}: the date {cells[row]!r} is "
                f"{'ambiguous' if date else 'not readable like the others'}. Write dates as "
                "2024-01-31, or give their form, such as data.date_format=%d/%m/%Y."
            )
    return {row: best.get(row) or "" for row in cells}


def join_films(
    rows: list[Record],
    table: Table,
    folder: Path,
    options: SourceOptions,
    into: Collection,
    excluded: Callable[[Path], bool],
) -> list[Record]:
    """Joins by accession number, or else by patient and date, and then by side."""
    by_accession = "accession" in table.roles
    if by_accession:
        cells = table.column("accession")
        keys = [(re.sub(r"\.0$", "", cells[row.row or 0]), "") for row in rows]
    elif {"patient", "date"} <= table.roles.keys():
        cells = table.column("date")
        dates = _dates({row.row or 0: cells[row.row or 0] for row in rows}, options.date_format)
        keys = [(row.patient, dates[row.row or 0]) for row in rows]
    else:
        raise UserError(
            f"{into.source} has no column of image paths, nor an accession number or a patient "
            "and a date to find DICOM files by. Name one with data.path_column=NAME, "
            "data.accession_column=NAME, or data.patient_column=NAME and data.date_column=NAME."
        )
    how = "accession number" if by_accession else "patient and date"
    into.reading.append(f"joined to the DICOM files in {folder} by {how}")

    films: defaultdict[tuple[str, str], list[tuple[Path, Tags, str]]] = defaultdict(list)
    broken = []
    for path in walk(folder):
        if has_picture_suffix(path) or not is_image(path):
            continue
        if excluded(path):
            into.left_out["excluded"].append(str(path))
        elif (tags := tags_of(path, options.ignore_tags)) is None:
            broken.append(path)
        elif tags.unusable:
            into.left_out[tags.unusable].append(str(path))
        else:
            name, date = (tags.accession, "") if by_accession else (tags.patient, tags.date)
            films[id_key(name), date].append((path, tags, name))
    faults = [f"{path}: not a readable DICOM file" for path in broken]

    records = []
    for row, (name, date) in zip(rows, keys, strict=True):
        found = films.get((id_key(name), date), []) if name and (date or by_accession) else []
        found = [film for film in found if film[2] == name] or found
        if row.side:
            sided = [film for film in found if film[1].side == row.side]
            found = sided or [film for film in found if film[1].side in ("", "B")]
        knees = {(tags.patient, tags.side or path) for path, tags, _ in found}
        if len(knees) > 1:
            names = ", ".join(str(path) for path, *_ in found)
            faults.append(f"row {row.row}: fits films that may show different knees: {names}")
        elif not found:
            into.left_out["row without a film"].append(f"row {row.row}")
        for path, tags, _ in found:
            patient = row.patient if by_accession else tags.patient
            records.append(replace(row, path=path, patient=patient, visit=date or row.visit))
    if faults:
        raise UserError(
            f"The table cannot be joined to {folder}:{listing(faults, None)}\n"
            "Tell films apart with a side column, or leave files out with data.exclude=NAME."
        )
    if not records:
        raise UserError(
            f"No row matches a DICOM file in {folder} by {how}. "
            "Name the films' folder with data.images=FOLDER."
        )
    used = {record.path for record in records}
    for path in (path for found in films.values() for path, *_ in found if path not in used):
        into.left_out["film without a graded row"].append(str(path))
    return records
