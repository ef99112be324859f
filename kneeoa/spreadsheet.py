"""CSV output in which text stays text when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from kneeoa.storage import replacing

_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r\n])")


def _protected(value: object) -> object:
    if isinstance(value, Path):
        value = str(value)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _restored(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_csv(path: Path, rows: Iterable[Mapping[str, object]], synthetic: bool = False) -> None:
    """Writes rows that share their keys. Text that would run as a formula gets a leading `'`."""
    mark = {"synthetic": True} if synthetic else {}
    with replacing(path) as file:
        text = io.TextIOWrapper(file, "utf-8", "surrogateescape", newline="", write_through=True)
        writer = csv.writer(text)
        for number, row in enumerate(rows):
            marked = {**row, **mark}
            if number == 0:
                writer.writerow(map(_protected, marked))
            writer.writerow(map(_protected, marked.values()))
        text.detach()


def read_csv(path: Path) -> list[dict[str, str]]:
    """Reads back what `write_csv` wrote."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        rows = csv.DictReader(file, restval="")
        return [{key: _restored(cell) for key, cell in row.items()} for row in rows]
