"""Drawing onto real knees: prostheses, metal that leaves the joint in place, and a closed joint.

Lengths are shares of the knee's frame. `u` runs across from its middle, `v` down from the joint.
"""

from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from kneeoa.imaging.boxes import Box

JOINT_LINE = 0.07  # below the frame's centre
Image = NDArray[Any]
Change = Literal["prosthesis", "fixation", "closed joint"]
Rng = np.random.Generator


def _grid(image: Image) -> list[Image]:
    return list(np.indices(image.shape, np.float32))


def _joint_row(image: Image, frame: Box) -> float:
    """The darkest row across the condyles, near where the joint usually is."""
    (x, y), (width, height) = frame.centre, frame.size
    near = Box.around(x, y + JOINT_LINE * height, 0.6 * width, 0.16 * height)
    left, top, right, bottom = near.within(image)
    levels = image[top:bottom, left:right].mean(axis=1)
    return top + float(np.argmin(levels - np.linspace(levels[0], levels[-1], len(levels))))


def _slab(u: Image, v: Image, half: float, top: float, bottom: float, power: float = 4) -> Image:
    """A shape between an ellipse (`power` 2) and a rectangle."""
    across, down = np.abs(u) / half, np.abs(2 * v - top - bottom) / (bottom - top)
    return np.asarray(across.clip(0, 2) ** power + down.clip(0, 2) ** power < 1, np.float32)


def _femoral(u: Image, v: Image, half: float, rng: Rng) -> Image:
    """Two condyles with a notch between them, and the shield in front. It ends at v = 0."""
    lean, notch = rng.uniform(-0.07, 0.07), rng.uniform(0.04, 0.1)
    tapered = u * (1 - v.clip(-0.4, 0) * rng.uniform(0, 0.7))
    condyles = _slab(tapered, v, half, -rng.uniform(0.2, 0.4), 0, rng.uniform(3, 7))
    top, width = -rng.uniform(0.3, 0.58), half * rng.uniform(0.45, 0.85)
    shield = _slab(u - lean, v + lean * u, width, top, -0.02, rng.uniform(2, 3.5))
    stem = _slab(u, v, rng.uniform(0.05, 0.09), -0.9, -0.1, 8) * (rng.random() < 0.1)
    gap = _slab(u, v, notch, -rng.uniform(0.01, 0.16), 0.1, rng.uniform(2, 6))
    return np.asarray(np.maximum.reduce([condyles, shield, stem]) * (1 - gap), np.float32)


def _tibial(u: Image, v: Image, half: float, depth: float, rng: Rng) -> Image:
    """A tray that begins at v = 0, with a stem, wings or pegs."""
    thick, stem = rng.uniform(0.02, 0.06) + rng.uniform(0, 0.27) ** 2, rng.uniform(0.04, 0.1)
    parts = [_slab(u, v, half, 0, thick, rng.uniform(2.5, 10))]
    if rng.random() < 0.85:
        parts.append(_slab(u * (1 + v * rng.uniform(0, 2)), v, stem * depth / 0.25, 0, depth))
    if rng.random() < 0.6:
        wings = np.abs(u) / (half * rng.uniform(0.4, 0.85)) + v / (depth * rng.uniform(0.6, 1.1))
        parts.append(np.asarray((wings < 1) & (v > thick / 2), np.float32))
    if rng.random() < 0.2:
        parts.append(_slab(np.abs(u) - 0.6 * half, v, 0.03, 0, thick + 0.08))
    if rng.random() < 0.1:
        parts.append(_slab(u, v, 0.06, 0, 0.9, 8))
    return np.asarray(np.maximum.reduce(parts), np.float32)


def _prosthesis(u: Image, v: Image, rng: Rng) -> tuple[Image, Image]:
    """The metal, and where the plastic between its parts takes the place of bone."""
    above, below = rng.uniform([-0.01, -0.005], [0.07, 0.07]).tolist()
    if rng.random() < 0.2:  # One compartment.
        u, half = u - rng.choice([-1, 1]) * rng.uniform(0.17, 0.26), rng.uniform(0.12, 0.17)
        top = _slab(u, v + above, half * rng.uniform(0.65, 0.9), -rng.uniform(0.15, 0.3), 0, 2.7)
        bottom = _tibial(u, v - below, half, rng.uniform(0.07, 0.13), rng) * (v < 0.25)
    else:
        half = rng.uniform(0.29, 0.44)
        top = _femoral(u - rng.normal(0, 0.015), v + above, half * rng.uniform(0.85, 1.02), rng)
        bottom = _tibial(u, v - below, half, rng.uniform(0.16, 0.34), rng) * (rng.random() < 0.94)
    return np.maximum(top, bottom), _slab(u, v, half + 0.03, -above - 0.04, below + 0.03, 8)


