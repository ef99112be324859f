from collections import Counter

import cv2
import numpy as np
import pytest

from kneeoa.training.sampler import EpochBatches, ExampleStream
from kneeoa.training.transforms import Augmenter

GRADES = [0] * 30 + [1] * 10 + [4] * 4


def test_balancing_trims_and_fills_each_grade():
    for subset_seed, same in ((0, True), (None, False)):
        stream = ExampleStream(range(44), GRADES, 1, 10, subset_seed)
        first, second = stream.take(0, 30), stream.take(30, 30)
        assert Counter(GRADES[draw.image] for draw in first) == {0: 10, 1: 10, 4: 10}
        assert Counter(GRADES[draw.image] for draw in first if draw.copy) == {4: 6}
        assert len({draw.image for draw in first}) == 24
        assert ({draw.image for draw in first} == {draw.image for draw in second}) is same


@pytest.mark.parametrize(
    ("balance", "per_grade", "counts"),
    [(0, None, [30, 10, 4]), (0.5, None, [23, 13, 8]), (1, None, [15] * 3), (0.5, 6, [6] * 3)],
)
def test_partial_balancing_follows_a_power_of_each_grades_size(balance, per_grade, counts):
    stream = ExampleStream(range(44), GRADES, 1, per_grade, balance=balance)
    drawn = Counter(GRADES[draw.image] for draw in stream.take(0, stream.pass_size))
    assert [drawn[grade] for grade in (0, 1, 4)] == counts


def test_skipped_examples_lead_the_next_epoch():
    batches = EpochBatches(ExampleStream(range(44), GRADES, 1), 4)
    planned = list(batches)
    assert sorted(draw.image for batch in planned for draw in batch) == list(range(44))
    batches.position = 12
    assert list(batches)[:8] == planned[3:]


def test_ranks_share_an_epoch_in_full_batches():
    stream = ExampleStream(range(44), GRADES, 1)
    shards = [list(EpochBatches(stream, 5, rank=rank, ranks=2)) for rank in (0, 1)]
    assert [[len(batch) for batch in shard] for shard in shards] == [[5] * 4] * 2
    assert sorted(d.position for shard in shards for batch in shard for d in batch) == [*range(40)]


def test_flip_and_shift_are_independent_and_within_table_2():
    table_2 = {"flip": True, "rotate": 0, "shift": (0.22, 0.23), "scale": (1, 1), "gamma": 0}
    augment = Augmenter(0, keep_ratio=False, **table_2)
    image = np.zeros((100, 100), np.uint8)
    image[49:51, 45:50], image[49:51, 50:55] = 100, 200
    flips, shifts = [], []
    for position in range(300):
        profile = augment(image, position).max(axis=0)
        lit = np.flatnonzero(profile > 50)
        flips.append(profile[lit[2]] > 150)
        shifts.append(lit.mean() - 49.5)
    assert 0.4 < np.mean(flips) < 0.6
    assert -23 < min(shifts) < -19 < 19 < max(shifts) < 23
    assert abs(np.corrcoef(flips, shifts)[0, 1]) < 0.15


def test_a_moved_image_is_about_as_sharp_as_those_that_are_graded():
    noise = np.random.default_rng(0).integers(256, size=(96, 96), dtype=np.uint8)
    image = cv2.GaussianBlur(noise, (0, 0), 0.8)

    def kept(**options):
        augment = Augmenter(0, scale=(1, 1), gamma=0, **options)
        detail = [
            cv2.Laplacian(x[20:-20, 20:-20], cv2.CV_32F).std() for x in (image, augment(image, 0))
        ]
        return detail[1] / detail[0]

    assert kept() == pytest.approx(1, abs=0.07)
    assert kept(interpolation="linear") < 0.85
