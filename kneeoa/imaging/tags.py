"""What a film says of itself, and which of its two knees is whose."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kneeoa.imaging.files import has_picture_suffix

# What the user can tell kneeoa not to believe.
TagKind = Literal["view", "side", "patient"]
# By the number of knees in a picture: where each one is, as a viewer sees it.
PLACES = {1: ("",), 2: ("left", "right")}
SIDES = ("L", "R")


@dataclass(frozen=True)
class Tags:
    """`accession` and `date` serve to match films and tell visits apart, and reach no output."""

    patient: str = ""
    side: str = ""
    accession: str = ""
    date: str = ""
    unusable: str = ""  # why this is not a frontal knee radiograph
    document: bool = False  # a report, a dose page or the like, which nobody meant to be graded
    right_knee_on: str = ""  # the place of the patient's right knee in a film of both


def tags_of(path: Path, ignore: Collection[TagKind] = ()) -> Tags | None:
    """None for a file without tags."""
    if has_picture_suffix(path):
        return None
    from kneeoa.imaging.dicom import read_tags  # pydicom is slow to import.

    return read_tags(path)


def side_at(place: str, tags: Tags) -> str:
    """The anatomical side of the knee at `place`, as far as the tags give it."""
    if not place:
        return tags.side if tags.side in SIDES else ""
    return tags.right_knee_on and SIDES[place == tags.right_knee_on]


def place_of(side: str, right_knee_on: str) -> str:
    """Where a side's knee is in a film of both, if that can be known."""
    tags = Tags(right_knee_on=right_knee_on)
    return next((place for place in PLACES[2] if side and side_at(place, tags) == side), "")
