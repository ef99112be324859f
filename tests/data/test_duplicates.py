import base64

import cv2
import numpy as np

from kneeoa.data.duplicates import near_pairs
from kneeoa.data.sketch_index import SketchIndex
from kneeoa.imaging.sketches import SAME_GRAIN, SKETCH, agreement, views
from tests.support import knee

STORED = (
    "mNZDmFnX1kacW+yuBNt6gcqftLFmXYEdWSnIeHs0DHXAnLkAvS+jmzP0Bhj5Z23MitjDK0JeWAN8Lr5XNNfAGltLcU/MT"
    "ct+ERnZkJ7bNJB5CMsbnuSImEVW6OfhWhrj1EjMljWJw9nYc0FnQMziDOMdGeFNnDtB9x1M2TnBDqZ3ZjZlaZsa52ihmy"
    "YWnpgZ3oM23lW/6qpWIW6fqqszDJXUTY+Sw8H1M28BdfNkL6qymO073rGGOQrtLz2253HS42buiAEiMqL64+K46hZYIqw"
    "qlv94JOahV1KLD6hMvJjWmXn8gt7iOY9CzbP2+gqTrXCVXiWTkuRa3w4GuQo2GoX51/1+UKiYiot09AWfbc3xxbWXm/M="
)


def shown(pixels):
    return views(pixels.astype(np.float32), [])


def pairs(pictures):
    return near_pairs([*map(shown, pictures)], [False] * len(pictures), 0.96)


def test_a_sketch_in_a_stored_model_still_knows_its_picture():
    (sketch,) = np.frombuffer(base64.b64decode(STORED), SKETCH)
    (view,) = shown(np.random.RandomState(0).rand(128, 128))
    assert agreement(sketch, view, mirrored=False) > 2.5 * SAME_GRAIN


def test_distinct_phantoms_stay_well_below_the_limit():
    found = np.concatenate([shown(knee(seed, seed % 5)) for seed in range(200)])
    index = SketchIndex(found["sketch"])
    scores = [score for n, view in enumerate(found) for _, score in index.shortlist(view, {n})]
    assert 0 < max(scores) < 0.7 * SAME_GRAIN


def test_a_shared_border_makes_no_copies():
    assert pairs([np.pad(knee(seed) // 3, 45, constant_values=255) for seed in range(60)]) == []


def test_a_shared_detector_makes_no_copies():
    air = cv2.GaussianBlur(np.random.default_rng(0).normal(40, 6, (128, 128)), (0, 0), 1)
    pictures = [air.copy() for _ in range(6)]
    for seed, picture in enumerate(pictures):
        picture[40:88, 40:88] = np.random.default_rng(seed).uniform(100, 255, (48, 48))
    assert pairs(pictures) == []


def test_pictures_without_landmarks_are_no_copies():
    ramp = np.tile(np.arange(128), (128, 1))
    assert pairs([ramp, ramp.T, np.zeros((128, 128)), knee()]) == []
    assert [*SketchIndex(np.zeros(0, SKETCH)).originals(shown(knee())[0])] == []
