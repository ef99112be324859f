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
    return "" if value is None else str(value).strip().strip("\u200b\ufeff")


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


def _read_delimited(path: Path) -> Rows:
    import charset_normalizer
    import clevercsv

    decoded = charset_normalizer.from_path(path).best()
    if decoded is None or "\0" in str(decoded):
        raise ValueError("it is not text, or holds NUL bytes")
    text = unicodedata.normalize("NFC", str(decoded))
    dialect = clevercsv.Detector().detect(text[:20_000], delimiters=list(",;\t|"))
    if dialect is None or not dialect.delimiter:
        raise ValueError("it has no columns separated by comma, semicolon, tab or pipe")
    lines = io.StringIO(text, newline="")
    rows = csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=True)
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
