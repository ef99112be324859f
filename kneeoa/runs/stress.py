"""How many grades move under changes that should move none."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kneeoa.imaging.handling import CHANGES, MIRROR
from kneeoa.inference.finder import Grade
from kneeoa.inference.grader import Grader
from kneeoa.terminal import progress

Predictions = dict[Path, list[int | None]]


def _by_file(grades: Iterable[Grade]) -> Predictions:
    found = defaultdict(list)
    for grade in grades:
        found[grade.path].append(grade.prediction)
    return found


def moved_grades(grader: Grader, grades: Iterable[Grade]) -> dict[str, dict[str, Any]]:
    """Grades the files of `grades` again under each change.

    Of the `n` knees that had a grade, `changed` get another or none, and `lost` get none.
    """
    before = _by_file(grades)
    files = [path for path, own in before.items() if {*own} != {None}]
    results = {}
    for name, change in CHANGES.items():
        knees = sum(len(before[path]) for path in files)
        after = _by_file(progress(name, knees, grader.stream(files, change=change)))
        pairs = []
        for path in files:
            old, new = before[path], after[path][:: -1 if name == MIRROR else 1]
            matched = new if len(new) == len(old) else [None] * len(old)
            pairs += [pair for pair in zip(old, matched, strict=True) if pair[0] is not None]
        changed, lost = sum(old != new for old, new in pairs), sum(new is None for _, new in pairs)
        results[name] = {"n": len(pairs), "changed": changed, "lost": lost}
    return results
