"""What a film says of itself, and which of its two knees is whose."""

import difflib
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from kneeoa.errors import UserError
from kneeoa.imaging.content import is_page
from kneeoa.imaging.files import is_dicom
from kneeoa.imaging.images import ImageError, read_image

# What the user can tell kneeoa not to believe.
TagKind = Literal["view", "side", "patient"]
# By the number of knees in a picture: where each one is, as a viewer sees it.
PLACES = {1: ("",), 2: ("left", "right")}
SIDES = ("L", "R")


@dataclass(frozen=True)
class Tags:
    """`accession` and `date` serve only to match films and tell visits apart."""

    patient: str = ""
    side: str = ""
    accession: str = ""
    date: str = ""
    unusable: str = ""  # why this is not a frontal knee radiograph
    document: bool = False  # a report, a dose page or the like, which nobody meant to be graded
    right_knee_on: str = ""  # the place of the patient's right knee in a film of both
    evidence: str = ""  # the keyword of the tag that makes it unusable


def tag_kinds(given: str | Iterable[str] | None) -> tuple[TagKind, ...]:
    """Checks what the user asks to ignore: names, each of which may be a list with commas."""
    lists = [given] if isinstance(given, str) else given or ()
    names = {name for item in lists for name in str(item).lower().replace(",", " ").split()}
    if unknown := sorted(names.difference(kinds := get_args(TagKind))):
        raise UserError(f"Cannot ignore tags of kind {unknown[0]}. Use any of {', '.join(kinds)}.")
    return tuple(kind for kind in kinds if kind in names)


def tag_keywords(given: Iterable[str]) -> list[str]:
    """Checks the names of tags to copy, each of which may be a list with commas."""
    if not (names := [name for item in given for name in item.replace(",", " ").split()]):
        return []
    from pydicom.datadict import dictionary_VR, keyword_dict

    known = {keyword.lower(): keyword for keyword in keyword_dict if keyword}
    for name in names:
        if name.lower() not in known:
            close = difflib.get_close_matches(name.lower(), known, 1)
            hint = f"Did you mean {known[close[0]]}?" if close else "Use one such as PatientID."
            raise UserError(f"{name} is not the keyword of a DICOM tag. {hint}")
        if any(kind in dictionary_VR(known[name.lower()]) for kind in ("SQ", "OB", "OW", "UN")):
            raise UserError(f"The DICOM tag {name} holds no text or number to copy.")
    return [*dict.fromkeys(known[name.lower()] for name in names)]


def copied_tags(path: Path, keywords: Sequence[str]) -> dict[str, str]:
    """Empty where the file lacks a tag, or is no readable DICOM file."""
    with suppress(Exception):  # pydicom raises many types on damaged files.
        if keywords and is_dicom(path):
            from kneeoa.imaging import header

            film = header.open_dicom(path)
            return {keyword: header.text(film, keyword) for keyword in keywords}
    return dict.fromkeys(keywords, "")


def _shows_page(path: Path) -> bool:
    try:
        return is_page(read_image(path))
    except ImageError:
        return False


def tags_of(path: Path, ignore: Collection[TagKind] = ()) -> Tags | None:
    """None for a picture or a damaged file; `read_image` says what is wrong with that."""
    try:
        if not is_dicom(path):
            return None
    except OSError:
        return None
    from kneeoa.imaging import header, subject  # pydicom is slow to import.

    try:
        film = header.open_dicom(path)
    except Exception:  # pydicom raises many types on damaged files.
        return None
    unusable, evidence = subject.document(film, believe_text="view" not in ignore)
    if not unusable and "Rows" not in film:
        return None
    if not unusable and subject.may_be_page(film) and _shows_page(path):
        unusable = subject.PAGE
    if not (document := bool(unusable)) and "view" not in ignore:
        unusable, evidence = subject.objection(film)
    # Rows that run towards the patient's left start at the right knee.
    right_knee_on = {"L": "left", "R": "right"}.get(header.orientation(film)[1], "")
    return Tags(
        "" if "patient" in ignore else header.text(film, "PatientID"),
        "" if "side" in ignore else subject.side(film),
        header.text(film, "AccessionNumber"),
        header.text(film, "StudyDate"),
        unusable,
        document,
        "" if "side" in ignore else right_knee_on,
        evidence,
    )


def side_at(place: str, tags: Tags) -> str:
    """The anatomical side of the knee at `place`, as far as the tags give it."""
    if not place:
        return tags.side if tags.side in SIDES else ""
    return tags.right_knee_on and SIDES[place == tags.right_knee_on]


def place_of(side: str, right_knee_on: str) -> str:
    """Where a side's knee is in a film of both, if that can be known."""
    tags = Tags(right_knee_on=right_knee_on)
    return next((place for place in PLACES[2] if side and side_at(place, tags) == side), "")
