"""Finding the knees in a picture, each framed as kneeKL224's are."""

import math
import threading
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from kneeoa.imaging.boxes import Box, Knee, cut, resized
from kneeoa.imaging.images import ImageError
from kneeoa.imaging.preprocessing import is_negative, require_content
from kneeoa.storage import SHIPPED

Image = NDArray[np.float32]
VIEW, CELL = 96, 16
GRAPH, WEIGHTS = SHIPPED / "locator.onnx", SHIPPED / "locator.safetensors"
# Scores that earn a closer look, that then pass as a knee, and that need no check of the pose.
_WORTH_A_LOOK, _SURE, _CERTAIN = 0.2, 0.7, 0.98
_CONTEXT = 1.4
_WORKING_SIZE = 512
_MOST_LOOKS = 6
_LEAST_FRAME = 56


class NoKnee(ImageError):
    """A readable picture that shows nothing to grade."""


class NotUpright(NoKnee):
    """A knee on its side or upside down."""


class _Sighting(NamedTuple):
    score: float
    box: Box
    negative: bool


def view(image: Image, window: Box) -> tuple[Image, bool]:
    """The network's input, which is zero past the picture, and whether it has been inverted.

    An image and its negative give the same input, and so exactly the same boxes.
    """
    square, cover = cut(image, window, VIEW)
    total = cover.sum() + 1e-6
    centred = square - (square * cover).sum() / total
    levels = centred / (np.sqrt((centred**2 * cover).sum() / total) + 1e-12)
    inverted = is_negative(levels)
    return (-levels if inverted else levels).clip(-4, 4) * cover, inverted


def _same(a: Box, b: Box) -> bool:
    return math.dist(a.centre, b.centre) < 0.5 * max(a.size[0], b.size[0])


def _distinct(sightings: list[_Sighting]) -> list[_Sighting]:
    """The best sighting of each place, best first."""
    kept: list[_Sighting] = []
    for sighting in sorted(sightings, reverse=True):
        if not any(_same(sighting.box, other.box) for other in kept):
            kept.append(sighting)
    return kept


def _is_tidy(box: Box, picture: Box) -> bool:
    """Whether the picture is already the frame, give or take kneeKL224's own variety."""
    side = picture.size[0]
    near = math.dist(box.centre, picture.centre) < 0.12 * side
    return picture.is_square and near and all(0.82 < own / side < 1.25 for own in box.size)


def _half(frame: Box, width: int) -> str:
    offset = (frame.centre[0] - width / 2) / frame.size[0]
    return "" if abs(offset) < 0.4 else "left" if offset < 0 else "right"


def _is_faced(frame: Box, image: Image) -> bool:
    """Compares the spread of the middle grey levels, which a marker or a label hardly moves."""
    left, top, right, bottom = frame.within(image)
    own, opposite = (
        np.ptp(np.percentile(picture[top:bottom, left:right], [25, 75]))
        for picture in (image, image[:, ::-1])
    )
    return bool(opposite > 0.4 * own)


def _windows(picture: Box) -> Iterator[Box]:
    """Squares that overlap by half, so that a smaller knee lies whole in one of them."""
    short, long = sorted(picture.size)
    for side in [long / 2] + ([max(short, long / 6)] if short < long / 2.5 else []):
        centres = (
            np.linspace(side / 2, length - side / 2, math.ceil(2 * length / side) - 1)
            if length > side
            else [length / 2]
            for length in picture.size
        )
        yield from (Box.around(x, y, side, side) for x, y in product(*centres))


