import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kneeoa.training.controllers import Macro, Micro, Patience
from kneeoa.training.gce import GradualCrossEntropy

losses = st.lists(st.integers(0, 640).map(lambda n: n / 64), min_size=1, max_size=30)
windows = st.sampled_from([None, 1, 8, "relative"])
rules = st.builds(
    Macro, st.integers(1, 4), st.sampled_from([0.003, 0.03]), st.integers(1, 3), windows
)


def stop(macro, scores):
    verdicts = (macro.observe(score) for score in scores)
    return next((epoch for epoch, v in enumerate(verdicts, 1) if v == "plateau"), None)


def test_eq_5_and_6():
    patience = Patience()
    values = [patience.observe(loss) for loss in (1.0, 0.6, 0.5, 0.75)]
    assert patience.changes == pytest.approx([-0.4, -0.1, 0.25])
    # The last setback equals the average gain before it.
    assert values == [None, pytest.approx(-0.2), pytest.approx(-0.5 / 3), pytest.approx(0)]


def test_a_window_gives_the_recent_change_per_step():
    assert Patience([9, 1.0, 0.9, 0.6, 0.5], window=2).value == pytest.approx((-0.2 - 0.1) / 2)


def test_eq_5_ends_a_slow_steady_gain_and_the_default_rule_follows_it():
    scores = [1 - 0.012 * min(epoch, 30) for epoch in range(60)]
    assert stop(Macro(window=None), scores) == 6
    assert stop(Macro(), scores) == 35  # four epochs after the last gain


def test_the_relative_rule_ends_at_a_share_of_the_mean_gain_at_any_scale():
    for scale in (1, 10):
        scores = scale * np.array([1.0, 0.8, 0.7, 0.68, 0.5])
        macro = Macro(tolerance=0.2, confirm=1, window="relative", chance=1.4 * scale)
        assert stop(macro, scores) == 4
        assert macro.patience == pytest.approx(-0.02 / (0.72 / 4))


@pytest.mark.parametrize(
    ("scores", "epoch"),
    [
        ([1.36, 1.25, 1.35, 1.38], 3),  # overfitting
        ([1.36, 1.25, 1.29, 1.38], 4),  # less than the mean gain of 0.05
        ([1.3, 1.39, 1.1, 1.1, 1.1], 5),  # a bad start
        ([1.39, 1.38, 1.36, 1.38, 1.3, 1.3, 1.3], 7),  # noise, just past chance
    ],
)
def test_only_a_clear_setback_needs_no_confirming(scores, epoch):
    assert stop(Macro(tolerance=0.3, window="relative", chance=1.4), scores) == epoch


def test_the_relative_rule_waits_for_a_slow_start_but_not_for_ever():
    def rule():
        return Macro(tolerance=0.2, confirm=1, window="relative", chance=1.4)

    assert stop(rule(), [1.5, 1.39, 1.42, 1.4, 1.3, 1.2, 1.1, 1.1]) == 8
    assert stop(rule(), [1.4] * 30) == 10


@given(rules, losses)
def test_no_stop_before_warm_up_and_confirmation(macro, scores):
    epoch = stop(macro, scores) or 99
    confirmed = epoch >= macro.warmup + macro.confirm
    assert confirmed or (macro.window == "relative" and macro.set_back and epoch >= 3)
    assert epoch > macro.warmup


@given(rules, st.lists(st.floats(0.4, 2), min_size=1, max_size=20))
def test_no_stop_while_every_epoch_gains_clearly(macro, gains):
    assert stop(macro, 50 - np.cumsum(gains)) is None


@given(rules, losses, losses)
def test_a_curve_that_only_cycles_ends(macro, beginning, cycle):
    assert stop(macro, itertools.islice(itertools.chain(beginning, itertools.cycle(cycle)), 400))


@given(losses, st.integers(-5, 5))
def test_the_level_of_the_loss_does_not_matter(scores, shift):
    assert stop(Macro(), scores) == stop(Macro(), [score + shift for score in scores])


def test_one_bad_epoch_is_no_plateau_and_its_recovery_no_gain():
    macro = Macro(confirm=2, window=None)
    verdicts = [macro.observe(score) for score in (1.0, 0.9, 1.3, 0.95, 0.8, 0.9, 0.92)]
    assert " ".join(verdicts) == "warm-up gaining stalled rebound gaining stalled plateau"


def cut_at(trend, seed, micro):
    """The share of a noisy 200-batch epoch at which `micro` fires."""
    rng, gce, since = np.random.default_rng(seed), GradualCrossEntropy(), 0
    gce.start_epoch(200 * 16)
    for batch in range(1, 200):
        logits = torch.tensor(rng.normal(trend * batch / 200, 1, (16, 1)) * [0, 1])
        gce(logits, torch.zeros(16, dtype=torch.long))
        gce.end_batch()
        if batch % micro.interval == 0:
            error, since = gce.error_of_change(since) if since else 0, gce.consumed
            if micro.observe(gce.value, error, batch / 200):
                return batch / 200
    return None


def test_micro_fires_on_a_rising_loss_and_seldom_on_noise():
    falling, flat, rising = ([cut_at(t, seed, Micro()) for seed in range(20)] for t in (-1, 0, 2))
    assert falling.count(None) == 20
    assert flat.count(None) >= 14
    assert all(share and 0.3 <= share <= 0.6 for share in rising)
    assert [cut_at(0, seed, Micro(evidence=0)) for seed in range(20)].count(None) <= 2


@pytest.mark.parametrize(("calibrated", "last"), [(1.3, "plateau"), (1.42, "warm-up")])
def test_overfitting_is_not_taken_for_a_slow_start(calibrated, last):
    macro = Macro(2, 0.3, 2, "relative", chance=1.43)
    assert [macro.observe(loss, calibrated) for loss in (1.44, 1.41, 1.5)][-1] == last
