"""Finding a label table's header, and which column plays which role."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from kneeoa.data import oai
from kneeoa.data.cells import Rows, read_sheets
from kneeoa.data.labels import name_key, plain
from kneeoa.data.options import SourceOptions
from kneeoa.errors import UserError, listing

_USUAL_NAMES = {
    "path": r"(image|img|dicom|xray)?(file)?(path|name)(?<!^name)|(image|img|dicom)?file|image|img",
    "grade": r"(klg?|kellgren(and)?lawrence)(grade|score)?|grade|labels?|v\d\dxrkl",
    "patient": r"(patient|subject|participant)(id|no|number)?|patid|pid|mrn",
    "side": r"(knee)?side|(image)?laterality|knee",
    "visit": r"visit(id|no|number)?|timepoint",
    "split": r"split|subset|set|partition",
    "view": r"view(position)?|projection",
    "accession": r"accession(no|number)?",
    "date": r"(study|exam|xray)?date",
}
# These count only where no column has a usual name.
_RARER_NAMES = {
    "grade": "xrkl",
    "patient": r"srcsubjectid|(patient|subject|participant)(code|nr|num)|person(id|no|number)"
    r"|medicalrecord(no|number)",
}
_FOLDER = r"(image|img|dicom|xray)?(folder|dir|directory)"
_PERSON = r"(patient|subject|participant|person)s?(full)?name|fullname|nameofpatient"
_TITLE_ROWS = 50


@dataclass
class Table:
    """`roles` maps a role to its column's name, and `rows` a row number to its cells by name."""

    roles: dict[str, str]
    rows: dict[int, dict[str, str]]
    is_oai: bool = False
    guessed: bool = False  # the patient's column is only called ID

    def column(self, role: str) -> dict[int, str]:
        """The cells by row number; all empty when no column has the role."""
        name = self.roles.get(role)
        return {number: row[name] if name else "" for number, row in self.rows.items()}


def _called(header: Iterable[str], pattern: str) -> list[str]:
    return [name for name in header if name and re.fullmatch(pattern, plain(name))]


def name_column(header: Iterable[str]) -> str | None:
    """The column of patients' names."""
    return next(iter(_called(header, _PERSON)), None)


def _candidates(header: list[str], role: str, options: SourceOptions) -> list[str]:
    chosen = getattr(options, f"{role}_column")
    if chosen is None:
        usual = _USUAL_NAMES[role]
        return _called(header, usual) or _called(header, _RARER_NAMES.get(role, usual))
    exact = [name for name in header if name == chosen]
    return exact or [name for name in header if name and plain(name) == plain(chosen)]


def _header_index(rows: Rows, options: SourceOptions) -> int | None:
    """The early row that names most roles, if it names the grade."""

    def score(index: int) -> tuple[bool, bool, int]:
        roles = [role for role in _USUAL_NAMES if _candidates(rows[index], role, options)]
        # The descriptions below an NDA download's header can look like a header too.
        return "grade" in roles, bool(_called(rows[index], oai.GRADE)), len(roles)

    best = max(range(min(len(rows), _TITLE_ROWS)), key=score, default=None)
    return best if best is not None and score(best)[0] else None


def _roles(header: list[str], options: SourceOptions) -> dict[str, str]:
    roles: dict[str, str] = {}

    def take(role: str, found: list[str]) -> None:
        if len(found) > 1:
            raise UserError(
                f"The columns {' and '.join(found)} could each be the {role}. "
                f"Choose one with data.{role}_column=NAME (rename it first if they share a name)."
            )
        if found:
            roles[role] = found[0]

    for role in _USUAL_NAMES:
        take(role, _candidates(header, role, options))
        chosen = getattr(options, f"{role}_column")
        if role not in roles and chosen not in (None, "none"):
            raise UserError(
                f"data.{role}_column={chosen} is not in the table. Use one of:{listing(header)}"
            )
    for role, pattern in (("path", _FOLDER), ("accession", oai.barcode_of(roles["grade"]))):
        leads_to_films = roles.keys() & {"path", "accession"} or {"patient", "date"} <= roles.keys()
        if not leads_to_films and getattr(options, f"{role}_column") is None:
            take(role, _called(header, pattern))
    return roles


def _id_as_patient(table: Table, header: list[str]) -> None:
    """Outside the OAI's tables, a column called ID may number rows, visits or patients."""
    name = next(iter(_called(header, "id")), None)
    if name is None or name in table.roles.values():
        return
    rows, people = [row for row in table.rows.values() if row[name]], name_column(header)
    named = {(key, row[name]) for row in rows if people and (key := name_key(row[people]))}
    if len(named) > len(dict(named)):
        raise UserError(
            f"One {people} has several values of {name}, which may then not be the patient. Say "
            f"which column is, with data.patient_column={name} or data.patient_column='{people}'."
        )
    table.guessed = not (table.is_oai or named)
    if table.guessed and rows and len({row[name] for row in rows}) == len(rows):
        raise UserError(
            f"The column {name} never repeats, so it may be a row number and not a patient. "
            f"Say which with data.patient_column={name} or data.patient_column=none."
        )
    table.roles["patient"] = name


def read_table(path: Path, options: SourceOptions) -> Table:
    """Skips title rows, empty rows, repeats of the header and NDA's row of descriptions."""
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
    roles = _roles(header, options)
    if rows and oai.describes_columns(rows[min(rows)], roles["grade"]):
        del rows[min(rows)]
    if not rows:
        raise UserError(f"{path} has a header but no rows.")
    table = Table(roles, rows)
    table.is_oai = oai.is_oai(header, table.column("path").values())
    if "patient" not in table.roles and options.patient_column is None:
        _id_as_patient(table, header)
    return table
