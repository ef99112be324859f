"""Stand-ins for full bilateral films, made of two kneeKL224 crops."""

from pathlib import Path

import cv2
import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.uid import DigitalXRayImageStorageForPresentation, generate_uid

from kneeoa.imaging.images import read_image


def bilateral(
    crops: list[NDArray[np.uint8]], height: int, rng: np.random.Generator
) -> NDArray[np.uint8]:
    """A film of 43 x 35 cm, with each crop at a random size and place in its half."""
    width = round(height * 43 / 35)
    film, level = np.zeros((height, width), np.uint8), rng.uniform(0.4, 0.6)
    for crop, centre in zip(crops, (0.27, 0.73), strict=True):
        side = round(width * rng.uniform(0.24, 0.32))
        left = round(width * (centre + rng.uniform(-0.04, 0.04)) - side / 2)
        top = round(height * (level + rng.uniform(-0.03, 0.03)) - side / 2)
        knee = cv2.resize(crop, (side, side), interpolation=cv2.INTER_CUBIC)
        film[:, left : left + side] = np.pad(knee, ((top, height - top - side), (0, 0)), "edge")
    return film


def write_film(path: Path, crops: list[Path], seed: int) -> None:
    """Two knees in an uncompressed 16-bit DICOM file of 3440 x 2800 pixels."""
    knees = [read_image(crop).astype(np.uint8) for crop in crops]
    film = pydicom.Dataset()
    film.SOPClassUID, film.SOPInstanceUID = DigitalXRayImageStorageForPresentation, generate_uid()
    pixels = bilateral(knees, 2800, np.random.default_rng(seed)) * np.uint16(16)
    film.set_pixel_data(pixels, "MONOCHROME2", 12)
    film.save_as(path, enforce_file_format=True)


def bent(square: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    """A stand-in for another knee: too distorted to count as a copy of this crop."""
    x, y = (
        np.asarray(at + cv2.resize(rng.normal(0, 9, (5, 5)), (224, 224), interpolation=2), "f4")
        for at in np.mgrid[:224, :224][::-1]
    )
    return np.asarray(cv2.remap(square, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT))
