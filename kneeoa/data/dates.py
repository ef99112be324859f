"""Dates as tables write them, read as DICOM does: 20240131."""

import re
from datetime import datetime

from kneeoa.errors import UserError

_ORDERS = ["%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%d %b %Y", "%d %b %y"]
_ORDERS += ["%d %B %Y", "%b %d %Y", "%B %d %Y", "%d%b%Y"]


def _as_dicom_date(text: str, form: str) -> str | None:
    def fields(written: str) -> str:
        return re.sub(r"[\s,./-]+", " ", written).strip()

    day = re.sub(r"[Tt ]\d{1,2}:\d\d.*", "", text)
    if form == _ORDERS[0]:
        day = re.sub(r"^(\d{4})(\d\d)(\d\d)(\.0)?$", r"\1 \2 \3", day)
    try:
        return datetime.strptime(fields(day), fields(form)).strftime("%Y%m%d")
    except ValueError:
        return None


def read_dates(cells: dict[int, str], form: str | None) -> dict[int, str]:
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


def date_readings(text: str, form: str | None = None) -> set[str]:
    """Every date that one cell may mean."""
    forms = [form, _ORDERS[0]] if form else _ORDERS
    return {date for order in forms if (date := _as_dicom_date(text, order))}
