"""labels.csv: a row a knee, and a pair of columns for each reader."""

import os
import re
import threading
import unicodedata
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from kneeoa.data.cache_files import digest
from kneeoa.data.cells import read_sheets
from kneeoa.data.labels import is_missing, parse_grade, plain
from kneeoa.data.records import OTHER_READER, PLACE, SAW_MODEL
from kneeoa.data.tables import named_path, saw_model_column
from kneeoa.errors import UserError, listing
from kneeoa.inference.finder import Grade
from kneeoa.spreadsheet import restored, write_csv

# A film, and the place of one of its knees.
Key = tuple[Path, str]
CANNOT_GRADE, _FIRST = "ungraded", "KL"
ANSWERS = ("", "0", "1", "2", "3", "4", CANNOT_GRADE)
_COLUMNS = ("path", PLACE, "side", _FIRST, SAW_MODEL, "reader")


class Answer(NamedTuple):
    """`grade` is one of `ANSWERS`."""

    grade: str = ""
    saw_model: bool = False


class Outdated(UserError):
    """The answer has changed since the page showed it."""


def key_of(knee: Grade) -> Key:
    return knee.path, knee.place


def can_be_listed(film: Path) -> bool:
    """Whether a table can name this file so that it is found again."""
    text = str(film).encode(errors="replace").decode().strip()
    return named_path(unicodedata.normalize("NFC", text), film.parent).exists()


def _own_name(column: str) -> str:
    """A column's name as review spells it."""
    for start in (OTHER_READER, f"{SAW_MODEL}_"):
        if column.casefold().startswith(start.casefold()):
            return start + column[len(start) :]
    return next((name for name in _COLUMNS if plain(name) == plain(column)), column)


def _unaccented(name: str) -> str:
    return plain(unicodedata.normalize("NFKD", name))


