"""`kneeoa predict`: images to grades.csv."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from pathlib import Path

from kneeoa.errors import UserError, listing
from kneeoa.inference.grader import Grade, Grader, find_images
from kneeoa.spreadsheet import growing_csv
from kneeoa.storage import require_replaceable
from kneeoa.terminal import progress

_EDGES = ("box_left", "box_top", "box_right", "box_bottom")
_FEW = 5
_CROP_IT = (
    "\nTo grade a frontal knee that was not recognised, crop it to a square a little wider than "
    "the bones, and pass --no-locate."
)


def _name(grade: Grade) -> str:
    notes = [grade.place and f"{grade.place} in the picture", grade.side and f"side {grade.side}"]
    return f"{grade.path} ({', '.join(filter(None, notes))})" if any(notes) else str(grade.path)


def _row(grade: Grade, classes: int) -> dict[str, object]:
    values = [f"{p:.8g}" for p in grade.probabilities] or [""] * classes
    return {
        "path": grade.path,
        "prediction": grade.prediction,
        "class": grade.name,
        **{f"p_{index}": value for index, value in enumerate(values)},
        "status": grade.status,
        "place": grade.place,
        "side": grade.side,
        **dict(zip_longest(_EDGES, grade.box)),
    }


def predict(
    paths: Sequence[Path], load: Callable[[], Grader], out: Path, heatmaps: Path | None
) -> None:
    """Writes a row for every knee as it comes, then raises UserError if some rows hold no grade."""
    require_replaceable(out, b"path,prediction,class,", "a grades file")
    if out.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise UserError(f"The grades are written as CSV. Use --out {out.with_suffix('.csv')}.")
    files, pictures = find_images(paths), None
    if out.exists() and not any(file.exists() for file in files):
        raise UserError(f"These are missing, so {out} is left as it is:{listing(files)}")
    grader, failures, knees, refused = load(), [], 0, 0
    if heatmaps:
        from kneeoa.inference.pictures import PictureFolder

        if any(path.expanduser().resolve().is_relative_to(heatmaps.resolve()) for path in paths):
            raise UserError(f"{heatmaps} holds the images to grade. Name another --heatmaps.")
        pictures = PictureFolder(heatmaps, grader)
    with growing_csv(out, grader.synthetic) as write, progress("Grading", len(files)) as bar:
        try:
            for number, grade in enumerate(grader.stream(files), 1):
                row, graded = _row(grade, len(grader.task.classes)), grade.prediction is not None
                if pictures:
                    row["heatmap"] = pictures.save(number, grade) if graded else ""
                write(row)
                knees += graded
                bar.update(grade.place != "left")
                if not graded:
                    failures.append(f"{_name(grade)}: {grade.status}")
                    refused += not grade.place
                elif len(files) <= _FEW:
                    print(f"{_name(grade)}: {grade.name}, {max(grade.probabilities):.0%}")
        except BaseException as error:
            error.add_note(f"{out} is incomplete: it covers {bar.n} of {len(files)} images.")
            raise
    done = len(files) - refused
    counted = f" ({knees} knees)" if knees > done else ""
    mark = " by a model trained on synthetic phantoms" if grader.synthetic else ""
    print(f"Graded {done} of {len(files)} images{counted}{mark}: {out}")
    if failures:
        hint = _CROP_IT * any(": no knee: " in failure for failure in failures)
        raise UserError(f"These got no grade; the status column says why:{listing(failures)}{hint}")
