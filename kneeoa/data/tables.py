"""Reading a label table's rows into records."""

import os
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path

from kneeoa.data import labels, oai
from kneeoa.data.columns import Table, read_table
from kneeoa.data.filters import FILTERED, Filter
from kneeoa.data.join import join_films, open_folders
from kneeoa.data.labels import whole
from kneeoa.data.options import SourceOptions
from kneeoa.data.records import AUTO_TEST, OTHER_READER, PLACE, SAW_MODEL, Collection, Record
from kneeoa.errors import UserError, listing
from kneeoa.imaging.tags import PLACES
from kneeoa.imaging.words import parse_side, parse_view


def _side_codes(table: Table, options: SourceOptions, into: Collection) -> dict[str, str]:
    """What the numbers in the side column mean."""
    cells = {row: whole(text) for row, text in table.column("side").items()}
    codes = sorted({text for text in cells.values() if text.isdigit()})
    right = options.right_side
    if codes and right is None and table.is_oai and {*codes} <= oai.SIDES.keys():
        into.reading.append("sides: 1 is right and 2 is left, as in the OAI")
        return oai.SIDES
    if codes and (right is None or len({*codes, right}) > 2):
        row = next(row for row, text in cells.items() if text in codes)
        raise UserError(
            f"The column {table.roles['side']} gives sides as {', '.join(codes)} (first in row "
            f"{row}). Use two codes at most, and name the right knee's with data.right_side=CODE."
        )
    return {code: "R" if code == right else "L" for code in codes}


def _id_faults(ids: dict[int, str]) -> list[str]:
    faults, spelling = [], dict[str, tuple[int, str]]()
    for row, text in ids.items():
        first_row, first = spelling.setdefault(labels.id_key(text), (row, text))
        if labels.is_rounded(text):
            faults.append(f"row {row}: a spreadsheet has rounded the id to {text}; save it as text")
        elif first != text:
            faults.append(
                f"row {row}: patient {text} may or may not be {first} of row {first_row}; "
                "write them alike, or clearly apart"
            )
    return faults


def named_path(text: str, base: Path) -> Path:
    path = base / re.sub("^~(?=/)", lambda _: str(Path.home()), text.replace("\\", "/"))
    decomposed = Path(unicodedata.normalize("NFD", str(path)))  # as macOS writes accents
    return Path(
        os.path.normpath(decomposed if decomposed != path and decomposed.exists() else path)
    )


def saw_model_column(grades: str) -> str:
    """The column that says whether the reader of `grades` had seen the model's."""
    other = grades.startswith(OTHER_READER)
    return f"{SAW_MODEL}_{grades.removeprefix(OTHER_READER)}" if other else SAW_MODEL


def _parse_rows(
    table: Table,
    base: Path,
    options: SourceOptions,
    into: Collection,
    excluded: Callable[[Path], bool],
    where: Filter,
) -> list[Record]:
    codes = _side_codes(table, options, into)
    records, faults = [], _id_faults({n: whole(t) for n, t in table.column("patient").items()})
    others = [name for name in next(iter(table.rows.values())) if name]
    others = [name for name in others if name not in table.roles.values()]
    has_splits, has_patients = (any(table.column(role).values()) for role in ("split", "patient"))
    has_places = {row.get(PLACE, "").lower() for row in table.rows.values()} <= {"", *PLACES[2]}
    saw_model = saw_model_column(table.roles["grade"])
    for number, row in table.rows.items():
        cell = {role: row[name] for role, name in table.roles.items()}
        grade = labels.parse_grade(cell["grade"])
        split = labels.parse_split(cell["split"]) if has_splits else ""
        side = whole(cell.get("side", ""))
        known_side = (codes.get(side) or parse_side(side)) if side else ""
        view = "" if labels.is_missing(cell.get("view", "")) else parse_view(cell["view"])
        path = named_path(cell["path"], base) if cell.get("path") else base
        cells = cell | row
        if known_side:  # in place of a code, which a condition could not read
            cells[table.roles["side"]] = cells["side"] = known_side
        wanted = labels.is_missing(cell["grade"]) or where.may_hold(cells)
        if cell.get("path") and excluded(path):
            into.left_out["excluded"].append(f"row {number}")
        elif not wanted:
            into.left_out[FILTERED].append(f"row {number}")
            into.filtered_labels.add(grade or 0)
        elif labels.is_missing(cell["grade"]):
            into.left_out["ungraded"].append(f"row {number}")
        elif view:
            into.left_out[view].append(f"row {number}")
        elif AUTO_TEST in (split, cell.get("path") and path.parent.parent.name):
            into.left_out[AUTO_TEST].append(f"row {number}")
        elif grade is None:
            faults.append(f"row {number}: {cell['grade']!r} is not a KL grade from 0 to 4")
        elif split is None:
            faults.append(f"row {number}: the split {cell['split']!r} is not train, val or test")
        elif view is None:
            faults.append(
                f"row {number}: the view {cell['view']!r} is not AP, PA or lateral; "
                "data.view_column=none takes every row as frontal"
            )
        elif known_side is None:
            faults.append(f"row {number}: the side {side!r} is not left or right")
        elif cell.get("path") == "":
            faults.append(f"row {number}: has a grade but no image path")
        else:
            patient = whole(cell.get("patient", ""))
            visit = whole(cell.get("visit", "")) or cell.get("date", "")
            columns = {name: row[name] for name in others}
            blank = has_patients and not cell["patient"]
            record = Record(path, grade, split, patient, known_side, visit, number, columns, blank)
            record.cells, record.guessed = cells, table.guessed
            record.place = row.get(PLACE, "").lower() if has_places else ""
            record.saw_model = row.get(saw_model, "").lower() == "yes"
            records.append(record)
    if faults:
        raise UserError(f"Mend these rows of {into.source}:{listing(faults, 100)}")
    return records


def read_rows(
    into: Collection, options: SourceOptions, excluded: Callable[[Path], bool], where: Filter
) -> None:
    """Adds a record for each graded row."""
    table = read_table(into.source, options)
    into.reading.append("columns: " + ", ".join(f"{r} = {n}" for r, n in table.roles.items()))
    base = Path(options.images).expanduser().resolve() if options.images else into.source.parent
    if not base.is_dir():
        raise UserError(f"data.images={options.images} is not a folder. Check the path.")
    into.oai, into.roles = table.is_oai, table.roles
    where.name_roles(table.roles)
    into.records = _parse_rows(table, base, options, into, excluded, where)
    oai.settle_projects(into)
    if "path" in table.roles:
        open_folders(into, options, excluded)
    elif into.records:
        join_films(into, table, base, options, excluded)