def _fixation(u: Image, v: Image, rng: Rng) -> Image:
    """Screws and staples, perhaps with a plate, a nail or a loop of wire."""
    end, side, kind = rng.choice([-1, 1]), rng.choice([-1, 1]), rng.random()
    parts = []
    for _ in range(rng.integers(1, 6)):
        angle = rng.normal(0, 0.15) if kind < 0.45 else rng.uniform(0, np.pi)
        x, y = u - rng.normal(0, 0.13), v - end * rng.uniform(0.07, 0.45)
        along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
        length, width = rng.uniform(0.06, 0.35), rng.uniform(0.008, 0.028)
        parts.append(_slab(along, across, length, -width, width * rng.choice([1, 2]), 6))
        if rng.random() < 0.3:
            parts.append(_slab(np.abs(along) - length, across, 0.012, 0, 0.12))
    if kind < 0.25:
        edge = side * (0.36 - 0.35 * (end * v).clip(0, 0.45))
        parts.append(_slab(u - edge, end * v, rng.uniform(0.02, 0.06), 0.03, 1.2, 8))
    elif kind < 0.4:
        parts.append(_slab(u, end * v, rng.uniform(0.04, 0.07), rng.uniform(0.03, 0.15), 1.5, 8))
    elif kind > 0.85:
        parts.append(_slab(u, v, 0.15, -0.45, -0.1, 2) - _slab(u, v, 0.135, -0.435, -0.115, 2))
    return np.asarray(np.maximum.reduce(parts), np.float32)


def _with_metal(image: Image, metal: Image, bone: float, rng: Rng) -> Image:
    """Metal is the brightest thing in a film, and may leave the bone dim."""
    dimmed = image * min(rng.uniform(0.4, 0.92) / max(bone, 0.05), 2)
    shading = cv2.resize(rng.normal(0, rng.uniform(0, 0.05), (7, 7)), image.shape[::-1])
    level = 1 + shading + rng.uniform(0, 0.4) * (dimmed - dimmed.mean() - 0.2)
    return np.asarray((dimmed + metal * (level - dimmed)).clip(0, 1), np.float32)


def _noise(image: Image, cells: int, rng: Rng) -> Image:
    coarse = rng.standard_normal((max(2, cells),) * 2, np.float32)
    return cv2.resize(coarse, image.shape[::-1], interpolation=cv2.INTER_CUBIC)


def _closed(image: Image, u: Image, v: Image, height: float, rng: Rng) -> Image:
    """The femur sinks onto the tibia, which may slip and lean. The bone grows ragged and dense."""
    worn, frames, (rows, columns) = rng.random(), len(image) / height, _grid(image)
    side = (rng.uniform(0.6, 1.2) + rng.uniform(-2, 2) * u).clip(0, 1)
    near, below = np.exp(-((v / 0.12) ** 2)), np.tanh(v / 0.012)
    lift = side * rng.uniform(0.02, 0.07) * below + worn * rng.normal(0, 0.1) * u * near
    lift += worn * 0.012 * near * _noise(image, round(12 * frames), rng)
    slip = worn * (below + 1) * (rng.normal(0, 0.02) + rng.normal(0, 0.08) * v.clip(0, 0.6))
    maps = (
        (at + height * shift).astype(np.float32) for at, shift in ((columns, slip), (rows, lift))
    )
    sunk = cv2.remap(image, next(maps), next(maps), 1, borderMode=cv2.BORDER_REFLECT)
    # What is left of the joint space, as a dark line, is seldom so dark.
    filled = cv2.morphologyEx(sunk, cv2.MORPH_CLOSE, np.ones((round(height / 14) | 1, 1), "u1"))
    sunk = sunk + side * near * rng.uniform(0, 0.9) * (filled - sunk)
    mottled = worn * 0.05 * _noise(image, round(30 * frames), rng)
    dense = near * np.exp(-((u / 0.38) ** 6)) * (side * rng.uniform(0, 0.25) + mottled)
    return np.asarray(sunk * (1 + dense), np.float32).clip(0, 1)


def drawn(what: Change, image: Image, frame: Box, rng: Rng) -> Image:
    """`image` is a positive with greys from 0 to 1."""
    (width, height), (rows, columns) = frame.size, _grid(image)
    u = (columns - frame.centre[0]) / width - rng.normal(0, 0.015)
    v = (rows - _joint_row(image, frame)) / height
    if what == "closed joint":
        return _closed(image, u, v, height, rng)
    left, top, right, bottom = frame.within(image)
    part, tilt = image[top:bottom, left:right], rng.normal(0, 0.05)
    soft, bone = np.percentile(part, [rng.uniform(25, 60), 98]).tolist()
    u, v = u + tilt * v, v - tilt * u
    if what == "prosthesis":
        metal, plastic = _prosthesis(u, v, rng)
        plastic = np.asarray(cv2.GaussianBlur(plastic, (0, 0), 0.015 * width), np.float32)
        image = image + plastic * rng.uniform(0.5, 1) * (soft - image)
    else:
        metal = _fixation(u, v, rng)
    metal = np.asarray(cv2.GaussianBlur(metal, (0, 0), rng.uniform(0.4, 1)), np.float32)
    return _with_metal(image, metal, bone, rng)


def altered(image: Image, frame: Box, rng: Rng) -> tuple[Image, bool]:
    """Perhaps changed, and whether its knee is now replaced."""
    if (kind := rng.random()) > 0.65:
        return image, False
    what: Change = "closed joint" if kind > 0.35 else "fixation" if kind > 0.2 else "prosthesis"
    return drawn(what, image, frame, rng), what == "prosthesis"
