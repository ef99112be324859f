"""Finding the knees in a picture, each framed as kneeKL224's are."""

import math
import threading
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from kneeoa.imaging.boxes import Box, Knee, cut, shrunk
from kneeoa.imaging.content import inside_border
from kneeoa.imaging.images import ImageError
from kneeoa.imaging.preprocessing import is_negative, require_content
from kneeoa.storage import SHIPPED

Image = NDArray[np.float32]
VIEW, CELL = 96, 16
GRAPH, WEIGHTS = SHIPPED / "locator.onnx", SHIPPED / "locator.safetensors"
# Scores that earn a closer look, that then pass as a knee, and that need no further check.
_WORTH_A_LOOK, _SURE, _CERTAIN = 0.1, 0.9, 0.98
# The scores above which a knee is replaced, and cut off. The network has seen only drawn
# prostheses, so real ones get the benefit of the doubt.
_REPLACED, _CUT_OFF, _SURE_IF_REPLACED = 0.3, 0.5, 0.5
# A look at the whole picture shows the knees whose frame spans this share of it.
_IN_SIGHT = 0.18
_CONTEXT = 1.4
_WORKING_SIZE = 512
_MOST_LOOKS = 6
_LEAST_FRAME = 56


class NoKnee(ImageError):
    """A readable picture that shows nothing to grade."""


class NotUpright(NoKnee):
    """A knee on its side or upside down."""


class Sighting(NamedTuple):
    score: float
    box: Box
    negative: bool
    replaced: float
    cut_off: float

    @property
    def is_knee(self) -> bool:
        return self.score >= (_SURE_IF_REPLACED if self.replaced > _REPLACED else _SURE)

    @property
    def is_whole(self) -> bool:
        return self.is_knee and self.cut_off < _CUT_OFF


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


def _distinct(sightings: list[Sighting]) -> list[Sighting]:
    """The best sighting of each place, best first."""
    kept: list[Sighting] = []
    for sighting in sorted(sightings, reverse=True):
        if not any(_same(sighting.box, other.box) for other in kept):
            kept.append(sighting)
    return kept


def _is_tidy(box: Box, picture: Box) -> bool:
    """Whether the picture is already the frame, give or take kneeKL224's own variety."""
    side = picture.size[0]
    near = math.dist(box.centre, picture.centre) < 0.12 * side
    return picture.is_square and near and all(0.82 < own / side < 1.25 for own in box.size)


def _leans_left(image: Image) -> bool:
    """True of either a picture or its mirror image, whatever its grey scale."""
    edges = np.abs(np.diff(image, axis=0)).sum(axis=0, dtype=np.float64)
    return bool(edges @ np.linspace(-1, 1, len(edges)) < 0)


def _half(frame: Box, width: int) -> str:
    offset = (frame.centre[0] - width / 2) / frame.size[0]
    return "" if abs(offset) < 0.4 else "left" if offset < 0 else "right"


