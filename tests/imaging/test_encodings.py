"""One radiograph is one picture, however a file holds it."""

import cv2
import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from pydicom import uid

from kneeoa import Grader
from kneeoa.imaging.files import is_image
from kneeoa.imaging.images import read_image, read_with_layout
from kneeoa.imaging.tags import tags_of
from tests.support import film, knee, write_dicom

# By the anticlockwise quarter turns that an upright film has been given.
TURNED = [["L", "F"], ["F", "R"], ["R", "H"], ["H", "L"]]
COSINES = {"L": [1, 0, 0], "R": [-1, 0, 0], "H": [0, 0, 1], "F": [0, 0, -1]}


def deep(seed=0, bits=12, size=128):
    """A radiograph that uses its bits, and whose values stay clear of either end."""
    noise = np.random.default_rng(seed).random((size, size))
    levels = (knee(seed, seed % 5, size) + noise + 8) / 272
    return (levels * 2**bits).astype(np.uint16)[:, : size - 10]


def item(**tags):
    made = pydicom.Dataset()
    made.update(tags)
    return made


def lut(table, bits, first=0, form="words"):
    made = pydicom.Dataset()
    made.add_new("LUTDescriptor", "US", [len(table) % 2**16, first % 2**16, bits])
    if form == "numbers":
        made.add_new("LUTData", "US", [int(value) for value in table])
    else:
        made.add_new("LUTData", "OW", np.array(table, "u1" if form == "bytes" else "<u2").tobytes())
    return [made]


def assert_same(found, expected, tolerance=1e-5):
    found, expected = (
        (picture - picture.min()) / np.ptp(picture)
        for picture in (found.astype(float), expected.astype(float))
    )
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() <= tolerance


