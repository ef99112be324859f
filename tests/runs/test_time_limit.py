from types import SimpleNamespace

import pytest

from kneeoa.runs import time_limit
from kneeoa.spreadsheet import read_csv
from kneeoa.training import deadline
from kneeoa.training.module import KneeModule
from tests.support import files_decoded, kneeoa, metrics, same_weights, train

LONG = ("stopping=none", "trainer.max_epochs=60", "data.batch_size=8")


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in training steps, a second in each. Notes each step's learning rate."""
    now, step = SimpleNamespace(seconds=1000, rates=[]), KneeModule.training_step

    def slow_step(module, *args):
        now.seconds += 1
        now.rates.append(module.trainer.optimizers[0].param_groups[0]["lr"] / module.lr)
        return step(module, *args)

    monkeypatch.setattr(KneeModule, "training_step", slow_step)
    for module in (deadline, time_limit):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: now.seconds))
    return now


@pytest.mark.parametrize("more", [[], ["trainer.min_epochs=50"], ["optim.schedule=cosine"]])
def test_a_run_cools_down_and_leaves_time_to_score(tmp_path, clock, capsys, more):
    assert train(tmp_path, *LONG, *more, "trainer.max_time=00:00:01:00") == 0
    found = metrics(tmp_path)
    assert found["stop_reason"] == "reached the time limit"
    scoring = (2 * found["val"]["n"] + found["test"]["n"]) / 8
    assert 30 < len(clock.rates) <= 60 - 15 - scoring + 1
    assert clock.rates[5] > 0.99 and clock.rates[-1] < 0.15
    assert clock.rates[5:] == sorted(clock.rates[5:], reverse=True)
    assert read_csv(tmp_path / "history.csv")[-1]["decision"] == "cool-down"
    assert "".join(capsys.readouterr()).count("falls to zero within the time limit") == 1


def test_no_epoch_starts_for_the_last_few_steps(tmp_path, clock):
    assert train(tmp_path / "first", *LONG, "trainer.max_time=00:00:01:00") == 0
    steps, history = len(clock.rates), read_csv(tmp_path / "first" / "history.csv")
    each = int(history[0]["consumed"]) // 8
    wanted = (steps // each + 2) * each
    limit = f"trainer.max_time={{seconds:{60 + wanted + 1 - steps}}}"
    assert train(tmp_path / "second", *LONG, limit) == 0
    assert len(clock.rates) - steps == wanted


def test_a_limit_that_is_not_reached_changes_nothing(tmp_path, clock):
    short = ("stopping=none", "trainer.max_epochs=6", "optim.cooldown=2")
    assert train(tmp_path / "free", *short) == 0
    limit = f"trainer.max_time={{seconds:{len(clock.rates) + 30}}}"
    assert train(tmp_path / "limited", *short, limit) == 0
    assert same_weights(tmp_path / "free", tmp_path / "limited")


@pytest.mark.parametrize(
    ("limit", "message"), [("00:00:00:05", "leaves no time"), ("02:30:00", "needs days, hours")]
)
def test_an_impossible_limit_is_refused_at_once(tmp_path, monkeypatch, capsys, limit, message):
    read = files_decoded(monkeypatch)
    assert train(tmp_path / "run", "data.phantoms=97", f"trainer.max_time={limit}") == 1
    assert message in capsys.readouterr().err
    assert not read and not (tmp_path / "run").exists()


def test_a_resumed_run_can_get_another_limit(tmp_path, clock, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(KneeModule, "on_train_batch_end", lambda *_: 1 / 0)
        train(tmp_path, *LONG, "trainer.max_time=01:00:00:00")
    assert kneeoa("train", f"resume={tmp_path}", "trainer.max_time=00:00:00:40") == 0
    assert metrics(tmp_path)["stop_reason"] == "reached the time limit"
