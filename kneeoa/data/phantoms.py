"""Procedurally drawn knees, for trying the framework without data."""

from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image

from kneeoa.storage import cache_folder, write_text
from kneeoa.tasks import GRADES

# Its presence marks a folder's images, and all that comes of them, as synthetic.
MARKER = ".synthetic"
_VERSION = 1
_GRADE_SHARES = (0.3, 0.18, 0.2, 0.18, 0.14)


def draw_knee(grade: int, rng: np.random.Generator, size: int = 128) -> NDArray[np.uint8]:
    """A frontal knee whose joint space, osteophytes and sclerosis follow the grade.

    Severity scatters round the grade, so neighbouring grades overlap as they do for readers.
    """
    severity = float(np.clip(grade + rng.normal(0, 0.35), 0, 4.4)) / 4
    rows, columns = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j] / rng.uniform(0.92, 1.08)
    x = (columns - rng.normal(0, 0.03)) * rng.choice([-1, 1])
    y = rows - rng.normal(0.14, 0.025) + rng.normal(0, 0.04) * x

    def bump(distance: NDArray[np.float64], width: float) -> NDArray[np.float64]:
        return np.exp(-((distance / width) ** 2))

    def inside(depth: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.clip(0.5 + depth * size / 3, 0, 1)

    medial = 0.5 + 0.5 * np.tanh(4 * x)
    space = rng.normal(0.17, 0.008) * (1 - severity * (0.4 + 0.5 * medial))
    plateau = 0.05 - 0.08 * bump(np.abs(x) - 0.07, 0.07)
    condyles = 0.05 - space - 0.16 * bump(x, 0.19) - 0.9 * np.maximum(np.abs(x) - 0.5, 0) ** 2
    spur = 0.17 * max(severity - 0.15, 0) * (0.5 + 0.5 * medial)
    femur_width = 0.4 + 0.32 * bump(y + 0.25, 0.5) + spur * bump(y - condyles + 0.04, 0.06)
    tibia_width = 0.36 + 0.36 * bump(y - 0.1, 0.42) + spur * bump(y - 0.09, 0.06)
    femur = inside(condyles - y) * inside(femur_width - np.abs(x))
    tibia = inside(y - plateau) * inside(tibia_width - np.abs(x))
    fibula = inside(0.13 - np.hypot(x + 0.58, np.minimum(y - 0.55, 0) * 0.8))
    patella = inside(0.3 - np.hypot(x - rng.normal(0, 0.06), y + 0.62))
    sclerosis = (0.05 + 0.3 * severity * medial) * (
        tibia * bump(y - plateau, 0.11) + 0.6 * femur * bump(y - condyles, 0.09)
    )
    texture = cv2.GaussianBlur(rng.normal(0, 0.08, (size, size)), (0, 0), 1, sigmaY=2)
    bone = femur + tibia + 0.4 * fibula + 0.2 * patella
    image = 0.08 + 0.22 * bump(x, 0.85) + bone * (0.33 + texture) + sclerosis
    exposed = np.clip(image, 0, 1) ** rng.uniform(0.75, 1.3) + rng.normal(0, 0.012, image.shape)
    return np.asarray(np.clip(exposed * 255, 0, 255), np.uint8)


def write_phantoms(folder: Path, count: int, seed: int = 0) -> None:
    """Draws `count` knees, two a patient, as `<split>/<grade>/<patient><side>.png`."""
    rng, number = np.random.default_rng(seed), 0
    for split, share in (("train", 0.6), ("val", 0.15), ("test", 0.25)):
        number += number % 2
        for grade in GRADES:
            (folder / split / str(grade)).mkdir(parents=True, exist_ok=True)
            for _ in range(max(1, round(count * share * _GRADE_SHARES[grade]))):
                name = f"{number // 2 + 1:07d}{'LR'[number % 2]}.png"
                Image.fromarray(draw_knee(grade, rng)).save(folder / split / str(grade) / name)
                number += 1
    write_text(folder / MARKER, "These images are drawn by kneeoa. They are not radiographs.\n")


def phantom_folder(count: int) -> Path:
    """The cached set of `count` phantoms, drawn on first use."""
    folder = cache_folder("phantoms") / f"synthetic-v{_VERSION}-{count}"
    with FileLock(f"{folder}.lock"):
        if not (folder / MARKER).exists():
            write_phantoms(folder, count)
    return folder
