"""`kneeoa predict`: images to grades.csv."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kneeoa.errors import UserError, listing
from kneeoa.inference.grader import Grader, find_images
from kneeoa.spreadsheet import write_csv
from kneeoa.terminal import progress


def _require_replaceable(out: Path) -> None:
    """An earlier grades file may be replaced; a label table or an image may not."""
    if out.exists() and not out.is_file():
        raise UserError(
            f"{out} is not an ordinary file. Give --out a file name, such as grades.csv."
        )
    if out.exists() and out.stat().st_size:
        with out.open("rb") as file:
            if not file.read(64).startswith(b"path,prediction,class,"):
                raise UserError(f"{out} exists and is not a grades file. Name another --out.")


def predict(
    paths: Sequence[Path], models: Sequence[Path], task: str | None, device: str, out: Path
) -> None:
    """Writes a row for every image, then raises UserError if some got no grade."""
    _require_replaceable(out)
    files = find_images(paths)
    grader, failures = Grader(*models, task=task, device=device), []

    def rows() -> Iterator[dict[str, object]]:
        for grade in progress("Grading", len(files), grader.stream(files)):
            if grade.prediction is None:
                failures.append(f"{grade.path}: {grade.status}")
            values = [f"{p:.8g}" for p in grade.probabilities] or [""] * len(grader.task.classes)
            yield {
                "path": grade.path,
                "prediction": grade.prediction,
                "class": grade.name,
                **{f"p_{index}": value for index, value in enumerate(values)},
                "status": grade.status,
            }

    write_csv(out.resolve(), rows(), grader.synthetic)
    mark = " by a model trained on synthetic phantoms" if grader.synthetic else ""
    print(f"Graded {len(files) - len(failures)} of {len(files)} images{mark}: {out}")
    if failures:
        raise UserError(f"These got no grade; the status column says why:{listing(failures)}")
