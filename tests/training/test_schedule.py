import pytest

from kneeoa.training.schedule import Schedule


def test_warm_up_then_constant_then_a_line_to_zero():
    schedule = Schedule("constant", 10, 0.5, 50)
    assert [schedule.factor(step, 0.1) for step in (0, 4, 500)] == [0.1, 0.5, 1]
    schedule.cooling_from = 4
    assert schedule.last_epoch == 6
    assert [schedule.factor(500, epochs) for epochs in (4, 5.5, 6)] == [1, 0.25, 0]


def test_cosine():
    schedule = Schedule("cosine", 0, 0.5, 4)
    assert [schedule.factor(9, epochs) for epochs in (0, 2, 4)] == pytest.approx([1, 0.5, 0])


@pytest.mark.parametrize("cooldown", [0.01, 0.3, 0.5, 2])
@pytest.mark.parametrize("cap", [2, 3, 7, 10, 50])
def test_a_capped_run_cools_down_and_ends_at_its_cap(cap, cooldown):
    schedule = Schedule("constant", 0, cooldown, cap)
    schedule.cooling_from = next(n for n in range(1, cap + 1) if schedule.must_end(n))
    assert schedule.cooling_from < cap == schedule.last_epoch
