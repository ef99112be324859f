"""What the page draws: 16-bit greys, so that window and level lose nothing."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kneeoa.imaging.boxes import Box, shrunk
from kneeoa.imaging.content import thinned
from kneeoa.imaging.films import Film
from kneeoa.inference.finder import Framed, Grade
from kneeoa.inference.grader import Grader
from kneeoa.inference.heatmaps import grad_cam, overlay

_FILM, _KNEE, _MARGIN = 700, 1400, 1.15
# The page's first window runs between these. Beyond them is room for what it clips.
_BLACK, _WHITE = 2**14, 3 * 2**14


class Picture(NamedTuple):
    """`box` is where a knee's frame lies in the film, as shares of that's width and height."""

    greys: NDArray[np.uint16]
    box: list[float] | None = None


def _greys(image: NDArray[np.float32], longest: int, negative: bool) -> NDArray[np.uint16]:
    image = shrunk(image, longest)
    low, high = np.percentile(thinned(image), [0.2, 99.8])[:: -1 if negative else 1].tolist()
    levels = (image - low) * ((_WHITE - _BLACK) / ((high - low) or 1)) + _BLACK
    return np.asarray(levels.clip(0, 2**16 - 1), "<u2")


def pictures_of(film: Film, knees: Sequence[Framed]) -> list[Picture]:
    """The film, and then each knee with bone bright. One that has no frame is the whole film."""
    image, located = film.image, [knee.located for knee, _ in knees]
    negative = any(knee and knee.negative for knee in located)
    pictures = [Picture(_greys(image, _FILM, negative))]
    for knee in located:
        frame = knee.frame if knee else Box.of(image)
        wider = Box.around(*frame.centre, *np.multiply(frame.size, _MARGIN))
        left, top, right, bottom = wider.within(image)
        box = np.divide(frame.within(image), image.shape[::-1] * 2).tolist() if knee else None
        pictures.append(Picture(_greys(image[top:bottom, left:right], _KNEE, negative), box))
    return pictures


def heatmap(grader: Grader, knee: Grade, square: NDArray[np.uint8]) -> bytes | None:
    """A PNG of Grad-CAM on the rows that the model sees, if its network has a feature map."""
    assert knee.prediction is not None
    model = grader.models[0]
    if (heat := grad_cam(model, square, grader.task.classes[knee.prediction])) is None:
        return None
    Image.fromarray(overlay(model.preprocessing.band(square), heat)).save(
        png := io.BytesIO(), "PNG"
    )
    return png.getvalue()
