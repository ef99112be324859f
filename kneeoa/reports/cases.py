"""cases.html: single radiographs with heatmaps. It can identify patients."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kneeoa.evaluation.results import Scored
from kneeoa.inference.heatmaps import grad_cam, overlay
from kneeoa.inference.model import Model
from kneeoa.reports.pages import write_page

_TYPICAL, _ERRORS = 2, 9


def _png(pixels: NDArray[np.uint8]) -> bytes:
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def choose_cases(scored: Scored) -> tuple[list[int], list[int]]:
    """Each class's correct cases of median confidence, and the most confident errors."""
    labels, guess = scored.labels, scored.probabilities.argmax(axis=1)
    order = sorted(scored.graded, key=lambda index: -scored.probabilities[index].max())
    typical = []
    for label in range(len(scored.task.classes)):
        right = [index for index in order if labels[index] == guess[index] == label]
        typical += right[max(0, (len(right) - _TYPICAL) // 2) :][:_TYPICAL]
    return typical, [index for index in order if labels[index] != guess[index]][:_ERRORS]


def write_cases(
    folder: Path,
    scored: Scored,
    model: Model,
    square: Callable[[int], NDArray[np.uint8]],
    synthetic: bool,
) -> None:
    """`square` gives the fitted image at an index of `scored`."""
    task = scored.task

    def case(index: int) -> dict[str, Any]:
        record, probabilities = scored.records[index], scored.probabilities[index]
        band = model.preprocessing.band(knee := square(index))
        heat = grad_cam(model, knee, task.classes[probabilities.argmax()])
        return {
            "name": record.path.name,
            "label": task.names[task.label(record.grade)],
            "prediction": task.names[probabilities.argmax()],
            "confidence": f"{probabilities.max():.0%}",
            "pictures": [_png(band)] + ([] if heat is None else [_png(overlay(band, heat))]),
        }

    typical, errors = ([*map(case, chosen)] for chosen in choose_cases(scored))
    sections = {"Typical cases": typical, "The most confident errors": errors}
    write_page(folder / "cases.html", sections=sections, synthetic=synthetic)
