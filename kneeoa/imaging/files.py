"""Finding image files."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from kneeoa.storage import marker

_PICTURES = {".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp"}
_DICOM = {".dcm", ".dicom"}
# Not read, but plainly images: they are reported, not passed over.
_UNSUPPORTED = {".gif", ".webp", ".heic", ".heif", ".avif", ".jp2", ".j2k", ".jxl", ".pgm", ".nii"}
_PICTURE_START = re.compile(rb"\x89PNG|\xff\xd8\xff|II[*+]\0|MM\0[*+]|BM")
# Without a preamble, DICOM opens with an early tag of group 2 or 8, then a VR or a short length.
_BARE_DICOM = re.compile(
    rb"DICM\x02\0|[\x02\x08]\0[\0-\x20]\0([A-Z]{2}|.\0\0\0)|\0\x08\0[\0-\x20][A-Z]{2}", re.DOTALL
)
_JUNK = {"__macosx", "thumbs.db", "desktop.ini", "dicomdir", "@eadir"}
_NOTES = {"readme", "license", "licence", "version", "lockfile"}


def is_junk(name: str) -> bool:
    """Whether an operating system, an archiver or a DICOM export left this entry."""
    return name.startswith(".") or name.lower() in _JUNK


def is_dicom(path: Path) -> bool:
    """Goes by how the file starts, and by its extension only where that says nothing."""
    with path.open("rb") as file:
        start = file.read(132)
    if start[128:] == b"DICM" or _BARE_DICOM.match(start):
        return True
    return path.suffix.lower() in _DICOM and not _PICTURE_START.match(start)


def has_picture_suffix(path: Path) -> bool:
    return path.suffix.lower() in _PICTURES


def is_image(path: Path) -> bool:
    """Whether a file is meant as an image. A broken one counts, so that it gets reported."""
    suffix = path.suffix.lower()
    if suffix in _PICTURES or suffix in _DICOM or suffix in _UNSUPPORTED:
        return True
    # DICOM files often have no extension, or a UID for a name.
    if not suffix or suffix[1:].isdigit():
        return path.name.lower() not in _NOTES
    return path.is_file() and is_dicom(path)


def _holds_results(folder: Path) -> bool:
    """Heatmaps and contact sheets show knees, but are no radiographs."""
    return any(marker(folder, command).exists() for command in ("heatmaps", "audit", "evaluate"))


def walk(folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file below `folder` in name order, through links but not round a loop of them.

    Subfolders of kneeoa's own results are passed over.
    """
    real = folder.resolve()
    if real in _above:
        return
    with os.scandir(folder) as found:
        entries = sorted((entry.name, entry.is_dir()) for entry in found if not is_junk(entry.name))
    for name, is_folder in entries:
        if not is_folder:
            yield folder / name
        elif not _holds_results(folder / name):
            yield from walk(folder / name, (*_above, real))
