"""DICOM pixels, and the few tags that place a film."""

from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut, apply_voi_lut
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from kneeoa.imaging.files import is_dicom
from kneeoa.imaging.images import ImageError, check_size
from kneeoa.imaging.tags import Tags
from kneeoa.imaging.words import parse_side, parse_view

_OTHER_MODALITIES = ("CT", "MR", "NM", "PT", "US")


def _right_knee_on(header: pydicom.Dataset) -> str:
    """Rows that run towards the patient's left start at the right knee."""
    try:
        if towards := header.get("PatientOrientation"):
            return {"L": "left", "R": "right"}.get(towards[0][:1], "")
        leftwards = float(header.get("ImageOrientationPatient")[0])
    except TypeError, ValueError, IndexError:  # Absent, or blanked by an anonymiser.
        return ""
    return "" if abs(leftwards) < 0.7 else "left" if leftwards > 0 else "right"


def read_tags(path: Path) -> Tags | None:
    """None for a file that is not sound DICOM; `read_image` says what is wrong with it."""
    try:
        if not is_dicom(path):
            return None
        header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        if "Rows" not in header:
            is_document = "Image" not in header.SOPClassUID.name
            return Tags(unusable="DICOM file without an image") if is_document else None

        def first(*names: str) -> str:
            return next((str(header.get(name)).strip() for name in names if header.get(name)), "")

        return Tags(
            first("PatientID"),
            parse_side(first("ImageLaterality", "Laterality")) or "",
            first("AccessionNumber"),
            first("StudyDate"),
            "not a radiograph" * (first("Modality") in _OTHER_MODALITIES)
            or parse_view(first("ViewPosition"))
            or parse_view(first("SeriesDescription"), codes=False)
            or parse_view(first("BodyPartExamined"), codes=False)
            or "",
            right_knee_on=_right_knee_on(header),
        )
    except Exception:  # pydicom raises many types on damaged files.
        return None


def _displayed(stored: NDArray[Any], film: pydicom.Dataset) -> NDArray[np.float32]:
    """The modality LUT, then the VOI LUT or window, then MONOCHROME1's inversion."""
    values = apply_modality_lut(stored, film)
    if film.get("VOILUTSequence"):
        values = apply_voi_lut(np.rint(values).astype(np.int64), film)
    elif film.get("WindowWidth") and film.get("WindowCenter") is not None:
        values = apply_voi_lut(values, film)
    shown = values.astype(np.float32)
    return -shown if film.PhotometricInterpretation == "MONOCHROME1" else shown


def read_pixels(path: Path) -> NDArray[Any]:
    """The film as a viewer shows it."""
    film = pydicom.dcmread(path, force=True, defer_size="1 MB")
    if "Rows" not in film or "PixelData" not in film:
        raise ImageError("unreadable: not a DICOM image, or cut short before its pixels")
    check_size(film.Columns, film.Rows, int(film.get("NumberOfFrames") or 1))
    if "TransferSyntaxUID" not in film.file_meta:
        implicit = film.original_encoding[0]
        film.file_meta.TransferSyntaxUID = (
            ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
        )
    stored = film.pixel_array
    if film.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, film)
    if stored.ndim == 3:
        return np.asarray(stored[..., :3].mean(axis=2, dtype=np.float32))
    if stored.itemsize > 2:
        return _displayed(stored, film)
    # A film has millions of pixels but few distinct values, so each value is mapped once.
    unsigned = np.dtype(f"{stored.dtype.byteorder}u{stored.itemsize}".lstrip("|"))
    every_value = np.arange(256**stored.itemsize).astype(unsigned).view(stored.dtype)
    return np.asarray(_displayed(every_value, film)[stored.view(unsigned)])