class Locator:
    """`network` maps views (images, 1, VIEW, VIEW) to the cells of a LocatorNetwork."""

    def __init__(self, network: Callable[[Image], Image]):
        self._network = network

    def _look(self, image: Image, window: Box) -> list[_Sighting]:
        given, inverted = view(image, window)
        cells = self._network(given[None, None])[0].astype(float)
        rows, columns = np.nonzero(cells[0] > math.log(_WORTH_A_LOOK / (1 - _WORTH_A_LOOK)))
        logit, across, down, wide, high, dark = cells[:, rows, columns]
        scores, side = 1 / (1 + np.exp(-logit)), window.size[0]
        x = window.left + (columns + 0.5 + across) * side * CELL / VIEW
        y = window.top + (rows + 0.5 + down) * side * CELL / VIEW
        boxes = [*map(Box.around, x, y, side * np.exp(wide), side * np.exp(high), strict=True)]
        found = []
        negatives = ((dark > 0) != inverted).tolist()
        for best in _distinct([*map(_Sighting, scores, boxes, negatives, strict=True)]):
            # A soft argmax: the cells that see this knee vote on its frame.
            votes = scores * [_same(box, best.box) for box in boxes]
            found.append(best._replace(box=Box(*np.average(boxes, 0, votes).tolist())))
        return found

    def _confirm(self, image: Image, box: Box) -> list[_Sighting]:
        """Centres the view on a candidate, twice. Returns it if it then passes."""
        for _ in range(2):
            side = _CONTEXT * math.sqrt(math.prod(box.size))
            seen = self._look(image, Box.around(*box.centre, side, side))
            if not (seen := [sighting for sighting in seen if _same(sighting.box, box)]):
                return []
            box = seen[0].box
        return seen[:1] if seen[0].score >= _SURE else []

    def _search(self, image: Image) -> list[_Sighting]:
        """The confirmed knees, best first."""
        picture, side = Box.of(image), max(image.shape)
        seen = self._look(image, Box.around(*picture.centre, side, side))
        if seen and seen[0].score >= _SURE and _is_tidy(seen[0].box, picture):
            return [seen[0]._replace(box=picture)]
        seen += [sighting for window in _windows(picture) for sighting in self._look(image, window)]
        candidates = _distinct(seen)[:_MOST_LOOKS]
        knees = _distinct(
            [found for first in candidates for found in self._confirm(image, first.box)]
        )
        return [k._replace(box=picture) if _is_tidy(k.box, picture) else k for k in knees]

    def find(self, image: Image) -> list[Knee]:
        """One or two knees, from the picture's left to its right.

        Raises:
            NoKnee: The message says what the picture shows instead.
        """
        height, width = image.shape
        scale = min(1, _WORKING_SIZE / max(height, width))
        small = resized(image, max(1, round(width * scale)), max(1, round(height * scale)))
        try:
            require_content(image, small)
        except ImageError as error:
            raise NoKnee(str(error)) from None
        knees = self._search(small)
        if (best := knees[0].score if knees else 0) < _CERTAIN:
            for turns, pose in ((1, "on its side"), (3, "on its side"), (2, "upside down")):
                turned = self._search(np.ascontiguousarray(np.rot90(small, turns)))
                if turned and turned[0].score > best:
                    raise NotUpright(f"no upright knee: it seems to be {pose}; turn the picture")
        if not knees:
            raise NoKnee("no knee: this does not look like a frontal knee radiograph")
        if len(knees) > 2:
            raise NoKnee(f"too many knees: {len(knees)} in one picture; crop it to one or two")
        factors = np.tile(np.divide(image.shape, small.shape)[::-1], 2)
        found = []
        for knee in knees:
            frame = Box(*(factors * knee.box).round(3).tolist())
            if (side := round(max(frame.size))) < _LEAST_FRAME:
                raise NoKnee(f"too small: the knee spans {side} pixels, and needs {_LEAST_FRAME}")
            half = _half(frame, width)
            found.append(
                Knee(frame, knee.negative, half, bool(half) and _is_faced(knee.box, small))
            )
        return sorted(found)


_COMPILING = threading.Lock()


def shipped_locator(precision: str = "fp32") -> Locator:
    with _COMPILING:
        return _compiled(precision)


@cache
def _compiled(precision: str) -> Locator:
    from kneeoa.runtime import Graph

    return Locator(Graph(GRAPH, load_file(WEIGHTS), precision))
