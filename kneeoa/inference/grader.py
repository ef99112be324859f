"""Grading the knees in image files, with one model or an ensemble."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched, chain
from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from kneeoa.errors import UserError
from kneeoa.imaging.boxes import Box, Knee
from kneeoa.imaging.files import is_image, walk
from kneeoa.imaging.films import Film
from kneeoa.imaging.handling import Change
from kneeoa.imaging.images import ImageError, read_image
from kneeoa.imaging.preprocessing import Preprocessing
from kneeoa.imaging.tags import PLACES, TagKind, Tags, side_at, tag_kinds, tags_of
from kneeoa.inference.model import BATCH, Model, Precision
from kneeoa.models.bundle import SHIPPED_MODEL, load_bundle
from kneeoa.parallel import threaded
from kneeoa.tasks import load_task

Watcher = Callable[[Film], None]
_MISSED = "no knee: what this half of the picture shows was not recognised as a frontal knee"


@dataclass(frozen=True)
class Grade:
    """One knee's result. `status` is `ok`, or says why there is no prediction.

    Attributes:
        place: `left` or `right` in an upright picture of two knees; otherwise empty.
        side: The patient's `L` or `R`, where the file's tags say so.
        box: Left, top, right and bottom of what was graded, in the file's own pixels.
        located: The locator's finding, in the pixels of `Grader.image`.
    """

    path: Path
    status: str
    prediction: int | None = None
    name: str = ""
    probabilities: tuple[float, ...] = ()
    place: str = ""
    side: str = ""
    box: tuple[int, ...] = ()
    located: Knee | None = field(default=None, repr=False)

    @property
    def skipped(self) -> bool:
        """Whether the file is a report, a dose page or the like, and so no failure."""
        return self.status.startswith("skipped")


def find_images(paths: Iterable[str | Path]) -> list[Path]:
    """The files named, and the images below the folders named."""
    found = []
    for path in (Path(path).expanduser() for path in paths):
        inside = [file for file in walk(path) if is_image(file)] if path.is_dir() else [path]
        if not inside:
            raise UserError(f"{path} holds no PNG, JPEG, TIFF, BMP or DICOM images.")
        found += inside
    return found


def _refusal(tags: Tags) -> str:
    if tags.document:
        return f"skipped: {tags.unusable}"
    return (
        f"{tags.unusable}: the DICOM tag {tags.evidence} says so; "
        "if it is wrong, use --ignore-tags view"
    )


def _by_place(found: Sequence[Knee | None], tags: Tags) -> dict[str, Knee | None]:
    """A lone knee in what seems a film of both leaves the other place empty."""
    lone = found[0] if len(found) == 1 else None
    if lone and lone.half and (tags.side == "B" or (lone.faced and not tags.side)):
        return dict.fromkeys(PLACES[2]) | {lone.half: lone}
    return dict(zip(PLACES[len(found)], found, strict=True))


def _square(image: NDArray[np.float32], grade: Grade, how: Preprocessing) -> NDArray[np.uint8]:
    """In an ensemble, a model that does not locate gets the whole picture, if it has one knee."""
    return how.fit(image, grade.located if grade.place or how.needs_locator(image) else None)[0]


class Grader:
    """Grades radiographs. Several models are an ensemble that averages their probabilities.

    Args:
        models: Model folders, or the run folders that hold them. The default is the shipped model.
        task: A task's name or YAML file. The default is the coarsest of the models' own.
        device: `auto`, `cpu`, `cuda` or `mps`.
        precision: `fp32`, or `bf16` or `int8` for speed.
        locate: Whether to find and frame the knees first. The default is the models' own way.
        mirror: Whether to grade the mirror image too. The default is each model's own way.
        ignore_tags: The DICOM tags not to believe: any of `view`, `side` and `patient`.
    """

    def __init__(
        self,
        *models: str | Path,
        task: str | None = None,
        device: str = "auto",
        precision: Precision = "fp32",
        locate: bool | None = None,
        mirror: bool | None = None,
        ignore_tags: str | Collection[TagKind] = (),
    ):
        self._ignore_tags = tag_kinds(ignore_tags)
        self._turn = "side" not in self._ignore_tags
        if precision not in get_args(Precision):
            raise UserError(f"There is no precision {precision}. Use one of {get_args(Precision)}.")
        bundles = [load_bundle(Path(model)) for model in models or [SHIPPED_MODEL]]
        tasks = [bundle.task for bundle in bundles]
        self.task = load_task(task) if task else min(tasks, key=lambda own: len(own.classes))
        for bundle in bundles:
            bundle.task.require_answers(self.task, "the model's")
            bundle.mirror = bundle.mirror if mirror is None else mirror
            if locate is not None:
                bundle.preprocessing["locate"] = "always" if locate else "never"
        self.models = [Model(bundle, device, precision) for bundle in bundles]
        self.synthetic = any(bundle.synthetic for bundle in bundles)
        self.locates = any(model.preprocessing.locate != "never" for model in self.models)
        self._precision = precision

    def _prepare(
        self, path: Path, watch: Watcher, change: Change | None
    ) -> list[tuple[Grade, list[NDArray[np.uint8]]]]:
        """Each knee, with its square for each model."""
        if (tags := tags_of(path, self._ignore_tags) or Tags()).unusable:
            return [(Grade(path, _refusal(tags)), [])]
        try:
            ways = [model.preprocessing for model in self.models]
            watch(film := Film(path, ways, self._turn, self._precision, change))
            if film.refusal:
                return [(Grade(path, film.refusal), [])]
            image, layout = film.image, film.layout
            knees: list[tuple[Grade, list[NDArray[np.uint8]]]] = []
            for place, knee in _by_place(film.knees, tags).items():
                side = side_at(place, tags)
                if place and not knee:
                    knees.append((Grade(path, _MISSED, place=place, side=side), []))
                    continue
                box = layout.stored((knee.frame if knee else Box.of(image)).within(image))
                grade = Grade(path, "ok", place=place, side=side, box=box, located=knee)
                knees.append((grade, [_square(image, grade, how) for how in ways]))
        except ImageError as error:
            return [(Grade(path, str(error)), [])]
        return knees

    def stream(
        self, files: Sequence[Path], watch: Watcher = lambda _: None, change: Change | None = None
    ) -> Iterator[Grade]:
        """Yields a result for each knee in order, holding only a few images at a time.

        `watch` is called, on any thread, with each file that could be read. `change` alters each
        decoded picture first.
        """
        prepared = threaded(lambda path: self._prepare(Path(path), watch, change), files)
        knees = chain.from_iterable(prepared)
        for batch in batched(knees, BATCH, strict=False):
            good = [squares for _, squares in batch if squares]
            answers = [
                model.calibrated(model.logits(squares[index] for squares in good), self.task)
                for index, model in enumerate(self.models)
            ]
            rows = iter(np.mean(answers, axis=0).tolist())
            for knee, squares in batch:
                if not squares:
                    yield knee
                    continue
                best = int(np.argmax(row := tuple(next(rows))))
                yield replace(knee, prediction=best, name=self.task.names[best], probabilities=row)

    def grade(self, *paths: str | Path | Iterable[str | Path]) -> list[Grade]:
        """Grades image files and the images below folders, given one by one or in lists."""
        lists = ([item] if isinstance(item, str | os.PathLike) else item for item in paths)
        return list(self.stream(find_images(chain.from_iterable(lists))))

    def image(self, grade: Grade) -> NDArray[np.float32]:
        """The whole picture as it was searched: upright, with square pixels and no padding."""
        return read_image(grade.path, self._turn)

    def square(self, grade: Grade) -> NDArray[np.uint8]:
        """A graded knee as the first model got it. As float32, it is the ONNX export's input."""
        return _square(self.image(grade), grade, self.models[0].preprocessing)
