"""Images to a grades file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

from kneeoa.errors import UserError, listing
from kneeoa.imaging.tags import copied_tags, tag_keywords
from kneeoa.inference.finder import Grade, find_images
from kneeoa.inference.grader import Grader
from kneeoa.outputs import OutputFile, free_name
from kneeoa.parallel import threaded
from kneeoa.spreadsheet import Row, growing_csv
from kneeoa.storage import checksum
from kneeoa.terminal import progress

_EDGES = ("box_left", "box_top", "box_right", "box_bottom")


@dataclass
class Tally:
    """`images` counts the files that were not skipped, and `knees` the grades."""

    synthetic: bool
    images: int = 0
    knees: int = 0
    flagged: int = 0
    skipped: int = 0
    graded: set[Path] = field(default_factory=set)
    failures: list[Grade] = field(default_factory=list)
    grades: list[Grade] = field(default_factory=list)


def grade_row(grade: Grade, classes: int, heatmap: str | None = None) -> dict[str, object]:
    """A row of grades.csv."""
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
        **({} if heatmap is None else {"heatmap": heatmap}),
        "range_low": grade.range_low,
        "range_high": grade.range_high,
        "expected": grade.expected and round(grade.expected, 4),
        "oa_probability": grade.oa_probability and float(f"{grade.oa_probability:.8g}"),
        "review": grade.review,
        "model": grade.model,
    }


@contextmanager
def _grades_file(output: OutputFile, synthetic: bool) -> Iterator[Callable[[Row], None]]:
    """Yields a function that adds a row. The rows so far are in a copy that outlives a kill."""
    with output.writing() as staged:
        copy = free_name(output.path.with_stem(f"{output.path.stem}.unfinished"))
        try:
            with growing_csv(copy, synthetic) as keep, growing_csv(staged, synthetic) as add:

                def write(row: Row) -> None:
                    keep(row)
                    add(row)

                yield write
        except BaseException as error:
            if copy.exists():
                error.add_note(f"{output.path} is not written. The finished rows are in {copy}.")
            raise
        whole = checksum(staged)
    with suppress(OSError):  # The user may have moved it, or have it open.
        if checksum(copy) == whole:
            copy.unlink()


def predict(
    paths: Sequence[Path],
    load: Callable[[], Grader],
    out: Path,
    heatmaps: Path | None,
    keep: int,
    tags: Sequence[str] = (),
) -> Tally:
    """Writes a row for every knee. The tally holds the grades if there are at most `keep` files."""
    if out.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise UserError(f"The grades are written as CSV. Use --out {out.with_suffix('.csv')}.")
    keywords = tag_keywords(tags)
    output, files, pictures = OutputFile(out), find_images(paths), None
    if output.path.exists() and not any(file.exists() for file in files):
        raise UserError(f"These are missing, so {out} is left as it is:{listing(files)}")
    grader = load()
    if heatmaps:
        from kneeoa.inference.pictures import PictureFolder

        heatmaps = heatmaps.expanduser()
        if any(path.expanduser().resolve().is_relative_to(heatmaps.resolve()) for path in paths):
            raise UserError(f"{heatmaps} holds the images to grade. Name another --heatmaps.")
        pictures = PictureFolder(heatmaps, grader)
    tally, grades = Tally(grader.synthetic), grader.stream(files)
    drawn = threaded(pictures.drawn, grades) if pictures else ((grade, b"") for grade in grades)
    with _grades_file(output, grader.synthetic) as write, progress("Grading", len(files)) as bar:
        for grade, content in drawn:
            bar.update(grade.place != "left")
            if grade.skipped:
                tally.skipped += 1
                continue
            graded, picture = grade.prediction is not None, None
            if pictures:
                number = tally.knees + len(tally.failures) + 1
                picture = pictures.save(number, grade, content) if graded else ""
            row = grade_row(grade, len(grader.task.classes), picture)
            write(row | copied_tags(grade.path, keywords))
            tally.knees += graded
            tally.flagged += bool(grade.review)
            tally.graded |= {grade.path} if graded else set()
            if not graded:
                tally.failures.append(grade)
            elif len(files) <= keep:
                tally.grades.append(grade)
        tally.images = len(files) - tally.skipped
        if not tally.images:
            raise UserError(
                f"There is nothing to grade, only reports, dose pages or the like:{listing(files)}"
            )
    return tally
