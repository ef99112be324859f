"""Grades, splits and ids as people write them."""

import re

from kneeoa.data.records import AUTO_TEST

_WORDS = {"normal": 0, "healthy": 0, "doubtful": 1, "minimal": 2, "mild": 2}
_WORDS |= {"moderate": 3, "severe": 4}
_ROMAN = {"i": 1, "ii": 2, "iii": 3, "iv": 4}
_GRADE = re.compile(
    r"(?:(?:k[-/&]?l|grade|g)[\s_\-:.]*)*"
    r"(?:0?(?P<digit>[0-4])(?:[.,]0+|: ?(?P=digit))?|(?P<roman>iv|i{1,3})\b)?"
    r"(?:[\s_\-:.=(]*(?P<word>[a-z]+)\)?)?"
)
_MISSING = re.compile(r"|\.[a-z]?(:.*)?|-+|\?|#?n/?a|nan|null|<na>|missing|ungraded")
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= {"val": "val", "valid": "val", "validation": "val", AUTO_TEST: AUTO_TEST}


def is_missing(text: str) -> bool:
    """Whether a cell says that there is no value: empty, `NA`, or OAI's `.: Missing Form`."""
    return _MISSING.fullmatch(text.strip().lower()) is not None


def parse_grade(text: str) -> int | None:
    """Reads `2`, `2.0`, `2,0`, `KL2`, `grade_2`, `II`, `2Mild`, `2: Minimal` or `Minimal`."""
    found = _GRADE.fullmatch(text.strip().lower())
    if not found:
        return None
    number = int(found["digit"]) if found["digit"] else _ROMAN.get(found["roman"])
    if not found["word"]:
        return number
    named = 0 if (found["word"], number) == ("none", 0) else _WORDS.get(found["word"])
    return named if number in (None, named) else None


def parse_split(text: str) -> str | None:
    return _SPLITS.get(text.strip().lower())


def id_key(text: str) -> str:
    """An id without what spreadsheets and typists change: letter case and leading zeros."""
    return text.casefold().lstrip("0") or text


def in_source(patient: str, number: int) -> str:
    """An id that no patient of a run's other sources has. The first source's stay as they are."""
    return f"{patient} [source {number}]" if patient and number > 1 else patient


def own_id(patient: str) -> str:
    """Undoes `in_source`."""
    return re.sub(r" \[source \d+\]$", "", patient)
