"""`kneeoa predict`."""

import argparse
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from kneeoa.cli.flags import add_grading, add_ignored_tags, add_out, given_grading
from kneeoa.errors import UserError, listing

if TYPE_CHECKING:
    from kneeoa.inference.finder import Grade

HELP = "grade images"
_FEW = 5
_CROP_IT = (
    "\nTo grade a frontal knee that was not recognised, crop it to a square a little wider than "
    "the bones, and pass --no-locate."
)


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("paths", nargs="+", type=Path, help="image files and folders")
    command.add_argument("--heatmaps", type=Path, metavar="DIR", help="write a picture a knee")
    text = "DICOM tags to copy into the file, such as PatientID,StudyDate"
    command.add_argument("--tags", action="append", default=[], metavar="NAMES", help=text)
    add_ignored_tags(command)
    add_grading(command)
    add_out(command, "grades.csv")


def _name(grade: Grade) -> str:
    notes = [grade.place and f"{grade.place} in the picture", grade.side and f"side {grade.side}"]
    return f"{grade.path} ({', '.join(filter(None, notes))})" if any(notes) else str(grade.path)


def _by_reason(failures: list[Grade]) -> str:
    """A few files of each reason, so that a common one does not hide the others."""
    reasons = defaultdict(list)
    for grade in failures:
        reasons[grade.reason].append(f"{_name(grade)}: {grade.status}")
    return "".join(listing(lines, _FEW) for lines in reasons.values())


def run(args: argparse.Namespace) -> None:
    from kneeoa.inference.grader import Grader
    from kneeoa.inference.predict import predict

    load = partial(Grader, *args.model, **given_grading(args), ignore_tags=args.ignore_tags)
    done = predict(args.paths, load, args.out, args.heatmaps, _FEW, args.tags)
    for grade in done.grades:
        said = f"{_name(grade)}: {grade.name}, {max(grade.probabilities):.0%}"
        print(said, *grade.doubts, sep="; ")
    graded = len(done.graded)
    knees = f" ({done.knees} knees)" if done.knees > graded else ""
    mark = " by a model trained on synthetic phantoms" if done.synthetic else ""
    skipped = f", and skipped {done.skipped} reports, dose pages or the like" * bool(done.skipped)
    print(f"Graded {graded} of {done.images} images{knees}{mark}{skipped}: {args.out}")
    if done.flagged and not done.grades:
        print(f"{done.flagged} of {done.knees} knees are flagged for review.")
    if done.failures:
        lines = _by_reason(done.failures)
        hint = _CROP_IT * any(grade.status.startswith("no knee: ") for grade in done.failures)
        raise UserError(f"These got no grade; the status column says why:{lines}{hint}")
