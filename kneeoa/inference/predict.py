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
    """Writes a row for every knee as it comes, then raises UserError if some files got no grade."""
    require_replaceable(out, b"path,prediction,class,", "a grades file")
    files, pictures = find_images(paths), None
    grader, failures, knees = load(), [], 0
    if heatmaps:
        from kneeoa.inference.pictures import PictureFolder

        # The pictures of an earlier call may lie below a folder that is named.
        named, own = {path.expanduser() for path in paths}, heatmaps.resolve()
        if any(path.resolve().is_relative_to(own) for path in named):
            raise UserError(f"{heatmaps} holds the images to grade. Name another --heatmaps.")
        files = [file for file in files if file.resolve().parent != own]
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
                    failures.append(f"{grade.path}: {grade.status}")
                elif len(files) <= _FEW:
                    where = f" ({grade.place} in the picture)" if grade.place else ""
                    print(f"{grade.path}{where}: {grade.name}, {max(grade.probabilities):.0%}")
        except BaseException as error:
            error.add_note(f"{out} is incomplete: it covers {bar.n} of {len(files)} images.")
            raise
    done = len(files) - len(failures)
    counted = f" ({knees} knees)" if knees > done else ""
    mark = " by a model trained on synthetic phantoms" if grader.synthetic else ""
    print(f"Graded {done} of {len(files)} images{counted}{mark}: {out}")
    if failures:
        raise UserError(f"These got no grade; the status column says why:{listing(failures)}")
