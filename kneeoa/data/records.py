"""Labelled images, before any pixels are read."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from kneeoa.tasks import Task

SPLITS = ("train", "val", "test")
# The Kaggle download's fourth folder holds second crops of the test knees.
AUTO_TEST = "auto_test"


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

    def __str__(self) -> str:
        return str(self.path) if self.row is None else f"row {self.row} ({self.path})"


@dataclass
class Collection:
    """What a source holds, how it was read, and what was left out for which reason.

    `scale` is the task in whose classes the labels were given. Where it merges grades, a record's
    grade is the lowest of its class.
    """

    source: Path
    scale: Task
    records: list[Record] = field(default_factory=list)
    left_out: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    reading: list[str] = field(default_factory=list)
    synthetic: bool = False

    def left_out_counts(self) -> dict[str, int]:
        return {reason: len(items) for reason, items in sorted(self.left_out.items())}

    def describe(self) -> str:
        kind = "synthetic images" if self.synthetic else "images"
        lines = [f"Data: {len(self.records)} {kind} in {self.source}", *self.reading]
        lines += [f"left out, {why}: {n}" for why, n in self.left_out_counts().items()]
        return "\n  ".join(lines)
