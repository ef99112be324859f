import io
import struct
import zlib

import cv2
import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from kneeoa import Grader
from kneeoa.imaging.images import ImageError, read_image
from tests.support import knee, write_dicom


def lossless_forms(grey, bits, folder):
    """One 8-bit radiograph in every lossless form."""
    top = 2**bits - 1
    deep = np.rint(grey * (top / 255)).astype(np.uint16)
    image = Image.fromarray(grey)
    image.save(folder / "grey.png")
    image.save(folder / "grey.bmp")
    image.save(folder / "lzw.TIF", compression="tiff_lzw")
    for mode in ("RGB", "RGBA", "LA"):
        image.convert(mode).save(folder / f"{mode}.png")
    indexed = Image.fromarray(grey * np.uint8(7))  # 7 * 183 = 1 modulo 256
    indexed.putpalette([level * 183 % 256 for level in range(256) for _ in "RGB"])
    indexed.save(folder / "palette.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    for suffix in ("png", "tiff"):
        image.rotate(90, expand=True).save(folder / f"turned.{suffix}", exif=exif)
        Image.fromarray(deep).save(folder / f"deep.{suffix}")
        cv2.imwrite(str(folder / f"deep-rgb.{suffix}"), np.dstack([deep] * 3))
    Image.fromarray(deep.astype(">u2")).save(folder / "big-endian.tiff")
    Image.fromarray(grey / np.float32(255)).save(folder / "float.tiff")
    Image.fromarray(255 - grey).save(folder / "negative.png")
    write_dicom(folder / "IM0001", deep, bits=bits)
    write_dicom(folder / "rgb.dcm", np.dstack([grey] * 3), "RGB")
    write_dicom(folder / "mono1.dcm", top - deep, "MONOCHROME1", bits)
    write_dicom(
        folder / "signed.dcm", (deep.astype(int) - (top + 1) // 2).astype(np.int16), bits=bits
    )
    rescale = {"RescaleSlope": -2, "RescaleIntercept": 100}
    write_dicom(folder / "rescaled.dcm", top - deep, bits=bits, **rescale)
    window = {"WindowCenter": [(top + 1) / 2, 5], "WindowWidth": [top + 1, 2]}
    write_dicom(folder / "window.dcm", deep, bits=bits, **window)
    for syntax in (uid.RLELossless, uid.JPEG2000Lossless):
        write_dicom(folder / syntax, deep, bits=bits, syntax=syntax)


@settings(max_examples=6)
@given(
    st.integers(0, 999), st.integers(0, 4), st.sampled_from([10, 12, 14, 16]), st.integers(70, 128)
)
def test_lossless_forms_get_the_same_grade(run, tmp_path_factory, seed, grade, bits, height):
    folder, grey = tmp_path_factory.mktemp("forms"), knee(seed, grade)[-height:]
    lossless_forms(grey, bits, folder)
    # The locator's box moves by a hair with the bit depth, which a model this small feels.
    located = np.array([found.probabilities for found in Grader(run).grade(folder)])
    assert np.ptp(located, axis=0).max() < 0.03
    grades = Grader(run, locate=False).grade(folder)
    assert len(grades) == 24
    reference = next(found for found in grades if found.path.name == "grey.png")
    for found in grades:
        assert (found.status, found.prediction) == ("ok", reference.prediction), found
        assert found.probabilities == pytest.approx(reference.probabilities, abs=5e-3), found
        # Preprocessing turns negatives, so it would hide a decoder that gets polarity wrong.
        match = np.corrcoef(read_image(found.path).ravel(), grey.ravel())[0, 1]
        assert match * (-1 if found.path.stem == "negative" else 1) > 0.9999, found


def test_window_follows_rescale_and_inversion_comes_last(tmp_path):
    tags = {"RescaleSlope": 2, "RescaleIntercept": -100, "WindowCenter": 100.5, "WindowWidth": 101}
    stored = np.array([[0, 75, 100, 125, 900]], np.uint16)
    shown = read_image(write_dicom(tmp_path / "a", stored, "MONOCHROME1", 12, **tags))[0]
    assert (shown - shown.min()) / np.ptp(shown) == pytest.approx([1, 1, 0.5, 0, 0])


def test_voi_lut(tmp_path):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [4, 10, 16])
    table.add_new("LUTData", "US", [0, 1, 4, 9])
    stored = np.array([[5, 11, 12, 13, 99]], np.uint16)
    path = write_dicom(tmp_path / "a", stored, VOILUTSequence=[table])
    assert read_image(path).tolist() == [[0, 1, 4, 9, 9]]


def test_jpeg_alone_and_in_dicom(tmp_path):
    Image.fromarray(knee()).save(buffer := io.BytesIO(), "JPEG", quality=95)
    (tmp_path / "a.jpg").write_bytes(buffer.getvalue())
    film = pydicom.dcmread(write_dicom(tmp_path / "a.dcm", knee()))
    film.PixelData = encapsulate([buffer.getvalue()])
    film.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    film.save_as(tmp_path / "a.dcm")
    for name in ("a.jpg", "a.dcm"):
        assert np.abs(read_image(tmp_path / name) - knee()).mean() < 2


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(side, tmp_path):
    Image.fromarray(knee()).save(tmp_path / "a.png")
    content = (tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    checksum = struct.pack(">I", zlib.crc32(header))
    (tmp_path / "a.png").write_bytes(content[:12] + header + checksum + content[33:])
    for path in (tmp_path / "a.png", write_dicom(tmp_path / "a", knee(), Rows=side, Columns=side)):
        with pytest.raises(ImageError, match=r"too large.*80 megapixels"):
            read_image(path)


def test_damaged_files(tmp_path):
    Image.fromarray(knee()).save(tmp_path / "cut.png")
    write_dicom(tmp_path / "cut.dcm", knee())
    for path in list(tmp_path.iterdir()):
        path.write_bytes(path.read_bytes()[:3000])
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "text.dcm").write_text("not an image at all")
    write_dicom(tmp_path / "frames.dcm", np.stack([knee(), knee(1)]))
    for path in tmp_path.iterdir():
        with pytest.raises(ImageError, match="unreadable"):
            read_image(path)


def test_jpeg_ls(tmp_path):
    pytest.importorskip("jpeg_ls")
    path = write_dicom(tmp_path / "a", knee(), syntax=uid.JPEGLSLossless)
    assert np.array_equal(read_image(path), knee())


def test_two_radiographs_in_a_tiff_are_refused(tmp_path):
    Image.fromarray(knee()).save(
        tmp_path / "a.tif", append_images=[Image.fromarray(knee(1, 2, 99))]
    )
    with pytest.raises(ImageError, match="2 frames"):
        read_image(tmp_path / "a.tif")
