"""A CSV, TSV or xlsx file as rows of text."""

import csv
import datetime
import io
import unicodedata
import zipfile
from pathlib import Path

from kneeoa.errors import UserError

MAX_BYTES = 200_000_000
Rows = list[list[str]]


def _text(value: object) -> str:
    if isinstance(value, datetime.date):
        return value.strftime("%Y-%m-%d")
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = "" if value is None else str(value).strip().strip("\u200b\ufeff")
    return unicodedata.normalize("NFC", text)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(f"{path} is past a label table's limit of {MAX_BYTES // 10**6} MB.")


def _read_workbook(path: Path) -> dict[str, Rows]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
    with path.open("rb") as file:
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # Some programs record too small an extent.
        return {sheet.title: [list(map(_text, row)) for row in sheet.values] for sheet in sheets}


def read_text(path: Path) -> str:
    import chardet

    content = path.read_bytes()
    # All of it is looked at, as a long table's first accent may come late.
    found = chardet.detect(
        content, max_bytes=len(content) + 1, prefer_superset=True, no_match_encoding=None
    )
    if not found["encoding"] or "\0" in (text := content.decode(found["encoding"])):
        raise UserError(f"{path} is not text, or holds NUL bytes. Save it as UTF-8 CSV or as xlsx.")
    return unicodedata.normalize("NFC", text)


def _read_delimited(path: Path) -> Rows:
    import clevercsv

    text = read_text(path)
    dialect = clevercsv.Detector().detect(text[:20_000], delimiters=list(",;\t|"))
    if dialect is None or not (separator := dialect.delimiter):
        raise ValueError("it has no columns separated by comma, semicolon, tab or pipe")
    rows = list(
        csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    )
    for number, row in enumerate(rows, 1):
        lines = (cell for cell in row if "\n" in cell or "\r" in cell)
        if any(cell.count(separator) >= max(1, len(row) - 1) for cell in lines):
            raise UserError(
                f'Row {number} of {path} has a stray " that swallows the next rows. Remove it.'
            )
    return [list(map(_text, row)) for row in rows]


def read_sheets(path: Path) -> dict[str, Rows]:
    """Each sheet's rows by its name. A text file is one sheet with an empty name."""
    _check_size(path, path.stat().st_size)
    try:
        return _read_workbook(path) if zipfile.is_zipfile(path) else {"": _read_delimited(path)}
    except (ValueError, KeyError, OSError, SyntaxError, csv.Error, zipfile.BadZipFile) as error:
        raise UserError(
            f"{path} cannot be read as a label table: {error}. Name a CSV, TSV or xlsx file, or "
            "a folder of images (unpack an archive first)."
        ) from error
