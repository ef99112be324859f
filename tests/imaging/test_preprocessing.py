import numpy as np
import pytest

from kneeoa.data.framing import band_rows
from kneeoa.imaging.images import ImageError
from kneeoa.imaging.preprocessing import Preprocessing
from tests.support import knee

BAND = Preprocessing(64, (16, 48))


def test_a_negative_becomes_its_positive_even_inside_a_white_frame():
    framed = np.pad(knee(), 20, constant_values=255)
    for image in (knee().astype(np.float32), framed.astype(np.float32)):
        (positive, was_negative), (turned, is_negative) = BAND.fit(image), BAND.fit(255 - image)
        assert (was_negative, is_negative) == (False, True)
        assert np.abs(positive.astype(int) - turned).max() <= 1


def test_halves_round_alike_in_a_negative():
    image = knee(size=64).clip(40, 142).astype(np.float32)  # A grey level becomes 2.5.
    assert np.array_equal(BAND.fit(image)[0], BAND.fit(255 - image)[0])


@pytest.mark.parametrize(("height", "width"), [(400, 100), (100, 400), (162, 300)])
def test_other_shapes_stay_whole_and_undistorted(height, width):
    image = np.zeros((height, width), np.float32)
    image[:, width // 6 : -width // 6] = np.linspace(200, 255, height)[:, None]
    square, _ = Preprocessing(224, (64, 192)).fit(image)
    rows, columns = np.nonzero(square > 100)
    assert rows.min() >= 64 and rows.max() < 192
    assert np.ptp(columns) / np.ptp(rows) == pytest.approx(width * 2 / 3 / height, rel=0.1)


def test_a_dead_pixel_does_not_set_the_range():
    image = knee(size=64) * np.float32(16)
    clean, _ = BAND.fit(image)
    image[0, 0] = 65535
    assert np.abs(BAND.fit(image)[0].astype(int) - clean).mean() < 1


def test_input_is_the_standardised_band():
    given = BAND.to_input(BAND.fit(knee().astype(np.float32))[0])
    assert (given.shape, given.dtype) == ((1, 32, 64), np.float32)
    assert (given.mean(), given.std()) == pytest.approx((0, 1), abs=1e-5)


def test_blank():
    with pytest.raises(ImageError, match="blank"):
        BAND.fit(np.full((300, 200), 77.7, np.float32))


def test_bands_scale_to_whole_patches():
    assert band_rows((40, 200), 224, 16) == (40, 200)
    assert band_rows((64, 192), 448, 16) == (128, 384)
    assert band_rows((80, 176), 64, 16) == (21, 53)
