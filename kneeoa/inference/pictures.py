"""`predict --heatmaps`: a picture a knee, with its box, grade, probabilities and Grad-CAM."""

import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from kneeoa.imaging.boxes import resized
from kneeoa.imaging.images import read_image
from kneeoa.inference.grader import Grade, Grader
from kneeoa.inference.heatmaps import grad_cam, overlay
from kneeoa.storage import marker, output_folder

_PANEL, _MARGIN, _TITLE, _BAR = 448, 12, 52, 24
_INK, _DIM, _ACCENT = "white", "#8a8f98", "#ffb000"


def _film(grade: Grade) -> Image.Image:
    """The whole picture, with the box."""
    image = read_image(grade.path)
    scale = _PANEL / max(image.shape)
    small = resized(image, *(max(1, round(length * scale)) for length in image.shape[::-1]))
    levels = np.interp(small, np.percentile(small, [0.2, 99.8]), [0, 255])
    film = Image.fromarray(levels.astype(np.uint8)).convert("RGB")
    left, top, right, bottom = (edge * scale for edge in grade.box)
    corners = (left, top, max(left, right - 1), max(top, bottom - 1))
    ImageDraw.Draw(film).rectangle(corners, outline=_ACCENT, width=2)
    return film


def draw(grader: Grader, grade: Grade) -> Image.Image:
    assert grade.prediction is not None
    model, square, names = grader.models[0], grader.square(grade), grader.task.names
    band = model.preprocessing.band(square)
    heat = grad_cam(model, square, grader.task.classes[grade.prediction])
    knee = Image.fromarray(band if heat is None else overlay(band, heat))
    knee = knee.resize((_PANEL, round(_PANEL * knee.height / knee.width)))
    film, left, bars = _film(grade), _PANEL + 2 * _MARGIN, _TITLE + knee.height + _MARGIN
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
    pen.text((left + _PANEL, 10), grade.name, _ACCENT, ImageFont.load_default(30), anchor="ra")
    for index, (name, probability) in enumerate(zip(names, grade.probabilities, strict=True)):
        top, end = bars + index * _BAR, left + 60 + (_PANEL - 110) * probability
        pen.text((left, top), name, _INK, font)
        colour = _ACCENT if index == grade.prediction else _DIM
        pen.rectangle((left + 60, top + 2, end, top + 16), colour)
        pen.text((end + 6, top), f"{probability:.0%}", _INK, font)
    return page


class PictureFolder:
    """Holds the pictures of one grades file, each named after its row and its image."""

    def __init__(self, path: Path, grader: Grader):
        self.path, self.grader = output_folder(path, "heatmaps", "--heatmaps"), grader
        self._written = marker(path, "heatmaps")  # It lists the pictures that may be replaced.
        earlier = set(self._written.read_text("utf-8").splitlines())
        for stale in [file for file in path.iterdir() if file.name in earlier]:
            stale.unlink()
        self._written.write_bytes(b"")

    def save(self, row: int, grade: Grade) -> str:
        stem = re.sub(r"[^\w.-]", "_", grade.path.stem)[:50]
        name = "-".join(filter(None, [f"{row:05d}", stem, grade.place])) + ".png"
        with self._written.open("a", encoding="utf-8") as names:
            print(name, file=names)
        draw(self.grader, grade).save(self.path / name, compress_level=1)
        return name
