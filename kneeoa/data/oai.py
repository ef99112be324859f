"""The ways of the Osteoarthritis Initiative's own tables, from its archive or from the NDA."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal

from kneeoa.data.labels import cell_of, id_key, is_missing, parse_grade, parse_number, plain, whole
from kneeoa.data.records import Collection, Record

GRADE = r"(v\d\d)?xrkl"
SIDES = {"1": "R", "2": "L"}
# Release, patient, date and barcode: 0.C.2/9000099/20050531/00839603
_FOLDER = re.compile(r"\b\d+\.[A-Z]\.\d[/\\]\d{7}[/\\]\d{8}[/\\]\d{8}\b")
_MAIN_PROJECT = 15


def is_oai(header: Iterable[str], paths: Iterable[str] = ()) -> bool:
    """Goes by the name of a column of grades, or by the films' folders."""
    named = any(re.fullmatch(GRADE, plain(name)) for name in header)
    return named or any(map(_FOLDER.search, paths))


def barcode_of(grade_column: str) -> str:
    """A pattern for the column of the graded films' barcodes, which are their accession numbers.

    Another visit's would give the grade to another year's film.
    """
    found = re.fullmatch(GRADE, plain(grade_column))
    visit = (found and found[1]) or r"v\d\d"
    return f"({visit})?(barcdbu|xrbarcd|barcode)"


def describes_columns(row: Mapping[str, str], grade: str) -> bool:
    """Whether this is the row of descriptions that the NDA puts below the header."""
    numbered = (cell_of(row, name) or "" for name in ("src_subject_id", "subjectkey", "readprj"))
    is_label = is_missing(row[grade]) or parse_grade(row[grade]) is not None
    has_number = any(parse_number(text) is not None for text in row.values())
    return any(re.fullmatch(r"\D+", text) for text in numbered) and not (is_label or has_number)


def _project(record: Record) -> Decimal | None:
    return parse_number(cell_of(record.cells, "readprj") or "")


def settle_projects(collection: Collection) -> None:
    """Where reading projects disagree on a knee, project 15 counts, and without it none does."""
    records = collection.records
    if not records or cell_of(records[0].cells, "readprj") is None:
        return
    knees: defaultdict[object, list[Record]] = defaultdict(list)
    for r in records:
        film = r.path, id_key(whole(r.cells.get("accession", "")))
        knees[r.patient, r.side, r.visit, None if r.patient and r.visit else film].append(r)
    dropped, disputed = set(), 0
    for readings in knees.values():
        projects = {*map(_project, readings)}
        if len(projects) > 1 and len({record.grade for record in readings}) > 1:
            why = "overruled by reading project 15"
            if _MAIN_PROJECT not in projects:
                why = "reading projects disagree, and none is project 15"
            others = [record.row for record in readings if _project(record) != _MAIN_PROJECT]
            collection.left_out[why] += [f"row {row}" for row in others]
            dropped.update(others)
            disputed += 1
    collection.records = [record for record in records if record.row not in dropped]
    collection.reading.append(
        f"where reading projects disagree, project 15 counts (knees: {disputed})"
    )
