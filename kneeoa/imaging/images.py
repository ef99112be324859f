"""The one decoder: any supported file to an upright grey array."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from kneeoa.errors import UserError
from kneeoa.imaging.files import is_dicom

MAX_PIXELS = 80_000_000
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")
_TOO_LARGE = f"past the limit of {MAX_PIXELS // 10**6} megapixels"


class ImageError(UserError):
    """Why one image cannot be used."""


def check_size(width: int, height: int, frames: int) -> None:
    """Refuses an image from what its header says."""
    if width * height > MAX_PIXELS:
        raise ImageError(f"too large: {width} x {height} is {_TOO_LARGE}")
    if frames > 1:
        raise ImageError(f"unreadable: holds {frames} frames, not one radiograph")


def _read_picture(path: Path) -> NDArray[Any]:
    # Given a path, Pillow maps an uncompressed TIFF, and scrambles one that has an orientation.
    with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
        # A camera's JPEG may carry a preview as its second frame.
        check_size(*image.size, 1 if image.format == "MPO" else getattr(image, "n_frames", 1))
        if len(image.getbands()) > 1 and ";16" in str(image.tile[0].args):
            # Pillow keeps only the high byte of 16-bit colour, where 12-bit data has 16 levels.
            grey = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH)
            if grey is None:
                raise ImageError("unreadable: damaged 16-bit colour image")
            return grey
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in ("L", "F") or image.mode.startswith("I"):
            return np.asarray(image)
        if not image.has_transparency_data:
            return np.asarray(image.convert("L"))
        pixels = np.asarray(image.convert("RGBA").convert("LA"))
        return np.asarray(pixels[..., 0] * (pixels[..., 1] / np.float32(255)))


def read_image(path: Path) -> NDArray[np.float32]:
    """Decodes to (height, width), at the file's own bit depth, brighter meaning a larger value.

    Raises:
        ImageError: The file is missing, damaged, unsupported or too large.
    """
    try:
        if is_dicom(path):
            from kneeoa.imaging.dicom import read_pixels

            pixels = read_pixels(path)
        else:
            pixels = _read_picture(path)
    except ImageError:
        raise
    except FileNotFoundError as error:
        raise ImageError("missing: no such file") from error
    except Image.DecompressionBombError as error:
        raise ImageError(f"too large: {_TOO_LARGE}") from error
    except UnidentifiedImageError as error:
        raise ImageError("unreadable: not a PNG, JPEG, TIFF, BMP or DICOM image") from error
    except Exception as error:  # Decoders raise many types on damaged files.
        raise ImageError(f"unreadable: {' '.join(str(error).split())[:200]}") from error
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise ImageError("unreadable: has pixels that are not numbers")
    return pixels.astype(np.float32, copy=False)
