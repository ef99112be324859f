import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

from kneeoa.imaging.boxes import Box, cut
from kneeoa.imaging.locator import NoKnee, shipped_locator
from kneeoa.imaging.preprocessing import Preprocessing, is_negative
from kneeoa.training.appearance import flattened
from tests.support import film, knee


def find(pixels):
    return [found.frame for found in shipped_locator().find(pixels.astype(np.float32))]


def test_a_tidy_crop_stays_as_it_is():
    assert all(find(knee(n, n % 5)) == [(0, 0, 128, 128)] for n in range(10))


@pytest.mark.parametrize(
    ("count", "size", "side"),
    [(1, (500, 640), 150), (2, (2800, 3400), 800), (2, (200, 700), 150), (2, (1500, 500), 170)],
)
def test_knees_in_a_wider_picture_and_in_its_negative(count, size, side):
    picture, boxes = film(*(knee(n) for n in range(count)), size=size, side=side)
    assert np.array(find(picture)) == pytest.approx(np.array(boxes), abs=0.12 * side)
    assert np.array(find(255 - picture)) == pytest.approx(np.array(find(picture)), abs=0.05)


@pytest.mark.parametrize(
    ("pixels", "status"),
    [
        (np.full((300, 300), 9), "blank"),
        (np.random.default_rng(0).integers(256, size=(224, 224)), "no knee"),
        (np.tile(np.arange(300), (200, 1)), "no knee"),
        (np.random.default_rng(0).integers(256, size=(16, 9000)), "no knee"),
        *(
            (np.asarray(Image.fromarray(p).convert("L")), "no knee")
            for p in load_sample_images().images
        ),
        (knee(size=40), "too small: the knee spans 40 pixels"),
        (np.rot90(knee()), "on its side"),
        (np.rot90(film(knee(), knee(1))[0], 3), "on its side"),
        (knee()[::-1], "upside down"),
        (film(knee(), knee(1), knee(2), size=(300, 700))[0], "too many knees"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_frontal_knee_is_turned_away(pixels, status):
    with pytest.raises(NoKnee, match=status):
        find(pixels)


def test_a_negative_is_told_even_where_soft_tissue_is_as_bright_as_bone():
    flat = (
        flattened(knee().astype(np.float32), 0.9, 41) + 60 * np.linspace(-1, 1, 128, dtype="f") ** 2
    )
    assert is_negative(flat)
    found = [shipped_locator().find(pixels)[0].negative for pixels in (flat, -flat)]
    assert found == [False, True]


def test_past_the_picture_its_edge_goes_on():
    image = np.arange(100 * 200, dtype=np.float32).reshape(100, 200)
    square, cover = cut(image, Box(150, -25, 250, 75), 100)
    assert square == pytest.approx(np.pad(image[:75, 150:], ((25, 0), (0, 50)), "edge"), abs=0.1)
    assert np.array_equal(cover, np.pad(np.ones((75, 50)), ((25, 0), (0, 50))))


def test_a_mirror_image_gets_the_mirrored_frames():
    picture = film(knee(0, 0), knee(1, 4))[0]
    mirrored = [(640 - r, t, 640 - left, b) for left, t, r, b in find(picture[:, ::-1])[::-1]]
    assert np.array(find(picture)) == pytest.approx(np.array(mirrored), abs=0.01)


@pytest.mark.parametrize("level", [0, 255])
@pytest.mark.parametrize("pixels", [knee(size=224), np.pad(knee(), ((0, 0), (70, 30)), "edge")])
def test_a_plain_border_changes_no_pixel_of_the_knee(pixels, level):
    how, squares = Preprocessing(224, (64, 192)), []
    for image in (pixels, np.pad(pixels, ((9, 30), (20, 14)), constant_values=level)):
        (found,) = shipped_locator().find(image := image.astype(np.float32))
        squares.append(how.fit(image, found)[0].astype(int))
    assert np.abs(squares[0] - squares[1]).max() <= 1


def test_a_knee_off_the_middle_does_not_face_its_own_leg():
    image = np.pad(knee(), ((40, 40), (10, 125)), "edge").astype(np.float32)
    image[:, 138:] = np.linspace(image[:, 137].mean(), 0, 125)
    (found,) = shipped_locator().find(image)
    assert (found.half, found.faced) == ("left", False)


def test_a_joint_that_the_edge_cuts_is_refused():
    for pixels in (knee()[:, 48:], knee()[:, :-48], knee()[72:], knee()[:72]):
        with pytest.raises(NoKnee, match=r"cut off|no knee"):
            find(pixels)
