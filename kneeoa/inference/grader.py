"""Grading images with one model or an ensemble."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from kneeoa.data.files import has_picture_suffix, is_image, walk
from kneeoa.data.images import ImageError, read_image
from kneeoa.errors import UserError
from kneeoa.inference.devices import choose_device, memory_format
from kneeoa.inference.parallel import threaded
from kneeoa.inference.preprocessing import Preprocessing
from kneeoa.models.bundle import Bundle, load_bundle
from kneeoa.tasks import Task, load_task

_BATCH = 8


class Model:
    """A bundle on a device, computing in full fp32 so that every machine gives the same grades."""

    def __init__(self, bundle: Bundle, device: str = "auto"):
        self.bundle, self.device = bundle, choose_device(device)
        self.preprocessing = Preprocessing(**bundle.preprocessing)
        layout = memory_format(self.device, "32-true")
        self.network = bundle.network.eval().to(self.device, memory_format=layout)  # type: ignore[call-overload]

    def inputs(self, squares: Iterable[NDArray[np.uint8]]) -> torch.Tensor:
        batch = np.stack([self.preprocessing.to_input(square) for square in squares])
        return torch.from_numpy(batch).to(self.device)

    @torch.inference_mode()
    def logits(self, squares: Iterable[NDArray[np.uint8]]) -> torch.Tensor:
        """Uncalibrated logits (images, classes) for fitted squares."""
        remaining = iter(squares)
        results = [torch.empty(0, len(self.bundle.task.classes))]
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            while batch := list(islice(remaining, _BATCH)):
                results.append(self.network(self.inputs(batch)).cpu())
        return torch.cat(results).double()

    def probabilities(
        self, squares: Iterable[NDArray[np.uint8]], task: Task
    ) -> NDArray[np.float64]:
        """Calibrated probabilities for the model's task or a coarser one."""
        own = (self.logits(squares) / self.bundle.temperature).softmax(1).numpy()
        return self.bundle.task.coarsen(own, task)


@dataclass(frozen=True)
class Grade:
    """One image's result. `status` is `ok`, or says why there is no prediction."""

    path: Path
    status: str
    prediction: int | None = None
    name: str = ""
    probabilities: tuple[float, ...] = ()


def find_images(paths: Iterable[str | Path]) -> list[Path]:
    """The files named, and the images below the folders named."""
    found = []
    for path in (Path(path).expanduser() for path in paths):
        inside = [file for file in walk(path) if is_image(file)] if path.is_dir() else [path]
        if not inside:
            raise UserError(f"{path} holds no PNG, JPEG, TIFF, BMP or DICOM images.")
        found += inside
    return found


class Grader:
    """Grades radiographs. Several models are an ensemble that averages their probabilities.

    Args:
        models: Model folders, or the run folders that hold them.
        task: A task's name or YAML file. The default is the coarsest of the models' own.
        device: `auto`, `cpu`, `cuda` or `mps`.
    """

    def __init__(self, *models: str | Path, task: str | None = None, device: str = "auto"):
        if not models:
            raise UserError("Name a model: a run's model/ folder.")
        self.models = [Model(load_bundle(Path(model)), device) for model in models]
        tasks = [model.bundle.task for model in self.models]
        self.task = load_task(task) if task else min(tasks, key=lambda own: len(own.classes))
        for own in tasks:
            own.require_answers(self.task, "the model's")
        self.synthetic = any(model.bundle.synthetic for model in self.models)

    def _prepare(self, path: Path) -> list[NDArray[np.uint8]] | str:
        try:
            if not has_picture_suffix(path):
                from kneeoa.data.dicom import read_tags

                if (tags := read_tags(path)) and tags.unusable:
                    return f"{tags.unusable}: only frontal knee radiographs are graded"
            image = read_image(path)
            return [model.preprocessing.fit(image)[0] for model in self.models]
        except ImageError as error:
            return str(error)

    def stream(self, files: Sequence[Path]) -> Iterator[Grade]:
        """Yields a result for each file in order, holding only a few images at a time."""
        prepared = zip(files, threaded(self._prepare, files), strict=True)
        while batch := list(islice(prepared, _BATCH)):
            good = [squares for _, squares in batch if not isinstance(squares, str)]
            answers = [
                model.probabilities([squares[index] for squares in good], self.task)
                for index, model in enumerate(self.models)
            ]
            rows = iter(np.mean(answers, axis=0))
            for path, squares in batch:
                if isinstance(squares, str):
                    yield Grade(path, squares)
                else:
                    best = int((row := next(rows)).argmax())
                    yield Grade(path, "ok", best, self.task.names[best], tuple(row.tolist()))

    def grade(self, *paths: str | Path) -> list[Grade]:
        """Grades image files and the images below folders."""
        return list(self.stream(find_images(paths)))
