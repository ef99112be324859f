"""FracAtlas's films for the locator: those held out, their labels, and views of them.

Its authors say which films show a leg, and in which view. The frames are model-labelled.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scenes import SIDE, Example, Scenes
from surgery import JOINT_LINE, altered

from kneeoa.imaging.boxes import Box
from kneeoa.imaging.images import read_image
from kneeoa.imaging.locator import Image, Locator, Sighting, working_copy
from kneeoa.spreadsheet import read_csv

# Neighbouring numbers can be one patient's, so they are held out in runs.
_RUN, _ONE_IN = 50, 5
_SURE = 0.9


class Listed(NamedTuple):
    """`kind` is `no leg`, `frontal leg` or `other leg`."""

    path: Path
    kind: str


def listed(folder: Path, held_out: bool) -> list[Listed]:
    films = []
    for row in read_csv(folder / "dataset.csv"):
        path, view = folder / "images" / row["image_id"], ("other", "frontal")[int(row["frontal"])]
        if (int(path.stem[3:]) // _RUN % _ONE_IN == 0) == held_out:
            films.append(Listed(path, f"{view} leg" if int(row["leg"]) else "no leg"))
    return films


@dataclass
class Labelled:
    """`lures` are the places that the locator took for something like a knee, and are none."""

    pixels: NDArray[np.uint8]
    knees: list[Box]
    lures: list[Box]


def _square(frame: Box) -> Box:
    """The films' pixels are square. Left to itself, the locator frames these knees too tall."""
    (x, y), (width, height) = frame.centre, frame.size
    return Box.around(x, y + JOINT_LINE * (height - width), width, width)


def _knees(kind: str, seen: list[Sighting]) -> list[Box] | None:
    """None where the locator and the authors' labels leave doubt."""
    if kind == "no leg":
        return []
    if kind == "other leg":  # Some frontal films are listed as lateral.
        return None if seen and seen[0].score > _SURE else []
    sizes = [max(sighting.box.size) for sighting in seen] or [1]
    plain = all(s.score > _SURE and not s.negative and s.replaced < 0.5 for s in seen)
    return [s.box for s in seen] if plain and max(sizes) < 1.25 * min(sizes) else None


def label(film: Listed, locator: Locator) -> Labelled | None:
    image = working_copy(read_image(film.path))
    if (knees := _knees(film.kind, seen := locator.survey(image))) is None:
        return None
    lures = [s.box for s in seen if s.box not in knees]
    return Labelled(image.astype(np.uint8), [*map(_square, knees)], lures)


def _busy_place(pixels: NDArray[np.uint8], rng: np.random.Generator) -> tuple[float, float]:
    """More likely where there is much detail, as in a joint. The film's rim is passed over."""
    detail = cv2.resize(
        np.abs(cv2.Laplacian(pixels[::2, ::2], cv2.CV_32F)), (16, 16), None, 0, 0, 3
    )
    odds = np.pad(detail[1:-1, 1:-1].astype(float) ** 2 + 1e-6, 1).ravel()
    row, column = np.divmod(rng.choice(odds.size, p=odds / odds.sum()), 16) + rng.random(2)
    return column * pixels.shape[1] / 16, row * pixels.shape[0] / 16


def _window(film: Labelled, scenes: Scenes) -> Box:
    """The whole film, a close look at a knee or a lure, or any part."""
    rng, whole, kind = scenes.rng, Box.of(film.pixels), scenes.rng.random()
    places = film.knees or film.lures
    if kind < 0.22:
        side, centre, slip = max(whole.size) * scenes.factor(0.85, 1.1), whole.centre, 0.05
    elif places and kind < (1 if film.knees else 0.7):
        box, close = places[int(rng.integers(len(places)))], scenes.chance(0.65)
        side = max(box.size) * (scenes.factor(0.95, 1.8) if close else scenes.factor(1.2, 4))
        centre, slip = box.centre, 0.05 if close else 0.22
    else:
        side = max(whole.size) * scenes.factor(0.15, 0.6)
        centre, slip = _busy_place(film.pixels, rng), 0.02
    x, y = (centre + rng.normal(0, slip * side, 2)).clip(0, whole.size).tolist()
    aspect = scenes.factor(0.9, 1.1)
    return Box.around(x, y, side * aspect, side / aspect)


def _seen_through(image: Image, window: Box, degrees: float, flip: bool) -> tuple[Image, Image]:
    """The scene, and the matrix from the film's pixels to shares of the scene's side."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    turn = np.array([[cos, sin], [-sin, cos]]) / window.size * [[-1 if flip else 1], [1]]
    matrix = np.c_[turn, 0.5 - turn @ window.centre]
    blur = max(0.35 * window.size[0] / SIDE, 0.01)
    image = np.asarray(cv2.GaussianBlur(image, (0, 0), blur), np.float32)
    scene = cv2.warpAffine(image, SIDE * matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(scene, np.float32), matrix


def draw(film: Labelled, scenes: Scenes) -> Example:
    rng, window, knees = scenes.rng, _window(film, scenes), []
    upright = scenes.chance(0.9 if film.knees else 0.5)
    # Turned any way, a bent knee seen from the side stands in for a straight one.
    other = 90 * rng.integers(1, 4) if film.knees else rng.uniform(0, 360)
    degrees = rng.normal(0, 4) + (0 if upright else other)
    image = np.divide(film.pixels, 255, dtype=np.float32)
    scene, matrix = _seen_through(image, window, degrees, scenes.chance(0.5))

    def moved(box: Box) -> Box:
        return Box.around(*(matrix @ [*box.centre, 1]), *np.divide(box.size, window.size))

    for frame in map(moved, film.knees * upright):
        scene, replaced = altered(scene, Box(*(edge * SIDE for edge in frame)), rng)
        knees.append((frame, replaced))
    picture = np.clip(moved(Box.of(image)) if upright else (0, 0, 1, 1), 0, 1)
    if scenes.chance(0.3):
        inner = scenes.cropped(knees[0][0] if knees else Box.around(0.5, 0.5, 0.7, 0.7))
        both = np.r_[np.maximum(picture, inner)[:2], np.minimum(picture, inner)[2:]]
        picture = both if (both[2:] - both[:2]).min() > 0.15 else picture
    return scenes.example(scene, knees, Box(*picture.tolist()))