class Answers:
    """One reader's view of the table. Threads, and other readers' servers, may share the file.

    Every change rewrites the whole file, which is on disk when the call returns.
    """

    def __init__(self, path: Path, reader: str = ""):
        if path.suffix.lower() != ".csv":
            raise UserError(f"The labels are written as CSV. Use --labels {path.stem}.csv.")
        if not re.fullmatch(r"[^\W_][\w-]{0,39}|", reader):
            raise UserError("Give --reader a short name of letters and digits, such as AB.")
        self.path, self.reader = path.expanduser().resolve(), unicodedata.normalize("NFC", reader)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = threading.RLock()
        self._file_lock = FileLock(self.path.with_name(f".{self.path.name}.lock"), timeout=10)
        self._stamp: object = "unread"
        self._rows: dict[Key, dict[str, str]] = {}
        self._blinded: dict[Key, str] = {}
        self._own: dict[Key, dict[str, str]] = {}
        with self._file_lock:
            self._refresh()

    def _now(self) -> object:
        stat = self.path.stat() if self.path.exists() else None
        return stat and (stat.st_ino, stat.st_size, stat.st_mtime_ns)

    def _read(self) -> dict[Key, dict[str, str]]:
        if not (self.path.exists() and self.path.stat().st_size):
            return {}
        given, *lines = next(iter(read_sheets(self.path).values()))
        header = [*map(_own_name, given)]
        if not {*_COLUMNS} <= {*header} or len({*header}) < len(header):
            raise UserError(
                f"{self.path} is not a table of kneeoa review, with the columns "
                f"{', '.join(_COLUMNS)} once each. It is left as it is: name another --labels."
            )
        rows: dict[Key, dict[str, str]] = {}
        for number, line in enumerate(lines, 2):
            row = dict(zip(header, [*map(restored, line), *[""] * len(header)], strict=False))
            key = named_path(row["path"], self.path.parent), row[PLACE]
            if any(line) and (rows.setdefault(key, row) is not row or any(line[len(header) :])):
                raise UserError(
                    f"Row {number} of {self.path} repeats a knee, or is too long. Mend it."
                )
            for name, text in row.items():
                is_grade = name == _FIRST or name.startswith(OTHER_READER)
                if is_grade and parse_grade(text) is None and not is_missing(text):
                    raise UserError(
                        f"Row {number} of {self.path} has {text!r} under {name}. Make it a KL "
                        f"grade from 0 to 4, or {CANNOT_GRADE}."
                    )
        return rows

    def _refresh(self) -> None:
        """Takes in what another reader or a spreadsheet has saved."""
        if (stamp := self._now()) == self._stamp:
            return
        found = self._read()
        # A spreadsheet that was open meanwhile saves the table without the newest rows.
        rows = found | {key: row for key, row in self._own.items() if key not in found}
        owner = next((row["reader"] for row in rows.values() if row[_FIRST]), self.reader)
        if owner and not self.reader:
            raise UserError(f"{self.path} was begun by {owner}. Say who you are with --reader.")
        others = [name for name in next(iter(rows.values()), ()) if name.startswith(OTHER_READER)]
        named = {name.casefold(): name for name in others}
        beside = OTHER_READER + self.reader
        first = owner.casefold() == self.reader.casefold() and beside.casefold() not in named
        self.column = _FIRST if first else named.get(beside.casefold(), beside)
        if not first and self.column not in others:
            self._require_new([owner, *(name.removeprefix(OTHER_READER) for name in others)])
        if len(rows) > len(found):
            self._write(rows)
        else:
            self._rows, self._stamp = rows, stamp

    def _require_new(self, readers: list[str]) -> None:
        for name in readers:
            if _unaccented(name) == _unaccented(self.reader):
                raise UserError(
                    f"{name} has read in {self.path}. Go on with --reader {name}, or give a "
                    "second reader a name that is clearly another."
                )

    def require_in_place(self, films: Iterable[Path]) -> None:
        """Refuses a table that has lost its films, whose knees would get second rows."""
        listed = {film for film, _ in self._rows}
        names = {film.name for film in films if film not in listed}
        if lost := sorted(film for film in listed if film.name in names and not film.exists()):
            raise UserError(
                f"{self.path} has answers for films that are missing, while films of the same "
                f"names are on offer:{listing(lost, 5)}\nIts paths start from its own folder. Put "
                "the table and the films back as they were, or mend or delete these rows."
            )

    @property
    def beside(self) -> bool:
        """Whether this is a further reader, whose grades stand beside the first one's."""
        return self.column != _FIRST

    def _answer(self, row: dict[str, str]) -> Answer:
        grade = parse_grade(text := row.get(self.column, ""))
        saw_model = row.get(saw_model_column(self.column), "").lower() == "yes"
        return Answer((text and CANNOT_GRADE) if grade is None else str(grade), saw_model)

    def given(self) -> dict[Key, Answer]:
        with self._lock:
            if self._now() != self._stamp:
                with self._file_lock:
                    self._refresh()
            found = ((key, self._answer(row)) for key, row in self._rows.items())
            return {key: answer for key, answer in found if answer.grade}

    def path_cell(self, film: Path) -> str:
        """Relative where it can be, so that the table moves with its films."""
        if not film.is_relative_to(self.path.parent):
            return str(film)
        # A spreadsheet would take a name that begins with = or - for a formula.
        name = film.relative_to(self.path.parent).as_posix()
        return name if name[0].isalnum() else f"./{name}"

    def _write(self, rows: dict[Key, dict[str, str]]) -> None:
        blank = dict.fromkeys(chain.from_iterable(rows.values()), "")
        whole = {key: blank | row for key, row in rows.items()}
        write_csv(self.path, whole.values())
        self._rows, self._stamp = whole, self._now()

    def give(self, knee: Grade, grade: str, was: str, shown: bool) -> None:
        """`was` is the answer that this one replaces. An empty `grade` takes it back."""
        with self._lock, self._file_lock:
            self._refresh()
            new = {"path": self.path_cell(knee.path), PLACE: knee.place, "side": knee.side}
            row = dict(self._rows.get(key := key_of(knee), dict.fromkeys(_COLUMNS, "") | new))
            if (before := self._answer(row)).grade != was:
                raise Outdated("This knee was answered meanwhile, in another tab. That stands.")
            if before.grade and not before.saw_model:
                self._blinded[key] = before.grade
            # An undo that brings back a blinded answer brings back its blindness.
            saw = "yes" if shown and self._blinded.get(key) != grade else "no"
            row |= {self.column: grade, saw_model_column(self.column): grade and saw}
            row |= {} if self.beside else {"reader": self.reader}
            self._write(self._rows | {key: row})
            self._own[key] = row


class Shown:
    """The knees whose model grade has reached a reader's page, kept in a hidden file."""

    def __init__(self, labels: Path, reader: str):
        self._path, self._reader = labels.with_name(f".{labels.name}.shown"), reader.casefold()
        self._marks = {*self._path.read_text("ascii").split()} if self._path.exists() else set()

    def _mark(self, knee: Grade) -> str:
        return digest(self._reader, os.path.relpath(knee.path, self._path.parent), knee.place)

    def __contains__(self, knee: Grade) -> bool:
        return self._mark(knee) in self._marks

    def add(self, knees: Iterable[Grade]) -> None:
        if new := {*map(self._mark, knees)} - self._marks:
            self._path.touch(0o600)
            with self._path.open("a", encoding="ascii") as file:
                file.write("".join(f"\n{mark}\n" for mark in new))
            self._marks |= new
