"""The functions leave their caller alone."""

import os
import subprocess
import sys
import textwrap

import hydra
import pytest

import kneeoa
from kneeoa.training.module import KneeModule
from tests.support import tiny


def test_the_callers_process_stays_as_it_was(tmp_path):
    code = f"""
        import logging, os, signal, sys, warnings
        from pathlib import Path
        import kneeoa

        def state():
            loggers = [logging.getLogger(name) for name in (None, "kneeoa")]
            return (
                dict(os.environ), os.getcwd(), [*sys.argv],
                [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
                [(own.level, [*own.handlers], own.propagate) for own in loggers],
            )

        before = state()
        (run,) = kneeoa.train("-m", *{tiny("trainer.deterministic=true")}, "hydra.sweep.dir=sweep")
        assert state() == before, (state(), before)
        os.chdir("..")
        before = state()
        assert kneeoa.train(f"resume={{run.path.parent}}") == [run]
        found = kneeoa.evaluate(run.settings["data.source"], run.model)
        assert state() == before, (state(), before)
        assert found.metrics["test"]["accuracy"] == run.metrics["test"]["accuracy"]
        assert logging.getLogger("pytorch_lightning").level == logging.INFO
        assert not sys.modules["torch"].are_deterministic_algorithms_enabled()
    """
    environment = {name: os.environ[name] for name in ("PATH", "HOME", "KNEEOA_CACHE")}
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_callers_hydra_survives(tmp_path):
    with hydra.initialize(config_path=None):
        run = kneeoa.train(*tiny(f"hydra.run.dir={tmp_path / 'run'}"))
        assert hydra.compose(overrides=["+a=1"]) == {"a": 1}
    assert len(run.history) == run.metrics["epochs"] == run.history[0]["epoch"] == 1
    assert run.history[0]["val_loss"] > 0


def test_ctrl_c_stays_a_keyboard_interrupt(tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(KneeModule, "on_train_epoch_end", interrupt)
    with pytest.raises(KeyboardInterrupt, match="resume="):
        kneeoa.train(*tiny(f"hydra.run.dir={tmp_path / 'run'}"))
