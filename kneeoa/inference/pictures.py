"""`predict --heatmaps`: a picture a knee, with its box, grade, probabilities and Grad-CAM."""

import hashlib
import io
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from kneeoa.imaging.boxes import Box, scaled_to
from kneeoa.inference.finder import Grade
from kneeoa.inference.grader import Grader
from kneeoa.inference.heatmaps import grad_cam, overlay
from kneeoa.outputs import collecting_folder, numbered
from kneeoa.storage import write_bytes

_PANEL, _MARGIN, _TITLE, _BAR = 448, 12, 52, 24
_INK, _DIM, _ACCENT = "white", "#8a8f98", "#ffb000"


def _film(image: NDArray[np.float32], grade: Grade) -> Image.Image:
    """The whole picture, with the box."""
    scale, small = _PANEL / max(image.shape), scaled_to(image, _PANEL)
    levels = np.interp(small, np.percentile(small, [0.2, 99.8]), [0, 255])
    film = Image.fromarray(levels.astype(np.uint8)).convert("RGB")
    # `grade.box` is in the file's own pixels, which may be turned or not square.
    box = (grade.located.frame if grade.located else Box.of(image)).within(image)
    left, top, right, bottom = (edge * scale for edge in box)
    corners = (left, top, max(left, right - 1), max(top, bottom - 1))
    ImageDraw.Draw(film).rectangle(corners, outline=_ACCENT, width=2)
    return film


def draw(grader: Grader, grade: Grade) -> Image.Image:
    assert grade.prediction is not None
    model, image, names = grader.models[0], grader.image(grade), grader.task.names
    square = grader.finder.squares(image, grade)[0]
    band = model.preprocessing.band(square)
    heat = grad_cam(model, square, grader.task.classes[grade.prediction])
    knee = Image.fromarray(band if heat is None else overlay(band, heat))
    knee = knee.resize((_PANEL, round(_PANEL * knee.height / knee.width)))
    film = _film(image, grade)
    left, bars = _PANEL + 2 * _MARGIN, _TITLE + knee.height + _MARGIN
    height = max(_TITLE + film.height, bars + _BAR * len(names)) + _MARGIN
    page = Image.new("RGB", (left + _PANEL + _MARGIN, height), "#15171a")
    page.paste(film, (_MARGIN, _TITLE))
    page.paste(knee, (left, _TITLE))

    pen, font = ImageDraw.Draw(page), ImageFont.load_default(15)
    notes = [
        grade.path.name.encode("ascii", "replace").decode()[-50:],
        grade.place and f"on the picture's {grade.place}",
        grade.side and f"side {grade.side}",
    ]
    caveat = "Model trained on synthetic phantoms" if grader.synthetic else "Not for diagnosis"
    pen.text((_MARGIN, 8), ", ".join(filter(None, notes)), _INK, font)
    pen.text((_MARGIN, 28), caveat, _DIM, font)
    pen.text((left, 28), "; ".join(grade.doubts), _INK, font)
    pen.text((left + _PANEL, 10), grade.name, _ACCENT, ImageFont.load_default(30), anchor="ra")
    for index, (name, probability) in enumerate(zip(names, grade.probabilities, strict=True)):
        top, end = bars + index * _BAR, left + 60 + (_PANEL - 110) * probability
        pen.text((left, top), name, _INK, font)
        colour = _ACCENT if index == grade.prediction else _DIM
        pen.rectangle((left + 60, top + 2, end, top + 16), colour)
        pen.text((end + 6, top), f"{probability:.0%}", _INK, font)
    return page


class PictureFolder:
    """Holds the pictures of any number of grades files. None is ever replaced or removed."""

    def __init__(self, path: Path, grader: Grader):
        collecting_folder(path, "heatmaps", "--heatmaps")
        self.path, self.grader = path, grader

    def drawn(self, grade: Grade) -> tuple[Grade, bytes]:
        """With its PNG file, which is empty if it has no grade. Threads may share the work."""
        buffer = io.BytesIO()
        if grade.prediction is not None:
            draw(self.grader, grade).save(buffer, "PNG", compress_level=1)
        return grade, buffer.getvalue()

    def save(self, row: int, grade: Grade, content: bytes) -> str:
        """Returns its name. That ends in a checksum, so it never comes to mean another picture."""
        stem = re.sub(r"[^\w.-]", "_", grade.path.stem)[:50]
        parts = [f"{row:05d}", stem, grade.place, hashlib.sha256(content).hexdigest()[:12]]
        names = numbered(self.path / f"{'-'.join(filter(None, parts))}.png")
        # The user may have drawn on an earlier copy.
        path = next(name for name in names if not name.exists() or name.read_bytes() == content)
        if not path.exists():
            write_bytes(path, content)
        return path.name
