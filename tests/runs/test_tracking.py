"""The real clients, offline."""

import getpass
import socket
import sys

import pytest

from tests.runs.test_resume import fail_at_checkpoint
from tests.support import kneeoa, metrics, sweep, train


@pytest.fixture
def private(own_knees, tmp_path, monkeypatch):
    """Settings, a command line and a user that no logger may learn."""
    source = own_knees.rename(tmp_path / "Musterfrau")
    monkeypatch.setattr(sys, "argv", [str(source / "train.py"), f"data.source={source}"])
    monkeypatch.setenv("HOME", str(tmp_path))
    if len(socket.gethostname()) < 6:  # So short a name turns up in random ids.
        monkeypatch.setattr(socket, "gethostname", lambda: "radiology-7")
    return [f"data.source={source}", f"data.exclude={min(source.glob('val/0/*')).name}"]


def assert_names_nobody(sent, private):
    for secret in ("Musterfrau", private[1].partition("=")[2], socket.gethostname(), "/pytest-"):
        assert secret not in sent


def test_wandb(private, tmp_path):
    pytest.importorskip("wandb")
    options = ["logger=wandb", "logger.wandb.offline=true", "seed=0,1"]
    assert sweep(tmp_path / "sweep", *private, *options) == 0
    for job in "01":
        (file,) = (tmp_path / "sweep" / job).glob("logs/wandb/offline-run-*/*.wandb")
        sent = file.read_bytes().decode("latin-1")
        assert all(name in sent for name in ("val_qwk", "final/test/qwk", "optim.lr"))
        assert_names_nobody(sent, private)
        assert not [*file.parent.glob("files/*")]


def test_mlflow_goes_on_after_a_resume(private, tmp_path):
    mlflow, folder = pytest.importorskip("mlflow"), tmp_path / "run"
    with pytest.MonkeyPatch.context() as patch:
        fail_at_checkpoint(2, patch)
        assert train(folder, *private, "logger=mlflow", "trainer.max_epochs=2") == 1
    assert kneeoa("train", f"resume={folder}") == 0
    client = mlflow.MlflowClient(f"sqlite:///{folder}/logs/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("kneeoa").experiment_id])
    assert run.info.status == "FINISHED"
    assert run.data.params["optim.lr"] == "0.0007"
    assert run.data.metrics["epoch"] == 2
    assert run.data.metrics["final/test/qwk"] == metrics(folder)["test"]["qwk"]
    assert_names_nobody(str(run.data), private)
    assert getpass.getuser() not in (run.info.user_id, run.data.tags["mlflow.user"])
