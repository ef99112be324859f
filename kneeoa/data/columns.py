"""Finding a label table's header, and which column plays which role."""

import re
from dataclasses import dataclass
from pathlib import Path

from kneeoa.data.cells import Rows, read_sheets
from kneeoa.data.options import SourceOptions
from kneeoa.errors import UserError, listing

OAI_GRADE = r"v\d\dxrkl"
_USUAL_NAMES = {
    "path": r"(image|img|dicom|xray)?(file)?(path|name)(?<!^name)|(image|img|dicom)?file|image|img",
    "grade": rf"(klg?|kellgren(and)?lawrence)(grade|score)?|grade|labels?|{OAI_GRADE}",
    "patient": r"(patient|subject|participant)(id|no|number)?|patid|pid|mrn",
    "side": r"(knee)?side|(image)?laterality|knee",
    "visit": r"visit(id|no|number)?|timepoint",
    "split": r"split|subset|set|partition",
    "view": r"view(position)?|projection",
    "accession": r"accession(no|number)?",
    "date": r"(study|exam|xray)?date",
}
_TITLE_ROWS = 50


def plain(name: str) -> str:
    """A column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


@dataclass(frozen=True)
class Table:
    """`roles` maps a role to its column's name, and `rows` a row number to its cells by name."""

    roles: dict[str, str]
    rows: dict[int, dict[str, str]]

    def column(self, role: str) -> dict[int, str]:
        """The cells by row number; all empty when no column has the role."""
        name = self.roles.get(role)
        return {number: row[name] if name else "" for number, row in self.rows.items()}


def _candidates(header: list[str], role: str, options: SourceOptions) -> list[str]:
    chosen = getattr(options, f"{role}_column")
    if chosen is None:
        return [name for name in header if re.fullmatch(_USUAL_NAMES[role], plain(name))]
    exact = [name for name in header if name == chosen]
    return exact or [name for name in header if name and plain(name) == plain(chosen)]


def _header_index(rows: Rows, options: SourceOptions) -> int | None:
    """The early row that names most roles, if it names the grade."""

    def score(index: int) -> tuple[bool, int]:
        roles = [role for role in _USUAL_NAMES if _candidates(rows[index], role, options)]
        return "grade" in roles, len(roles)

    best = max(range(min(len(rows), _TITLE_ROWS)), key=score, default=None)
    return best if best is not None and score(best)[0] else None


def _roles(header: list[str], options: SourceOptions) -> dict[str, str]:
    roles = {}
    for role in _USUAL_NAMES:
        chosen, found = getattr(options, f"{role}_column"), _candidates(header, role, options)
        if len(found) > 1:
            raise UserError(
                f"The columns {' and '.join(found)} could each be the {role}. "
                f"Choose one with data.{role}_column=NAME (rename it first if they share a name)."
            )
        if found:
            roles[role] = found[0]
        elif chosen not in (None, "none"):
            raise UserError(
                f"data.{role}_column={chosen} is not in the table. Use one of:{listing(header)}"
            )
    return roles


def _id_as_patient(table: Table) -> None:
    """A column called ID is the patient only if its values repeat."""
    name = next((name for name in next(iter(table.rows.values())) if plain(name) == "id"), None)
    if name is None or name in table.roles.values():
        return
    ids = [row[name] for row in table.rows.values() if row[name]]
    if ids and len(set(ids)) == len(ids):
        raise UserError(
            f"The column {name} never repeats, so it may be a row number and not a patient. "
            f"Say which with data.patient_column={name} or data.patient_column=none."
        )
    table.roles["patient"] = name


def read_table(path: Path, options: SourceOptions) -> Table:
    """Skips title rows, empty rows and repeats of the header."""
    sheets = read_sheets(path)
    if options.sheet is not None:
        if options.sheet not in sheets:
            raise UserError(f"{path} has no sheet {options.sheet}. It has:{listing([*sheets])}")
        sheets = {options.sheet: sheets[options.sheet]}
    starts = {n: i for n, rows in sheets.items() if (i := _header_index(rows, options)) is not None}
    if not starts:
        top = [" | ".join(row)[:200] for rows in sheets.values() for row in rows[:3] if any(row)]
        raise UserError(
            f"{path} has no header row with a column called "
            f"{options.grade_column or 'KL, grade, label or the like'}. "
            f"Name the column with data.grade_column=NAME. The table begins:{listing(top)}"
        )
    if len(starts) > 1:
        raise UserError(f"Several sheets hold grades: {', '.join(starts)}. Set data.sheet=NAME.")
    sheet, start = starts.popitem()
    header, rows = sheets[sheet][start], {}
    for number, row in enumerate(sheets[sheet][start + 1 :], start + 2):
        if not sheet and any(row[len(header) :]):
            raise UserError(
                f"Row {number} of {path} has more cells than the header. "
                "Put quotes round any value that holds the separator."
            )
        if any(row) and row != header:
            rows[number] = dict(zip(header, row + [""] * len(header), strict=False))
    if not rows:
        raise UserError(f"{path} has a header but no rows.")
    table = Table(_roles(header, options), rows)
    if "patient" not in table.roles and options.patient_column is None:
        _id_as_patient(table)
    return table
