"""Deciding whether data may be cropped to the joint band."""

from typing import Literal

from PIL import Image

from kneeoa.data.patients import OAI_NAME
from kneeoa.data.records import Collection

Framing = Literal["auto", "joint", "whole"]
# The side of a kneeKL224 crop, in whose rows a band is given.
FRAME = 224
JOINT_BAND = (64, 192)


def detect_framing(collection: Collection) -> Framing:
    """`joint` for phantoms and for kneeKL224's own crops, known by name and size; else `whole`."""
    if collection.synthetic:
        return "joint"
    paths = [record.path for record in collection.records if record.split != "test"]
    paths = paths or [record.path for record in collection.records]
    if not all(p.name[0] == "9" and p.suffix == ".png" and OAI_NAME.match(p.stem) for p in paths):
        return "whole"
    for path in paths[:: len(paths) // 100 + 1]:
        try:
            with Image.open(path) as image:
                if image.size != (FRAME, FRAME):
                    return "whole"
        except (OSError, Image.DecompressionBombError):
            continue  # Decoding reports it, with the other broken files.
    return "joint"


def band_rows(band: tuple[int, int], size: int, multiple: int) -> tuple[int, int]:
    """Scales a band to a square of `size`, with a height that whole patches tile."""
    top, bottom = (row * size / FRAME for row in band)
    height = min(size, max(round((bottom - top) / multiple), -(-32 // multiple)) * multiple)
    start = min(max(round((top + bottom - height) / 2), 0), size - height)
    return start, start + height