def working_copy(image: Image) -> Image:
    return shrunk(image, _WORKING_SIZE)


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

    def _look(self, image: Image, window: Box) -> list[Sighting]:
        given, inverted = view(image, window)
        cells = self._network(given[None, None])[0].astype(float)
        rows, columns = np.nonzero(cells[0] > math.log(_WORTH_A_LOOK / (1 - _WORTH_A_LOOK)))
        own, side = cells[:, rows, columns], window.size[0]
        across, down, wide, high, dark = own[1:6]
        scores, replaced, cut_off = (1 + np.tanh(own[[0, 6, 7]] / 2)) / 2
        x = window.left + (columns + 0.5 + across) * side * CELL / VIEW
        y = window.top + (rows + 0.5 + down) * side * CELL / VIEW
        boxes = [*map(Box.around, x, y, side * np.exp(wide), side * np.exp(high), strict=True)]
        found, negatives = [], ((dark > 0) != inverted).tolist()
        every = map(Sighting, scores, boxes, negatives, replaced, cut_off, strict=True)
        for best in _distinct([*every]):
            # A soft argmax: the cells that see this knee vote on its frame and its state.
            votes = scores * [_same(box, best.box) for box in boxes]
            *box, metal, edge = np.average(np.c_[boxes, replaced, cut_off], 0, votes).tolist()
            found.append(Sighting(best.score, Box(*box), best.negative, metal, edge))
        return found

    def _glance(self, image: Image) -> list[Sighting]:
        return self._look(image, Box.around(*Box.of(image).centre, *[max(image.shape)] * 2))

    def _look_at(self, image: Image, box: Box) -> Sighting | None:
        side = _CONTEXT * math.sqrt(math.prod(box.size))
        seen = self._look(image, Box.around(*box.centre, side, side))
        return next((sighting for sighting in seen if _same(sighting.box, box)), None)

    def _close_look(self, image: Image, box: Box) -> list[Sighting]:
        """Centres the view on a candidate, twice. In doubt, its mirror image has half the say."""
        if not (first := self._look_at(image, box)) or not (
            seen := self._look_at(image, first.box)
        ):
            return []
        if seen.score < _CERTAIN:
            flipped = np.ascontiguousarray(image[:, ::-1])
            other = self._look_at(flipped, seen.box.mirrored(image.shape[1]))
            seen = seen._replace(score=(seen.score + (other.score if other else 0)) / 2)
        return [seen]

    def _closer(self, image: Image, candidates: list[Sighting]) -> list[Sighting]:
        boxes = [candidate.box for candidate in _distinct(candidates)[:_MOST_LOOKS]]
        return _distinct([found for box in boxes for found in self._close_look(image, box)])

    def _in_parts(self, image: Image) -> list[Sighting]:
        return [seen for window in _windows(Box.of(image)) for seen in self._look(image, window)]

    def survey(self, image: Image) -> list[Sighting]:
        """All that resembles a knee of any size, best first."""
        return self._closer(image, self._glance(image) + self._in_parts(image))

    def _search(self, image: Image, small_too: bool) -> list[Sighting]:
        """The knees and what may be one, best first."""
        picture, seen = Box.of(image), self._glance(image)
        if seen and seen[0].is_knee and _is_tidy(seen[0].box, picture):
            return [seen[0]._replace(box=picture)]
        found = self._closer(image, seen)
        whole = [knee for knee in found if knee.is_whole]
        largest = max((max(knee.box.size) for knee in whole), default=0)
        if small_too and largest < _IN_SIGHT * max(image.shape):
            found += self._closer(image, self._in_parts(image))
        elif len(whole) == 1 and _half(whole[0].box, image.shape[1]):
            found += self._close_look(image, whole[0].box.mirrored(image.shape[1]))
        return [
            k._replace(box=picture) if _is_tidy(k.box, picture) else k for k in _distinct(found)
        ]

    def _upright(self, image: Image) -> list[Sighting]:
        """The `_search` of a picture that shows one or two whole knees."""
        seen = self._search(image, small_too=True)
        if (best := seen[0].score if seen else 0) < _CERTAIN:
            for turns, pose in ((1, "on its side"), (3, "on its side"), (2, "upside down")):
                turned = self._search(np.ascontiguousarray(np.rot90(image, turns)), small_too=False)
                if turned and turned[0].score > max(best, _SURE):
                    raise NotUpright(f"no upright knee: it seems to be {pose}; turn the picture")
        if not any(knee.is_knee for knee in seen):
            raise NoKnee("no knee: this does not look like a frontal knee radiograph")
        if not (count := sum(knee.is_whole for knee in seen)):
            raise NoKnee("cut off: part of the joint lies outside the picture")
        if count > 2:
            raise NoKnee(f"too many knees: {count} in one picture; crop it to one or two")
        return seen

    def find(self, image: Image) -> list[Knee]:
        """One or two knees, from the picture's left to its right.

        Raises:
            NoKnee: The message says what the picture shows instead.
        """
        left, top, right, bottom = field = inside_border(image)
        small = working_copy(inner := image[top:bottom, left:right])
        try:
            require_content(image, small)
        except ImageError as error:
            raise NoKnee(str(error)) from None
        # A picture and its mirror image are searched as one, and so get the same frames. It is
        # flipped before it is shrunk, since shrinking rounds each way differently.
        mirror, found = _leans_left(small), []
        factors = np.tile(np.divide(inner.shape, small.shape)[::-1], 2)
        seen = self._upright(working_copy(np.asarray(cv2.flip(inner, 1))) if mirror else small)
        for knee in (knee for knee in seen if knee.is_whole):
            box = knee.box.mirrored(small.shape[1]) if mirror else knee.box
            frame = Box(*(factors * box + (left, top) * 2).round(1).tolist())
            if (side := round(max(frame.size))) < _LEAST_FRAME:
                raise NoKnee(f"too small: the knee spans {side} pixels, and needs {_LEAST_FRAME}")
            half = _half(frame, image.shape[1])
            faced = any(abs(o.box.centre[0] - knee.box.centre[0]) > box.size[0] * 0.8 for o in seen)
            found.append(Knee(frame, knee.negative, half, faced, knee.replaced > _REPLACED, field))
        return sorted(found)


_COMPILING = threading.Lock()


def shipped_locator(precision: str = "fp32") -> Locator:
    with _COMPILING:
        return _compiled(precision)


@cache
def _compiled(precision: str) -> Locator:
    from kneeoa.runtime import Graph

    return Locator(Graph(GRAPH, load_file(WEIGHTS), precision))
