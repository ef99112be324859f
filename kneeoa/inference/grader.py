"""Grading the knees in image files, with one model or an ensemble."""

import math
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched, chain
from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from kneeoa.errors import UserError
from kneeoa.imaging.handling import Change
from kneeoa.imaging.tags import TagKind, tag_kinds
from kneeoa.inference.certainty import assess
from kneeoa.inference.finder import Finder, Framed, Grade, Watcher, find_images
from kneeoa.inference.model import BATCH, REDUCED, Model, Precision
from kneeoa.models.bundle import SHIPPED_MODEL, load_bundle
from kneeoa.parallel import threaded
from kneeoa.tasks import load_task


class Grader:
    """Grades radiographs. Several models are an ensemble that averages their probabilities.

    Args:
        models: Model folders, or the run folders that hold them. The default is the shipped model.
        task: A task's name or YAML file. The default is the coarsest of the models' own.
        device: `auto`, `cpu`, `cuda` or `mps`.
        precision: `fp32`, `bf16` or `int8`. The default is each model's own.
        locate: Whether to find and frame the knees first. The default is the models' own way.
        mirror: Whether to grade the mirror image too. The default is each model's own way.
        ignore_tags: The DICOM tags not to believe: any of `view`, `side` and `patient`.
    """

    def __init__(
        self,
        *models: str | Path,
        task: str | None = None,
        device: str = "auto",
        precision: Precision = "auto",
        locate: bool | None = None,
        mirror: bool | None = None,
        ignore_tags: str | Collection[TagKind] = (),
    ):
        ignored = tag_kinds(ignore_tags)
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
        ways = [model.preprocessing for model in self.models]
        self.finder = Finder(ways, ignored, "bf16" if precision in REDUCED else "fp32")
        self.name = " + ".join(bundle.name for bundle in bundles)

    def _graded(self, knee: Grade, probabilities: list[float], certainty: list[float]) -> Grade:
        low, high, expected, oa, doubt = (None if math.isnan(x) else x for x in certainty)
        best = int(np.argmax(probabilities))
        return replace(
            knee,
            prediction=best,
            name=self.task.names[best],
            probabilities=tuple(probabilities),
            range_low=None if low is None else int(low),
            range_high=None if high is None else int(high),
            expected=expected,
            oa_probability=oa,
            doubt=doubt,
        )

    def answer(self, knees: Sequence[Framed]) -> list[Grade]:
        """Grades what `finder` has framed."""
        good = [squares for _, squares in knees if squares]
        answers = [
            (model.bundle, model.bundle.calibrated(model.logits(own[index] for own in good)))
            for index, model in enumerate(self.models)
        ]
        probabilities, certainty = assess(answers, self.task)
        rows = zip(probabilities.tolist(), np.transpose(certainty).tolist(), strict=True)
        grades = (self._graded(knee, *next(rows)) if own else knee for knee, own in knees)
        return [replace(grade, model=self.name) for grade in grades]

    def stream(
        self, files: Sequence[Path], watch: Watcher = lambda _: None, change: Change | None = None
    ) -> Iterator[Grade]:
        """Yields a result for each knee in order, holding only a few images at a time.

        `watch` is called, on any thread, with each file that could be read. `change` alters each
        decoded picture first.
        """
        found = threaded(lambda path: self.finder.knees(Path(path), watch, change), files)
        for batch in batched(chain.from_iterable(found), BATCH, strict=False):
            yield from self.answer(batch)

    def grade(self, *paths: str | Path | Iterable[str | Path]) -> list[Grade]:
        """Grades image files and the images below folders, given one by one or in lists."""
        lists = ([item] if isinstance(item, str | os.PathLike) else item for item in paths)
        return list(self.stream(find_images(chain.from_iterable(lists))))

    def image(self, grade: Grade) -> NDArray[np.float32]:
        """The whole picture as it was searched: upright, with square pixels and no padding."""
        return self.finder.image(grade.path)

    def square(self, grade: Grade) -> NDArray[np.uint8]:
        """A graded knee as the first model got it. As float32, it is the ONNX export's input."""
        return self.finder.squares(self.image(grade), grade)[0]
