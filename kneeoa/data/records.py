"""Labelled images, before any pixels are read."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from kneeoa.tasks import Task

SPLITS = ("train", "val", "test")
# The Kaggle download's fourth folder holds second crops of the test knees.
AUTO_TEST = "auto_test"
# Columns that `kneeoa review` writes.
PLACE, SAW_MODEL, OTHER_READER = "place", "saw_model", "KL_by_"


@dataclass
class Record:
    """One graded image. Unknown fields are empty."""

    path: Path
    grade: int
    split: str = ""
    patient: str = ""
    side: str = ""
    visit: str = ""
    row: int | None = None
    columns: dict[str, str] = field(default_factory=dict)
    blank_patient: bool = False  # in a table whose other rows name theirs
    place: str = ""  # where this side's knee is, if the picture turns out to show two
    paired: bool = False  # the file is listed once for each side
    turn: bool = True  # as its orientation tag says
    guessed: bool = False  # `patient` groups images, but may be a visit's or a film's number
    cells: dict[str, str] = field(default_factory=dict)  # the whole row, by column and by role
    in_test: bool | None = None  # what `test_where` says, if it is set
    scale: Task | None = None  # the classes of its own source, which a second reader's are in too
    saw_model: bool = False  # The reader had seen a model's grade.

    def __str__(self) -> str:
        return str(self.path) if self.row is None else f"row {self.row} ({self.path})"


@dataclass
class Collection:
    """What a source holds, how it was read, and what was left out for which reason.

    `scale` is the task in whose classes the labels were given. Where it merges grades, a record's
    grade is the lowest of its class. Of several sources, `source` is the first.
    """

    source: Path
    scale: Task
    records: list[Record] = field(default_factory=list)
    left_out: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    reading: list[str] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)  # a table's column for each
    filtered_labels: set[int] = field(default_factory=set)  # They too tell what the scale is.
    synthetic: bool = False
    oai: bool = False  # its patient ids are the OAI's
    sources: int = 1

    def left_out_counts(self) -> dict[str, int]:
        return {reason: len(items) for reason, items in sorted(self.left_out.items())}

    def describe(self) -> str:
        kind = "synthetic images" if self.synthetic else "images"
        place = self.source if self.sources == 1 else f"{self.sources} sources"
        lines = [f"Data: {len(self.records)} {kind} in {place}", *self.reading]
        lines += [f"left out, {why}: {n}" for why, n in self.left_out_counts().items()]
        return "\n  ".join(lines)
