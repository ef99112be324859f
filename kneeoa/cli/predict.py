"""`kneeoa predict`."""

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from kneeoa.cli.flags import add_grading, add_out, given_grading
from kneeoa.errors import UserError, listing
from kneeoa.imaging.tags import TagKind

if TYPE_CHECKING:
    from kneeoa.inference.grader import Grade

HELP = "grade images"
_FEW = 5
_CROP_IT = (
    "\nTo grade a frontal knee that was not recognised, crop it to a square a little wider than "
    "the bones, and pass --no-locate."
)


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("paths", nargs="+", type=Path, help="image files and folders")
    command.add_argument("--heatmaps", type=Path, metavar="DIR", help="write a picture a knee")
    kinds, text = get_args(TagKind), "DICOM tags not to believe; repeat it for several"
    command.add_argument("--ignore-tags", action="append", default=[], choices=kinds, help=text)
    add_grading(command)
    add_out(command, "grades.csv")


def _name(grade: Grade) -> str:
    notes = [grade.place and f"{grade.place} in the picture", grade.side and f"side {grade.side}"]
    return f"{grade.path} ({', '.join(filter(None, notes))})" if any(notes) else str(grade.path)


def run(args: argparse.Namespace) -> None:
    from kneeoa.inference.grader import Grader
    from kneeoa.inference.predict import predict

    load = partial(Grader, *args.model, **given_grading(args), ignore_tags=args.ignore_tags)
    done = predict(args.paths, load, args.out, args.heatmaps, keep=_FEW)
    for grade in done.grades:
        print(f"{_name(grade)}: {grade.name}, {max(grade.probabilities):.0%}")
    graded = done.images - sum(not grade.place for grade in done.failures)
    knees = f" ({done.knees} knees)" if done.knees > graded else ""
    mark = " by a model trained on synthetic phantoms" if done.synthetic else ""
    skipped = f", and skipped {done.skipped} reports, dose pages or the like" * bool(done.skipped)
    print(f"Graded {graded} of {done.images} images{knees}{mark}{skipped}: {args.out}")
    if done.failures:
        lines = listing([f"{_name(grade)}: {grade.status}" for grade in done.failures])
        hint = _CROP_IT * any(grade.status.startswith("no knee: ") for grade in done.failures)
        raise UserError(f"These got no grade; the status column says why:{lines}{hint}")
