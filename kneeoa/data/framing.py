"""Deciding how data is framed: as it is, or by the locator; whole, or cut to the joint band."""

from typing import Literal

from PIL import Image

from kneeoa.data.patients import OAI_NAME
from kneeoa.data.records import Collection, Record
from kneeoa.imaging.films import Film
from kneeoa.imaging.images import ImageError
from kneeoa.imaging.preprocessing import FRAME, Preprocessing
from kneeoa.imaging.sides import shipped_sides
from kneeoa.parallel import threaded

Framing = Literal["auto", "locate", "joint", "whole"]
FRAMINGS = {
    "locate": "each knee is found by the locator, and cut to the joint band",
    "joint": "taken as framed like kneeKL224, and cut to the joint band",
    "whole": "the whole image, without the locator",
}
JOINT_BAND, NARROW_BAND = (64, 192), (80, 176)
_SAMPLE, _ENOUGH = 16, 0.7


def _outside_test(collection: Collection) -> list[Record]:
    return [record for record in collection.records if record.split != "test"] or collection.records


def is_knee_kl224(collection: Collection) -> bool:
    """Whether these are kneeKL224's own crops, known by name and size."""
    paths = [record.path for record in _outside_test(collection)]
    if not all(p.name[0] == "9" and p.suffix == ".png" and OAI_NAME.match(p.stem) for p in paths):
        return False
    for path in paths[:: len(paths) // 100 + 1]:
        try:
            with Image.open(path) as image:
                if image.size != (FRAME, FRAME):
                    return False
        except OSError, Image.DecompressionBombError:
            continue  # Decoding reports it, with the other broken files.
    return True


def detect_framing(collection: Collection) -> Framing:
    """`joint` for phantoms and kneeKL224; `locate` if a sample shows knees; else `whole`."""
    if collection.synthetic or is_knee_kl224(collection):
        return "joint"
    records, ways = _outside_test(collection), [framed("locate")]

    def shows_knee(record: Record) -> bool | None:
        try:
            return bool(Film(record.path, ways, record.turn).knees)
        except ImageError:
            return None

    found = list(threaded(shows_knee, records[:: len(records) // _SAMPLE + 1]))
    return "locate" if found.count(True) > _ENOUGH * (len(found) - found.count(None)) else "whole"


def band_rows(band: tuple[int, int], size: int, multiple: int) -> tuple[int, int]:
    """Scales a band to a square of `size`, with a height that whole patches tile."""
    top, bottom = (row * size / FRAME for row in band)
    height = min(size, max(round((bottom - top) / multiple), -(-32 // multiple)) * multiple)
    start = min(max(round((top + bottom - height) / 2), 0), size - height)
    return start, start + height


def framed(
    framing: Framing,
    size: int = FRAME,
    rows: tuple[int, int] = JOINT_BAND,
    negatives: bool = True,
    one_side: bool = False,
) -> Preprocessing:
    """The preprocessing of a resolved `framing`. `rows` are the band's."""
    rows, sides = (0, size) if framing == "whole" else rows, shipped_sides() if one_side else ""
    return Preprocessing(size, rows, negatives, "always" if framing == "locate" else "never", sides)
