"""Opening a DICOM file, and taking values from a header that anonymisers have been through."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.multival import MultiValue

# An enhanced image keeps in these what others have at the top of the header.
_FRAME_GROUPS = (
    "FrameAnatomySequence",
    "FrameDisplayShutterSequence",
    "FramePixelDataPropertiesSequence",
    "FrameVOILUTSequence",
    "PatientOrientationInFrameSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "PlaneOrientationSequence",
)
_OPPOSITE = dict(zip("LRAPHF", "RLPAFH", strict=True))


def open_dicom(path: Path) -> pydicom.FileDataset:
    """The pixels are read when they are asked for."""
    with path.open("rb") as file:
        start = file.read(132)
    if start[:4] == b"DICM" != start[128:]:
        film = pydicom.dcmread(io.BytesIO(bytes(128) + path.read_bytes()))
    else:
        film = pydicom.dcmread(path, force=True, defer_size="64 KB")
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for frame in values(film, groups)[:1]:
            for name in _FRAME_GROUPS:
                for item in values(frame, name)[:1]:
                    film.update(item)
    return film


def values(header: Dataset, name: str) -> list[Any]:
    """A tag's values or a sequence's items: none if it is absent, empty or damaged."""
    try:
        value = header.get(name)
    except Exception:  # pydicom parses a value on first use, and raises many types.
        return []
    if isinstance(value, list | MultiValue | pydicom.Sequence):
        return list(value)
    return [] if value is None or value == "" else [value]


def text(header: Dataset, name: str) -> str:
    return "\\".join(map(str, values(header, name))).strip()


def numbers(header: Dataset, name: str) -> list[float]:
    """None unless all are numbers. Some devices write a decimal comma."""
    try:
        found = [float(str(value).replace(",", ".")) for value in values(header, name)]
    except ValueError:
        return []
    return found if np.isfinite(found).all() else []


def _directions(header: Dataset) -> tuple[str, str, str]:
    """Where in the patient the stored rows and columns run, and the tag that says so."""
    letters = [str(value).strip().upper()[:1] for value in values(header, "PatientOrientation")]
    across, down, *_ = (letter * (letter in _OPPOSITE) for letter in [*letters, "", ""])
    if across or len(cosines := numbers(header, "ImageOrientationPatient")) != 6:
        return across, down, "PatientOrientation"
    across, down = (
        ("RL", "AP", "FH")[axis][line[axis] > 0] * (abs(line[axis]) >= 0.7)
        for line in (cosines[:3], cosines[3:])
        for axis in [int(np.abs(line).argmax())]
    )
    return across, down, "ImageOrientationPatient"


def orientation(header: Dataset) -> tuple[int, str, str]:
    """The anticlockwise quarter turns that put the head at the top, where in the patient the rows
    then run, and the tag that says so."""
    across, down, tag = _directions(header)
    if across in ("H", "F") and down not in ("H", "F"):
        return (1, down, tag) if across == "H" else (3, _OPPOSITE.get(down, ""), tag)
    if down == "H" and across not in ("H", "F"):
        return 2, _OPPOSITE.get(across, ""), tag
    # Without a head-to-foot axis, front-to-back rows are no sign of a lateral view.
    return 0, across if down == "F" or across in ("L", "R") else "", tag
