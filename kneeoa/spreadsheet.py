"""CSV output in which text stays text, with its accents, when a spreadsheet opens it."""

import csv
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from kneeoa.storage import replacing

Row = Mapping[str, object]
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r\n])")


def _protected(value: object) -> object:
    if isinstance(value, Path):
        value = str(value)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def restored(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _encoder(synthetic: bool, bom: bool = True) -> Callable[[Row], bytes]:
    """Gives each row's bytes, the first with the header. Formulas get a leading `'`."""
    mark, begun = {"synthetic": True} if synthetic else {}, False

    def encode(row: Row) -> bytes:
        nonlocal begun
        marked, writer = {**row, **mark}, csv.writer(text := io.StringIO())
        if not begun:
            text.write("\N{BYTE ORDER MARK}" * bom)  # Without it, Excel garbles accents.
            writer.writerow(map(_protected, marked))
        begun = True
        writer.writerow(map(_protected, marked.values()))
        return text.getvalue().encode(errors="surrogateescape")

    return encode


def csv_lines(rows: Iterable[Row], synthetic: bool = False, bom: bool = True) -> Iterator[bytes]:
    return map(_encoder(synthetic, bom), rows)


def write_csv(path: Path, rows: Iterable[Row], synthetic: bool = False, bom: bool = True) -> None:
    """Writes rows that share their keys: all of them, or none."""
    with replacing(path) as file:
        file.writelines(csv_lines(rows, synthetic, bom))


@contextmanager
def growing_csv(path: Path, synthetic: bool = False) -> Iterator[Callable[[Row], None]]:
    """Yields a function that adds a row to a new file, which only its owner can read.

    However the block ends, the file holds whole rows only. Without any, it is removed.
    """
    encode, whole = _encoder(synthetic), 0
    path.touch(0o600, exist_ok=False)
    with path.open("wb", buffering=0) as file:

        def write(row: Row) -> None:
            nonlocal whole
            rest = encode(row)
            while rest:  # A disk that fills up takes a part, and then raises.
                rest = rest[file.write(rest) :]
            whole = file.tell()

        try:
            yield write
            os.fsync(file.fileno())
        finally:
            file.truncate(whole)
            file.close()
            if not whole:
                path.unlink()


def read_csv(path: Path) -> list[dict[str, str]]:
    """Reads back what `write_csv` wrote."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        rows = csv.DictReader(file, restval="")
        return [{key: restored(cell) for key, cell in row.items()} for row in rows]
