"""Training pictures for the locator: knee crops in random surroundings, and things that are not.

A crop's own frame is its label, so nobody has to draw boxes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from surgery import JOINT_LINE, altered

from kneeoa.imaging.boxes import Box
from kneeoa.imaging.handling import lettered
from kneeoa.imaging.locator import CELL, VIEW, Image, view
from kneeoa.training.appearance import flattened

SIDE, CELLS = 144, VIEW // CELL
_Y, _X = (np.mgrid[:SIDE, :SIDE].astype(np.float32) + 0.5) / SIDE
_CELL_Y, _CELL_X = np.mgrid[:CELLS, :CELLS] + 0.5
_FAKES = ("turned", "turned", "shaft", "twin", "narrow", "warped", "detail")
# A view, its target cells, and each cell's weight for each target.
Example = tuple[Image, Image, Image]


def targets_for(knees: Sequence[tuple[Box, bool]], picture: Box) -> tuple[Image, Image]:
    """The cells and their weights, for frames with whether each knee is replaced."""
    targets, weights = np.zeros((2, 8, CELLS, CELLS), np.float32)
    weights[0] = 1
    for box, replaced in knees:
        (x, y), (width, height) = box.centre, box.size
        joint = y + JOINT_LINE * height
        # How far the picture reaches from the joint's middle: sideways, and up and down.
        across = min(x - picture.left, picture.right - x) / width
        down = min(joint - picture.top, picture.bottom - joint) / height
        if across < 0 or down < -0.1:
            continue
        offsets = np.stack([x * CELLS - _CELL_X, y * CELLS - _CELL_Y])
        distance = np.abs(offsets).max(axis=0)
        weights[0, distance < 2] = 0
        near, whole = distance < 1.3, across > 0.35 and down > 0.09
        cut_off = across < 0.28 or down < 0.04
        targets[7, near], weights[7, near] = cut_off, whole or cut_off
        if across > 0.18 and down > 0:
            targets[0, distance < 0.8] = weights[0, distance < 0.8] = weights[1:7, near] = 1
            targets[1:3, near] = offsets[:, near]
            targets[3:5, near] = np.log([[width], [height]])
            targets[6, near] = replaced
    return targets, weights


@dataclass
class Scenes:
    """Lengths are shares of the scene's side. `knees` are upright positives, framed alike."""

    knees: Sequence[NDArray[np.uint8]]
    photographs: Sequence[NDArray[np.uint8]]
    rng: np.random.Generator

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def factor(self, low: float, high: float) -> float:
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def _any(self, pictures: Sequence[NDArray[np.uint8]]) -> Image:
        return np.divide(pictures[int(self.rng.integers(len(pictures)))], 255, dtype=np.float32)

    def _field(self, across: int, down: int) -> Image:
        """Smooth noise with about this many bumps."""
        coarse = self.rng.standard_normal((down, across), np.float32)
        return np.asarray(cv2.resize(coarse, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC))

    def _sample(self, source: Image, u: Image, v: Image) -> Image:
        """The source at coordinates that run from -0.5 to 0.5 across it."""
        x, y = ((p + 0.5) * n - 0.5 for p, n in zip((u, v), source.shape[::-1], strict=True))
        maps = x.astype(np.float32), y.astype(np.float32)
        found = cv2.remap(source, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        return np.asarray(found, np.float32)

    def _coordinates(self, box: Box, degrees: float) -> tuple[Image, Image]:
        x, y = (_X - box.centre[0]) / box.size[0], (_Y - box.centre[1]) / box.size[1]
        cos, sin = float(np.cos(np.radians(degrees))), float(np.sin(np.radians(degrees)))
        return (cos * x + sin * y) * int(self.rng.choice([-1, 1])), cos * y - sin * x

    def _clutter(self) -> Image:
        rng, kind = self.rng, self.rng.random()
        if kind < 0.5:
            box = Box.around(*rng.uniform(0.2, 0.8, 2).tolist(), *[self.factor(0.8, 4)] * 2)
            photograph = self._any(self.photographs)
            return self._sample(photograph, *self._coordinates(box, rng.uniform(0, 360)))
        field = self._field(*(round(self.factor(2, SIDE if kind < 0.65 else 14)) for _ in "xy"))
        if kind > 0.75:  # Bright shapes with dark gaps between them, as bones are.
            field = np.tanh(np.abs(field + rng.normal(0, 0.5)) * self.factor(1, 12)) * 2
            field += self._field(3, 3) * 0.5 + self._field(30, 30) * rng.uniform(0, 0.2)
        return np.asarray((0.4 + 0.2 * field).clip(0, 1), np.float32)

    def _limb(self, scene: Image, source: Image, box: Box, fake: str, pasted: bool) -> Image:
        """Draws a knee, or a `fake` made of one, as a pasted square or with the limb continued."""
        rng, degrees = self.rng, self.rng.normal(0, 9) * self.chance(0.6)
        if fake in ("turned", "shaft", "detail", "warped"):
            quarters = rng.integers(fake == "turned", 4)
            degrees = 90 * float(quarters) + 2.5 * degrees
        u, v = self._coordinates(box, degrees)
        if fake == "narrow":
            u *= rng.uniform(2, 3.5)
        if pasted:
            cover = ((np.abs(u) < 0.5) & (np.abs(v) < 0.5)).astype(np.float32)
        else:
            skin = rng.uniform(0.5, 0.95) + rng.normal(0, 0.1) * v
            cover = ((skin - np.abs(u - rng.normal(0, 0.04))) / rng.uniform(0.05, 0.3)).clip(0, 1)
            u = u * (1 + rng.uniform(0, 0.9) * (np.abs(v) - 0.45).clip(0, 0.5))
            # Where the real pixels end must not give the frame away.
            v = v.clip(-rng.uniform(0.3, 0.49), rng.uniform(0.33, 0.49))
        end = int(rng.choice([-1, 1]))
        if fake == "shaft":
            v = 0.35 * end + 0.3 * v
        elif fake == "twin":
            v[:] = JOINT_LINE + end * (np.abs(v) + rng.uniform(0, 0.12))
        elif fake == "detail":
            u, v = u / 2.6 + end * rng.uniform(0.15, 0.35), v / 2.6 + rng.normal(0.05, 0.1)
        elif fake == "warped":
            u, v = u + 0.3 * self._field(4, 4), v + 0.3 * self._field(4, 4)
        knee = self._sample(source, u.clip(-0.49, 0.49), v)
        floor = rng.uniform(0, 0.5) * (not pasted)
        return np.asarray(scene + cover**0.6 * (floor + (1 - floor) * knee - scene), np.float32)

    def _expose(self, scene: Image) -> Image:
        rng = self.rng
        if self.chance(0.15):  # Bone that is burnt out to white is no metal.
            scene = scene / max(float(np.quantile(scene, rng.uniform(0.8, 0.99))), 0.1)
        scene = scene.clip(0, 1) ** self.factor(0.6, 1.7)
        for _ in range(rng.integers(1, 4) * self.chance(0.25)):  # Markers, rulers and screws.
            start = rng.integers(SIDE, size=2)
            end = start + rng.normal(0, 12, 2).astype(int)
            cv2.line(scene, start.tolist(), end.tolist(), (1.0,), int(rng.integers(1, 4)))
        if self.chance(0.15):
            text, place = str(rng.choice(["L", "R", "AP STANDING"])), (rng.random(), rng.random())
            scene = lettered(scene, text, place, rng.uniform(0.1, 0.2) / len(text) ** 0.4, 1.2)
        if self.chance(0.35):
            scene = flattened(scene, rng.uniform(0.4, 1), rng.uniform(9, 50))
        if self.chance(0.7):
            blurred = cv2.GaussianBlur(scene, (0, 0), rng.uniform(0.7, 3))
            scene = scene + rng.uniform(-0.5, 2) * (scene - blurred)
            scene += self._field(SIDE, SIDE) * rng.uniform(0, 0.03)
            scene += self._field(2, 2) * rng.uniform(0, 0.08)
        return np.asarray(scene, np.float32)

    def _layout(self) -> tuple[list[Box], Box]:
        """The knees' frames, and the part of the view that the picture fills."""
        rng, kind, whole = self.rng, self.rng.random(), Box(0, 0, 1, 1)
        if kind < 0.12:
            return [whole], whole
        centred = kind < 0.55
        size = self.factor(0.55, 1.1) if centred else self.factor(0.16, 1.2)
        x, y = (rng.normal(0.5, 0.06, 2) if centred else rng.uniform(0.1, 0.9, 2)).tolist()
        aspect = self.factor(0.83, 1.2) if self.chance(0.5) else 1
        boxes = [Box.around(x, y, size * aspect, size / aspect)]
        if self.chance(0.4):
            x += size * aspect * rng.uniform(1, 1.7) * (1 if x < 0.5 else -1)
            boxes.append(Box.around(x, y + rng.normal(0, 0.1 * size), *boxes[0].size))
        return boxes, whole if self.chance(0.35) else self.cropped(boxes[0])

    def cropped(self, box: Box) -> Box:
        """A picture that ends near the frame, now and then within the joint."""
        reach = self.rng.uniform([0.42, 0.1, 0.42, 0.15], [1.6, 0.9, 1.6, 0.9])
        if self.chance(0.25):
            edge = self.rng.integers(4)
            past_joint = self.rng.uniform(-0.06, 0.12) + (edge - 2) * JOINT_LINE
            reach[edge] = past_joint if edge % 2 else self.rng.uniform(0.08, 0.44)
        edges = np.tile(box.centre, 2) + reach * (box.size * 2) * [-1, -1, 1, 1]
        return Box(*edges.clip(0, 1).tolist())

    def example(self, scene: Image, knees: Sequence[tuple[Box, bool]], picture: Box) -> Example:
        targets, weights = targets_for(knees, picture)
        left, top, right, bottom = Box(*(edge * SIDE for edge in picture)).within(scene)
        image = self._expose(scene.astype(np.float32))[top:bottom, left:right]
        given, inverted = view(image, Box(-left, -top, SIDE - left, SIDE - top))
        # The rule that inverts a view errs on some films, and the network must see such errors.
        erring = self.chance(0.25)
        targets[5] = inverted != erring
        return -given if erring else given, targets, weights

    def draw(self) -> Example:
        rng, (boxes, picture), knees = self.rng, self._layout(), []
        if cluttered := self.chance(0.12):
            scene, boxes = self._clutter(), boxes * self.chance(0.1)
        else:
            scene = np.full((SIDE, SIDE), rng.choice([0, 0, rng.uniform(0, 0.3), rng.random()]))
        fake = str(rng.choice(_FAKES)) if self.chance(0.18) else ""
        pasted = cluttered or boxes == [picture] or self.chance(0.3)
        for box in boxes:
            source, replaced = altered(source := self._any(self.knees), Box.of(source), rng)
            scene = self._limb(scene, source, box, fake, pasted)
            knees += [] if fake else [(box, replaced)]
        return self.example(scene, knees, picture)
