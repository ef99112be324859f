"""What a film says of itself, and which of its two knees is whose."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kneeoa.data.files import has_picture_suffix
from kneeoa.data.records import Record
from kneeoa.errors import UserError, listing

# By the number of knees in a picture: where each one is, as a viewer sees it.
PLACES = {1: ("",), 2: ("left", "right")}
SIDES = ("L", "R")
NEEDS_ORIENTATION = (
    "Say where in the picture the patient's right knee is, with data.right_knee_on=left (as films "
    "are usually shown) or =right."
)


@dataclass(frozen=True)
class Tags:
    """`accession` and `date` serve to match films and tell visits apart, and reach no output."""

    patient: str = ""
    side: str = ""
    accession: str = ""
    date: str = ""
    unusable: str = ""  # why this is not a frontal knee radiograph
    right_knee_on: str = ""  # the place of the patient's right knee in a film of both


def tags_of(path: Path) -> Tags | None:
    """None for a file without tags."""
    if has_picture_suffix(path):
        return None
    from kneeoa.data.dicom import read_tags  # pydicom is slow to import.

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


def labelled_knees(record: Record, halves: Sequence[str]) -> list[int]:
    """Which of the knees found, each given by its half of the picture, a label may be for.

    A lone knee is not taken if the film is listed for both sides, or if it lies in the other
    side's half.
    """
    if len(halves) == 2:
        return [PLACES[2].index(record.place)] if record.place else [0, 1]
    is_other = record.paired or {*halves, record.place} == {*PLACES[2]}
    return [] if is_other else [*range(len(halves))]


def require_places(records: Iterable[Record]) -> None:
    """For the records of films with two knees: refuses a side that cannot be matched to one."""
    if unplaced := [record for record in records if record.side in SIDES and not record.place]:
        raise UserError(
            "These films show or list two knees, and no tag says which is which:"
            f"{listing(unplaced, 10)}\n{NEEDS_ORIENTATION}"
        )


def require_one_knee_a_file(records: Iterable[Record]) -> None:
    """For data that is not going through the locator."""
    if paired := [record for record in records if record.paired]:
        raise UserError(
            f"These files have two labels, one for each side:{listing(paired, 10)}\nTelling the "
            "knees apart needs the locator: data.framing=locate in training, --locate in evaluate."
        )
