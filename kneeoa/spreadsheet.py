"""CSV output in which text stays text when a spreadsheet opens it."""

import codecs
import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from kneeoa.storage import replacing

Row = Mapping[str, object]
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r\n])")


def _protected(value: object) -> object:
    if isinstance(value, Path):
        value = str(value)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _restored(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _row_writer(file: BinaryIO, synthetic: bool) -> Callable[[Row], None]:
    """Text that would run as a formula gets a leading `'`."""
    writer = csv.writer(codecs.getwriter("utf-8")(file, "surrogateescape"))
    mark = {"synthetic": True} if synthetic else {}

    def write(row: Row) -> None:
        marked = {**row, **mark}
        if not file.tell():
            writer.writerow(map(_protected, marked))
        writer.writerow(map(_protected, marked.values()))

    return write


def write_csv(path: Path, rows: Iterable[Row], synthetic: bool = False) -> None:
    """Writes rows that share their keys: all of them, or none."""
    with replacing(path) as file:
        write = _row_writer(file, synthetic)
        for row in rows:
            write(row)


@contextmanager
def growing_csv(path: Path, synthetic: bool = False) -> Iterator[Callable[[Row], None]]:
    """Yields a function that writes one row to disk, into a file that only its owner can read."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        path.chmod(0o600)
        buffer = _row_writer(file, synthetic)

        def write(row: Row) -> None:
            buffer(row)
            file.flush()

        yield write


def read_csv(path: Path) -> list[dict[str, str]]:
    """Reads back what `write_csv` wrote."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        rows = csv.DictReader(file, restval="")
        return [{key: _restored(cell) for key, cell in row.items()} for row in rows]
