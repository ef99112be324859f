"""Grades, splits, sides and views as people write them."""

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
_SIDE = re.compile(r"(?:\d\s*[:=]\s*)?(l|lt|left|r|rt|right|b|both|bilateral)(?:[ _]knees?)?")
_FRONTAL = {"ap", "pa", "frontal", "anteroposterior", "posteroanterior", "rosenberg"}
_LATERAL = {"lat", "lateral", "llat", "rlat", "mediolateral", "lateromedial", "seitlich", "profil"}
_LATERAL_CODES = {"ll", "rl", "ml", "lm"}
_AXIAL = {"skyline", "sunrise", "axial", "tangential", "merchant", "oblique"}
_ELSEWHERE = {"hip", "pelvis", "ankle", "foot", "hand", "wrist", "elbow", "shoulder", "chest"}
_ELSEWHERE |= {"spine", "cspine", "tspine", "lspine", "skull", "abdomen"}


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


def parse_side(text: str) -> str | None:
    """`L`, `R`, or `B` for both. Bare numbers have no fixed meaning, so they give None."""
    found = _SIDE.fullmatch(text.strip().lower())
    return found[1][0].upper() if found else None


def parse_view(text: str, codes: bool = True) -> str | None:
    """Why a view cannot be graded; empty for a frontal one, and None if the text does not say.

    `codes` admits DICOM's two-letter view positions, which mean other things in free text.
    """
    words = set(re.findall(r"[a-z]+", text.lower()))
    if words & _AXIAL or (words & _ELSEWHERE and not words & {"knee", "knees"}):
        return "other view or body part"
    if words & _FRONTAL:  # Also `KNEE AP/LAT`, which names a study and not this film.
        return ""
    return "lateral view" if words & (_LATERAL | _LATERAL_CODES if codes else _LATERAL) else None


def id_key(text: str) -> str:
    """An id without what spreadsheets and typists change: letter case and leading zeros."""
    return text.casefold().lstrip("0") or text
