"""Matching labels to the knees that a film shows."""

from collections.abc import Iterable, Sequence

from kneeoa.data.records import Record
from kneeoa.errors import UserError, listing
from kneeoa.imaging.boxes import Knee
from kneeoa.imaging.tags import PLACES, SIDES

NEEDS_ORIENTATION = (
    "Say where in the picture the patient's right knee is, with data.right_knee_on=left (as films "
    "are usually shown) or =right."
)


def labelled_knees(record: Record, knees: Sequence[Knee | None]) -> list[int]:
    """Which of the knees of a `Film` a label may be for.

    A lone knee is not taken if the film is listed for both sides, or if it lies in the other
    side's half.
    """
    halves = [knee.half if knee else "" for knee in knees]
    if len(halves) == 2:
        return [PLACES[2].index(record.place)] if record.place else [0, 1]
    is_other = record.paired or {*halves, record.place} == {*PLACES[2]}
    return [] if is_other else [*range(len(halves))]


def require_places(records: Iterable[Record]) -> None:
    """For the records of films with two knees: refuses a side that cannot be matched to one."""
    if unplaced := [record for record in records if record.side in SIDES and not record.place]:
        items = [f"{r}" + ("" if r.path.exists() else ": no such file") for r in unplaced]
        raise UserError(
            "These films show or list two knees, and no tag says which is which:"
            f"{listing(items, 10)}\n{NEEDS_ORIENTATION}"
        )


def require_one_knee_a_file(records: Iterable[Record]) -> None:
    """For data that is not going through the locator."""
    if paired := [record for record in records if record.paired]:
        raise UserError(
            f"These files have two labels, one for each side:{listing(paired, 10)}\nTelling the "
            "knees apart needs the locator: data.framing=locate in training, --locate in evaluate."
        )
