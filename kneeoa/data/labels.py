"""Column names, grades, splits and ids as people write them."""

import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from functools import cache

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


@cache
def plain(name: str) -> str:
    """A column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def cell_of(cells: Mapping[str, str], name: str) -> str | None:
    """The cell in the column `name`, or else in one that is spelled like it."""
    if name in cells:
        return cells[name]
    return next((text for own, text in cells.items() if plain(own) == plain(name)), None)


def is_missing(text: str) -> bool:
    """Whether a cell says that there is no value: empty, `NA`, or OAI's `.: Missing Form`."""
    return _MISSING.fullmatch(text.strip().lower()) is not None


def whole(text: str) -> str:
    """An id or a code: empty if missing, and without the `.0` of a numeric column that has gaps."""
    return "" if is_missing(text) else re.sub(r"^(\d+)[.,]0$", r"\1", text)


def parse_number(text: str) -> Decimal | None:
    """Reads `61`, `61,5`, `6.15E+01`, and the code in the OAI's `2: Former`."""
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    found = re.fullmatch(r"([-+]?(?:\d*[.,])?\d+(?:[eE][-+]\d\d?)?)(: .*)?", text)
    return Decimal(found[1].replace(",", ".")) if found else None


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


def is_rounded(text: str) -> bool:
    """Whether a spreadsheet has turned a long id into the likes of `1.66E+10`."""
    return re.fullmatch(r"\d([.,]\d+)?E\+\d+", text, re.IGNORECASE) is not None


def id_key(text: str) -> str:
    """An id without what spreadsheets and typists change: letter case and leading zeros."""
    return text.casefold().lstrip("0") or text


def name_key(text: str) -> str:
    """A person's name without case, punctuation and order. Empty for an anonymiser's stand-in."""
    if is_missing(text) or re.fullmatch(r"anon(ymous|ymi[sz]ed)?|unknown|x*", plain(text)):
        return ""
    return " ".join(sorted(re.findall(r"[^\W_]+", text.casefold())))


def in_source(patient: str, number: int) -> str:
    """An id that no patient of a run's other sources has. The first source's stay as they are."""
    return f"{patient} [source {number}]" if patient and number > 1 else patient


def own_id(patient: str) -> str:
    """Undoes `in_source`."""
    return re.sub(r" \[source \d+\]$", "", patient)