def dicom_form(pixels, bits, choose, path):
    """Makes each of DICOM's choices in turn, from the display back to the bytes."""
    top, values, tags, raw = 2**bits - 1, pixels.astype(int), {}, []
    polarity = choose("plain", "MONOCHROME1", "INVERSE", "both", "table")
    values = values if polarity == "plain" else top - values
    if polarity in ("INVERSE", "both"):
        tags["PresentationLUTShape"] = "INVERSE"
    if polarity == "table":
        tags["PresentationLUTSequence"] = lut(np.arange(top, -1, -1), bits)
    low = choose(0, -(top + 1) // 2) if polarity != "table" else 0
    values += low
    whole = {"WindowCenter": low + (top + 1) / 2, "WindowWidth": top + 1}
    greys = choose(
        {},
        whole,
        {"WindowCenter": low + top / 2, "WindowWidth": top, "VOILUTFunction": "LINEAR_EXACT"},
        {"WindowCenter": [low + 9, whole["WindowCenter"]], "WindowWidth": [20, top + 1]},
        {"WindowCenter": low + 40, "WindowWidth": 80},
        {"WindowCenter": 0, "WindowWidth": 0},
        {"WindowCenter": None, "WindowWidth": None},
        {"VOILUTSequence": lut(np.arange(top + 1), bits, low, choose("words", "numbers"))},
        {"VOILUTSequence": lut(np.zeros(16), 8), **whole},
    )
    signed, modality = low < 0, choose("none", "empty", "rescale", "reverse", "table")
    if modality == "empty":
        greys |= {"RescaleSlope": None, "RescaleIntercept": None}
    elif modality == "rescale":
        greys, values = greys | {"RescaleSlope": 1, "RescaleIntercept": low}, values - low
        signed = False
    elif modality == "reverse":
        greys = greys | {"RescaleSlope": -1, "RescaleIntercept": low + top}
        values, signed = low + top - values, False
    elif modality == "table" and not low:
        signed = choose(False, True)
        first = -(top + 1) // 2 * signed
        tags["ModalityLUTSequence"] = lut(np.arange(top, -1, -1), bits, first)
        values = top - values + first
    if choose(False, True):
        groups = item(FrameVOILUTSequence=[item(**greys)])
        greys = {"SharedFunctionalGroupsSequence": [groups]}

    turns, last = choose(0, 1, 2, 3), top // 2 if signed else top
    values = np.rot90(values, turns)
    across, down = TURNED[turns]
    tags |= choose(
        {"PatientOrientation": [across, down]},
        {"ImageOrientationPatient": COSINES[across] + COSINES[down]},
    )
    height, width = values.shape
    border = choose("none", "value", "range", "shutter", "polygon")
    if border != "none":
        values = np.pad(values, ((3, 40), (17, 0)), constant_values=last)
    if border in ("value", "range"):
        raw.append(("PixelPaddingValue", "US", last))
    if border == "range":
        values[0] -= 2
        raw.append(("PixelPaddingRangeLimit", "US", last - 2))
    left, upper, right, lower = 18, 4, 17 + width, 3 + height
    if border == "shutter":
        tags |= {"ShutterShape": "RECTANGULAR", "ShutterLeftVerticalEdge": left}
        tags |= {"ShutterRightVerticalEdge": right, "ShutterUpperHorizontalEdge": upper}
        tags["ShutterLowerHorizontalEdge"] = lower
    if border == "polygon":
        corners = [upper, left, upper, right, lower, right, lower, left]
        tags |= {"ShutterShape": "POLYGONAL", "VerticesOfThePolygonalShutter": corners}

    packing = choose("plain", "overlay", "high", "bare", "bare big", "prefix", "RLE", "2000", "zip")
    stored = np.ascontiguousarray(values, "i2" if signed else "u2")
    syntax = {"RLE": uid.RLELossless, "2000": uid.JPEG2000Lossless}.get(packing)
    photometric = "MONOCHROME1" if polarity in ("MONOCHROME1", "both") else "MONOCHROME2"
    made = pydicom.dcmread(write_dicom(path, stored, photometric, bits, syntax, **tags, **greys))
    for element in raw:
        made.add_new(*element)
    if packing == "overlay":
        stored[::3] ^= np.array(-(2**15)).astype(stored.dtype)
        made.PixelData = stored.tobytes()
    if packing == "high":
        made.PixelData, made.HighBit = (stored << (16 - bits)).tobytes(), 15
    if packing == "zip":
        made.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    if not packing.startswith("bare"):
        made.save_as(path)
        if packing == "prefix":
            path.write_bytes(path.read_bytes()[128:])
        return
    little = packing == "bare"
    made = pydicom.Dataset({element.tag: element for element in made})
    for element in made.iterall():
        if element.VR == "OW" and not little:
            element.value = np.frombuffer(element.value, "<u2").astype(">u2").tobytes()
    pydicom.dcmwrite(path, made, implicit_vr=little, little_endian=little)


def picture_form(pixels, bits, choose, path):
    orientation, turned = choose(
        (1, pixels),
        (2, pixels[:, ::-1]),
        (3, pixels[::-1, ::-1]),
        (5, pixels.T),
        (6, np.rot90(pixels)),
        (8, np.rot90(pixels, 3)),
    )
    turned = np.ascontiguousarray(turned) * choose(1, 2 ** (16 - bits))
    if choose(True, False):
        exif = Image.Exif()
        exif[274] = orientation
        return Image.fromarray(turned).save(path, "PNG", exif=exif)
    page = Image.fromarray(turned.astype(choose("<u2", ">u2", "i4", "f4")))
    tags = {274: orientation}
    if page.mode in ("I;16", "F") and choose(False, True):
        page, tags[262] = Image.fromarray(65535 - np.asarray(page)), 0
    small = Image.new("I;16B" if page.mode == "I;16B" else "L", (30, 32))
    first, *others = choose([page], [page, small], [small, page])
    compression = None if page.mode == "I;16B" else choose(None, "tiff_lzw")
    return first.save(path, "TIFF", tiffinfo=tags, append_images=others, compression=compression)


@pytest.mark.parametrize(("form", "examples"), [(dicom_form, 150), (picture_form, 60)])
def test_any_lossless_encoding_decodes_to_the_same_picture(form, examples, tmp_path):
    @settings(max_examples=examples, derandomize=True, deadline=None)
    @given(st.integers(0, 20), st.sampled_from([10, 12, 14]), st.data())
    def check(seed, bits, data):
        def choose(*choices):
            return choices[data.draw(st.integers(0, len(choices) - 1))]

        path = tmp_path / choose("IM1", "a.dcm", "a.png")
        form(pixels := deep(seed, bits), bits, choose, path)
        assert_same(read_image(path), pixels)
        tags = tags_of(path)
        assert (
            (tags.unusable, tags.right_knee_on) == ("", "left") if form is dicom_form else not tags
        )

    check()


@pytest.mark.parametrize("form", ["words", "bytes", "numbers"])
def test_an_eight_bit_lut_takes_a_longer_index(form, tmp_path):
    table = lut(np.arange(4096) // 16, 8, form=form)
    path = write_dicom(tmp_path / "a", deep(), bits=12, VOILUTSequence=table)
    assert np.array_equal(read_image(path), deep() // 16)


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_a_fitting_window_is_applied_as_pydicom_does(function, tmp_path):
    low, high = np.percentile(deep(), [10, 95]).round()
    window = {"WindowCenter": (low + high) / 2, "WindowWidth": high - low}
    path = write_dicom(tmp_path / "a", deep(), bits=12, VOILUTFunction=function, **window)
    expected = pydicom.pixels.apply_windowing(deep(), pydicom.dcmread(path))
    assert np.array_equal(read_image(path), expected.astype(np.float32))


def test_a_window_may_flatten_much_air(tmp_path):
    pixels = np.random.default_rng(0).integers(20, 40, (300, 400)).astype(np.uint16)
    pixels[50:250, 100:290] = deep(size=200)
    path = write_dicom(tmp_path / "a", pixels, bits=12, WindowCenter=2068, WindowWidth=4050)
    assert not read_image(path)[:50].any()


def test_a_bare_file_is_found_under_any_extension(tmp_path):
    pydicom.dcmwrite(tmp_path / "a.img", item(Modality="DX", SOPClassUID="1.2"), implicit_vr=True)
    (tmp_path / "b.img").write_text("notes")
    assert [is_image(tmp_path / name) for name in ("a.img", "b.img")] == [True, False]


def test_only_padding_at_the_edge_is_blackened_and_only_a_fitting_shutter_hides(tmp_path):
    pixels = deep()
    pixels[:9, :9] = pixels[50:60, 50:60] = 4095
    made = pydicom.dcmread(write_dicom(tmp_path / "a", pixels, bits=12, ShutterShape="CIRCULAR"))
    made.add_new("PixelPaddingValue", "US", 65535)
    made.update({"CenterOfCircularShutter": [150, 150], "RadiusOfCircularShutter": 100})
    made.save_as(tmp_path / "a")
    pixels[:9, :9] = pixels.min()
    assert_same(read_image(tmp_path / "a"), pixels)
    made.update({"CenterOfCircularShutter": [71, 61], "RadiusOfCircularShutter": 40})
    made.save_as(tmp_path / "a")
    image, layout = read_with_layout(tmp_path / "a")
    assert layout.field == (20, 30, 101, 111)
    assert image[0, 0] == image.min()


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("a.dcm", {"PixelSpacing": [0.1, 0.2], "ImagerPixelSpacing": [0.1, 0.1]}),
        ("a.dcm", {"PixelSpacing": [0, 0], "ImagerPixelSpacing": [0.1, 0.2]}),
        ("a.dcm", {"NominalScannedPixelSpacing": [0.1, 0.2]}),
        ("a.dcm", {"PixelAspectRatio": [1, 2]}),
        (
            "a.dcm",
            {
                "PerFrameFunctionalGroupsSequence": [
                    item(PixelMeasuresSequence=[item(PixelSpacing=[0.1, 0.2])])
                ]
            },
        ),
        *((f"a.{suffix}", {"dpi": (127, 254)}) for suffix in ("png", "tif", "jpg", "bmp")),
        *((f"turned.{suffix}", {"dpi": (254, 127)}) for suffix in ("png", "tif", "jpg")),
    ],
)
def test_pixels_become_square(name, said, tmp_path):
    narrow = cv2.resize(knee(), (64, 128), interpolation=cv2.INTER_AREA)
    if name == "a.dcm":
        write_dicom(tmp_path / name, narrow, **said)
    elif name.startswith("turned"):
        exif = Image.Exif()
        exif[274] = 6
        Image.fromarray(np.rot90(narrow)).save(tmp_path / name, exif=exif, **said)
    else:
        Image.fromarray(narrow).save(tmp_path / name, **said)
    assert np.abs(read_image(tmp_path / name) - knee()).mean() < 5


@pytest.mark.parametrize("turns", range(4))
def test_boxes_are_in_the_stored_pixels(turns, tmp_path):
    upright = film(knee(), knee(1))[0]
    stored = np.pad(np.rot90(upright, turns)[::2], ((30, 0), (70, 5)), constant_values=255)
    said = {"PatientOrientation": TURNED[turns], "PixelSpacing": [0.2, 0.1]}
    made = pydicom.dcmread(write_dicom(tmp_path / "a", stored, **said))
    made.add_new("PixelPaddingValue", "US", 255)
    made.save_as(tmp_path / "a")
    grader = Grader()
    grades = grader.grade(tmp_path / "a")
    assert [(grade.place, grade.side) for grade in grades] == [("left", "R"), ("right", "L")]
    for grade in grades:
        left, top, right, bottom = grade.located.frame.within(grader.image(grade))
        drawn = np.zeros(upright.shape, np.uint8)
        drawn[top:bottom, left:right] = 1
        x, y, width, height = cv2.boundingRect(np.rot90(drawn, turns)[::2].copy())
        assert grade.box == pytest.approx((70 + x, 30 + y, 70 + x + width, 30 + y + height), abs=1)


def marks(kind, shape):
    """How much of each pixel is covered."""
    cover = Image.new("L", shape[::-1])
    pen = ImageDraw.Draw(cover)
    if kind == "letters":
        pen.text((150, 8), "R AP", 255, ImageFont.load_default(36))
    elif kind == "label":
        pen.rectangle((0, 0, 150, 30), 255)
    elif kind == "column":
        pen.line((99, 0, 99, 999), 255)
    else:
        return 1.0 * (np.random.default_rng(0).random(shape) < {"few": 1e-4, "many": 0.03}[kind])
    return np.asarray(cover) / 255


@pytest.mark.parametrize("negative", [False, True])
@pytest.mark.parametrize("bits", [10, 14])
@pytest.mark.parametrize("kind", ["letters", "label", "column", "few", "many"])
def test_saturated_pixels_do_not_set_the_range(kind, bits, negative, tmp_path):
    pixels = deep(bits=bits, size=256)
    cover = marks(kind, pixels.shape)
    marked = (pixels * (1 - cover) + 65535 * cover).astype(np.uint16)
    Image.fromarray(65535 - marked if negative else marked).save(tmp_path / "a.png")
    image = read_image(tmp_path / "a.png")
    image = 65535 - image if negative else image
    assert np.array_equal(image[cover == 0], pixels[cover == 0])
    assert np.ptp(image) < 1.25 * np.ptp(pixels)


def test_hot_pixels_within_the_range_take_their_neighbours_grey(tmp_path):
    pixels = deep(bits=16, size=256)
    hot = np.random.default_rng(0).random(pixels.shape) < 0.005
    Image.fromarray(np.where(hot, 65535, pixels)).save(tmp_path / "a.png")
    assert np.abs(read_image(tmp_path / "a.png") - pixels)[hot].mean() < 0.03 * 65535


def test_a_saturated_frame_larger_than_the_film_is_cut_off(tmp_path):
    Image.fromarray(np.pad(deep(), 70, constant_values=65535)).save(tmp_path / "a.png")
    assert np.array_equal(read_image(tmp_path / "a.png"), deep())


def test_what_eight_bits_can_hold_is_left_alone(tmp_path):
    pale = np.pad(knee() // 4 + 190, 30)
    pale[::9, ::9] = 255
    Image.fromarray(pale * np.uint16(257)).save(tmp_path / "a.png")
    assert_same(read_image(tmp_path / "a.png"), pale)


def test_a_small_knee_on_a_noisy_ground_is_no_outlier(tmp_path):
    pixels = np.random.default_rng(0).integers(90, 110, (700, 700)).astype(np.uint16)
    pixels[300:428, 300:418] = deep()
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert np.array_equal(read_image(tmp_path / "a.png"), pixels)
