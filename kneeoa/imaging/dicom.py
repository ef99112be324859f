"""A DICOM file's pixels: their values, their shape, and which of them are no part of the film."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileDataset, uid
from pydicom.pixels.processing import apply_color_lut

from kneeoa.imaging.content import Image, Mask, union
from kneeoa.imaging.greys import displayed
from kneeoa.imaging.header import numbers, values
from kneeoa.imaging.layout import pixel_aspect

_PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# Each gives a pixel's height, then its width.
_SPACINGS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio")


def has_pixels(film: Dataset) -> bool:
    return "Rows" in film and any(name in film for name in _PIXELS)


def aspect_of(film: Dataset) -> float:
    return pixel_aspect(*(numbers(film, name) for name in _SPACINGS))


def _stored(film: FileDataset) -> NDArray[Any]:
    """pydicom clears the unused bits, where overlays may lie, but always the high ones."""
    if not film.file_meta.get("TransferSyntaxUID"):
        implicit, little = film.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        film.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    bits, high = film.get("BitsStored") or 0, film.get("HighBit") or 0
    if not 0 < bits <= high < film.BitsAllocated:
        return film.pixel_array
    film.BitsStored = high + 1
    stored = film.pixel_array
    film.BitsStored = bits
    is_shifted = int(stored.max()) - int(stored.min()) >= 2**bits  # Or else HighBit is wrong.
    return stored >> (high + 1 - bits) if is_shifted else stored


def _padding(stored: NDArray[Any], film: Dataset) -> Mask | None:
    """Padding reaches the picture's edge. Metal in the middle may merely have its value."""
    ends = numbers(film, "PixelPaddingValue")[:1]
    if not ends or stored.ndim == 3 or stored.dtype.kind == "f":
        return None
    ends += numbers(film, "PixelPaddingRangeLimit")[:1]
    # Files often write a signed value as unsigned, or the reverse, and with the unused bits set.
    size, least = 2**film.BitsStored, -(2 ** (film.BitsStored - 1)) * (stored.dtype.kind == "i")
    limits = [(int(end) - least) % size + least for end in ends]
    matches = (stored >= min(limits)) & (stored <= max(limits))
    if not (matches[[0, -1]].any() or matches[:, [0, -1]].any()):
        return None
    regions = np.pad(matches, 1, constant_values=True).astype(np.uint8)
    cv2.floodFill(regions, None, (0, 0), (2,), flags=8)
    return np.asarray(regions[1:-1, 1:-1] == 2)


def _shuttered(film: Dataset) -> list[Mask]:
    """What each display shutter hides (C.7.6.11), unless it was drawn for a larger picture."""

    def places(*names: str) -> list[int]:  # DICOM counts from 1.
        return [round(value) - 1 for name in names for value in numbers(film, name)]

    hidden, size = [], (film.Rows, film.Columns)
    for shape in values(film, "ShutterShape"):
        mask = np.ones(size, np.uint8)
        if shape == "CIRCULAR":
            points, radius = places("CenterOfCircularShutter"), places("RadiusOfCircularShutter")
            if len(points) == 2 and radius and radius[0] > 0:
                axes = radius[0] + 1, round((radius[0] + 1) / aspect_of(film))
                cv2.ellipse(mask, points[::-1], axes, 0, 0, 360, (0,), cv2.FILLED)
        elif shape == "POLYGONAL":
            points = places("VerticesOfThePolygonalShutter")
            if len(points) >= 6 and len(points) % 2 == 0:
                cv2.fillPoly(mask, [np.array(points, np.int32).reshape(-1, 2)[:, ::-1]], (0,))
        else:
            edges = "UpperHorizontal", "LeftVertical", "LowerHorizontal", "RightVertical"
            points = places(*(f"Shutter{edge}Edge" for edge in edges))
            if len(points) == 4:
                mask[max(points[0], 0) : points[2] + 1, max(points[1], 0) : points[3] + 1] = 0
        if mask.mean() < 0.99 and (np.reshape(points, (-1, 2)) <= size).all():
            hidden.append(mask > 0)
    return hidden


def read_pixels(film: FileDataset) -> tuple[Image, Mask | None]:
    """The film as a viewer shows it, and where it is black for padding or a shutter."""
    stored = _stored(film)
    outside = union(_padding(stored, film), *_shuttered(film))
    if film.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, film)
    if stored.ndim == 3:
        shown = np.asarray(stored[..., :3].mean(axis=2, dtype=np.float32))
    else:
        shown = displayed(stored, film, outside)
    if outside is None or outside.all():
        return shown, None
    shown[outside] = shown.min(where=~outside, initial=np.inf)
    return shown, outside
