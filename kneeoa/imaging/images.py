"""The one decoder: any supported file to an upright grey array."""

from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from kneeoa.errors import UserError
from kneeoa.imaging.content import Mask, union, without_outliers
from kneeoa.imaging.files import is_dicom
from kneeoa.imaging.layout import Layout, pixel_aspect

MAX_PIXELS = 80_000_000
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP")
_TAGS = _ORIENTATION, _SAMPLE_FORMAT, _PHOTOMETRIC, _PLANES = 274, 339, 262, 284
_NEW_SUBFILE_TYPE = 254
_TOO_LARGE = f"past the limit of {MAX_PIXELS // 10**6} megapixels"


class ImageError(UserError):
    """Why one image cannot be used."""


class _Stored(NamedTuple):
    """A file's pixels, brighter meaning larger, and what it says of them."""

    pixels: NDArray[Any]
    deep: bool  # more than 8 bits
    aspect: float
    turns: int = 0
    outside: Mask | None = None


def _check_size(width: int, height: int, frames: int = 1) -> None:
    """Refuses an image from what its header says."""
    if width * height > MAX_PIXELS:
        raise ImageError(f"too large: {width} x {height} is {_TOO_LARGE}")
    if frames > 1:
        raise ImageError(f"unreadable: holds {frames} frames, not one radiograph")


def _radiographs(image: ImageFile.ImageFile) -> list[int]:
    """The frames that are no preview, thumbnail or mask of another, largest first."""
    count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    if count == 1 or image.format != "TIFF":
        return list(range(count))
    pages = []
    for page in range(count):
        image.seek(page)
        marked = image.getexif().get(_NEW_SUBFILE_TYPE, 0) & 0b101
        pages.append((page, *sorted(image.size), marked))
    (first, short, long, _), *others = sorted(pages, key=lambda page: -page[1] * page[2])
    return [first] + [
        page
        for page, a, b, marked in others
        if not (marked or (b <= long / 2 + 1 and (b <= 256 or abs(a / b - short / long) < 0.02)))
    ]


def _deep_colour(path: Path, page: int) -> NDArray[Any]:
    """Pillow keeps only the high byte of 16-bit colour, where 12-bit data has 16 levels."""
    content = np.fromfile(path, np.uint8)
    _, pages = cv2.imdecodemulti(content, cv2.IMREAD_ANYDEPTH, range=(page, page + 1))
    if not pages:
        raise ImageError("unreadable: damaged 16-bit colour image")
    return pages[0]


def _tiff_greys(pixels: NDArray[Any], tags: dict[int, Any]) -> NDArray[Any]:
    """Pillow takes 8-bit samples as unsigned and 32-bit ones as signed, whatever the file says,
    and inverts WhiteIsZero only up to 8 bits."""
    if pixels.dtype in (np.uint8, np.int32):
        signed = 2 in np.ravel(tags.get(_SAMPLE_FORMAT, 1))
        pixels = pixels.view(f"{'i' if signed else 'u'}{pixels.itemsize}")
    inverted = pixels.itemsize > 1 and tags.get(_PHOTOMETRIC) == 0
    return -pixels.astype(np.float32) if inverted else pixels


def _read_picture(path: Path) -> _Stored:
    # Given a path, Pillow maps an uncompressed TIFF, and scrambles one that has an orientation.
    with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
        frames = _radiographs(image)
        image.seek(frames[0])
        _check_size(*image.size, len(frames))
        packing, exif = str(image.tile[0].args), image.getexif()
        tags = {tag: exif[tag] for tag in _TAGS if tag in exif}  # Loading a TIFF changes them.
        # Dots across are to dots down as a pixel's height is to its width.
        aspect = pixel_aspect(*map(image.info.get, ("jfif_density", "aspect", "dpi", "resolution")))
        if tags.get(_ORIENTATION) in (5, 6, 7, 8):
            aspect = 1 / aspect
        if len(image.getbands()) > 1 and ";16" in packing:
            if tags.get(_PLANES) == 2:  # OpenCV scrambles these.
                raise ImageError("unreadable: 16-bit colour in separate planes; save it as grey")
            return _Stored(_deep_colour(path, frames[0]), True, aspect)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in ("L", "F") or image.mode.startswith("I"):
            pixels = np.asarray(image)
            pixels = _tiff_greys(pixels, tags) if image.format == "TIFF" else pixels
            return _Stored(pixels, image.mode != "L", aspect)
        if not image.has_transparency_data:
            return _Stored(np.asarray(image.convert("L")), False, aspect)
        pixels = np.asarray(image.convert("RGBA").convert("LA"))
        return _Stored(pixels[..., 0] * (pixels[..., 1] / np.float32(255)), False, aspect)


def _read_dicom(path: Path) -> _Stored:
    from kneeoa.imaging import dicom, header  # pydicom is slow to import.

    if not dicom.has_pixels(film := header.open_dicom(path)):
        raise ImageError("unreadable: not a DICOM image, or cut short before its pixels")
    _check_size(film.Columns, film.Rows, int(film.get("NumberOfFrames") or 1))
    pixels, outside = dicom.read_pixels(film)
    turns = header.orientation(film)[0]
    return _Stored(pixels, film.BitsAllocated > 8, dicom.aspect_of(film), turns, outside)


def _read(path: Path) -> _Stored:
    try:
        return _read_dicom(path) if is_dicom(path) else _read_picture(path)
    except ImageError:
        raise
    except FileNotFoundError as error:
        raise ImageError("missing: no such file") from error
    except Image.DecompressionBombError as error:
        raise ImageError(f"too large: {_TOO_LARGE}") from error
    except UnidentifiedImageError as error:
        raise ImageError("unreadable: no known kind of PNG, JPEG, TIFF, BMP or DICOM") from error
    except Exception as error:  # Decoders raise many types on damaged files.
        raise ImageError(f"unreadable: {' '.join(str(error).split())[:200]}") from error


def read_with_layout(path: Path, turn: bool = True) -> tuple[NDArray[np.float32], Layout]:
    """`read_image`, and the way back from its pixels to the file's."""
    pixels, deep, aspect, turns, outside = _read(path)
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise ImageError("unreadable: has pixels that are not numbers")
    image, far = pixels.astype(np.float32, copy=False), None
    if deep:
        image, far = without_outliers(image)
    left, top, (height, width) = 0, 0, image.shape
    # Without a border of padding, the locator frames the film as it would have before it got one.
    if (blank := union(outside, far)) is not None and not blank.all():
        left, top, width, height = cv2.boundingRect((~blank).astype(np.uint8))
    layout = Layout((left, top, left + width, top + height), aspect, turns * turn)
    _check_size(*layout.size)
    return layout.upright(image), layout


def read_image(path: Path, turn: bool = True) -> NDArray[np.float32]:
    """Decodes to (height, width), upright and with square pixels, brighter meaning a larger value.

    `turn` is whether to believe DICOM's orientation tags.

    Raises:
        ImageError: The file is missing, damaged, unsupported or too large.
    """
    return read_with_layout(path, turn)[0]
