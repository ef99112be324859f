"""Runs through the real entry point."""

import json
import shutil

import pytest
import torch
import yaml

from kneeoa.spreadsheet import read_csv
from kneeoa.training.checkpoints import read_checkpoint, read_course
from kneeoa.training.controllers import Micro
from kneeoa.training.gce import GradualCrossEntropy
from tests.support import ROOT, files_decoded, kneeoa, metrics, same_weights, train

# These have tests of their own.
ELSEWHERE = ["data=kaggle", "trainer=ddp", "experiment=search", "model=custom", "loss=custom"]
ELSEWHERE += ["logger=wandb", "logger=mlflow", "experiment=plain_search"]
CONFIGS = [f"{path.parent.name}={path.stem}" for path in sorted(ROOT.glob("conf/*/*.yaml"))]
CONFIGS = [name for name in CONFIGS if name not in ELSEWHERE]
PLATEAU_AT_3 = ("stopping.macro.tolerance=9", "stopping.macro.window=8", "trainer.max_epochs=20")


@pytest.mark.parametrize("config", CONFIGS)
def test_every_config(config, tmp_path):
    if config == "logger=tensorboard":
        pytest.importorskip("tensorboard")
    small = ["data.per_grade=8"] if config.startswith("experiment") else []
    assert train(tmp_path / "run", config, *small) == 0
    found = metrics(tmp_path / "run")
    assert found["test"]["n"] == sum(map(sum, found["test"]["confusion_matrix"])) > 0


def test_phantoms_train_densenet169_and_say_synthetic_everywhere(tmp_path, capsys):
    run = tmp_path / "run"
    options = ["model.backbone=auto", "model.weights=auto", "report.pages=true", "data.phantoms=40"]
    assert train(run, "task=3class", *options) == 0
    said = capsys.readouterr()
    assert "synthetic" in said.out
    assert "Warning" not in said.err
    card = json.loads((run / "model/model.json").read_text())
    assert card["architecture"]["backbone"] == "densenet169"
    assert card["architecture"]["front_end"]["patch"] == 16
    outputs = [
        p for p in run.rglob("*") if p.suffix in (".csv", ".json", ".html") or p.stem == "config"
    ]
    assert len(outputs) >= 10
    for path in outputs:
        text = path.read_text()
        assert "synthetic" in text and 'synthetic": false' not in text, path


def test_the_run_folder(run):
    assert run.stat().st_mode & 0o777 == 0o700
    assert (run / ".gitignore").read_text() == "*\n"
    found, history = metrics(run), read_csv(run / "history.csv")
    assert found["synthetic"] is False
    losses = [float(row["val_calibrated_loss"]) for row in history]
    assert found["best_epoch"] == losses.index(min(losses)) + 1
    assert found["val"]["accuracy"] == pytest.approx(
        float(history[found["best_epoch"] - 1]["val_accuracy"])
    )
    assert yaml.safe_load((run / "config.yaml").read_text())["data"]["framing"] == "locate"
    assert len(read_csv(run / "logs/csv/version_0/metrics.csv")) == len(history) == 4


def test_a_stall_grows_the_batch_and_a_plateau_starts_the_cool_down(tmp_path):
    assert train(tmp_path / "run", *PLATEAU_AT_3, "optim.cooldown=0.5") == 0
    history = read_csv(tmp_path / "run/history.csv")
    assert [r["decision"] for r in history] == ["warm-up", "stalled", "plateau", *["cool-down"] * 2]
    assert [int(row["batch_size"]) for row in history] == [16, 16, 24, 24, 24]
    assert float(history[2]["lr"]) > float(history[3]["lr"]) > float(history[4]["lr"])
    assert "plateaued at epoch 3" in metrics(tmp_path / "run")["stop_reason"]


def test_static_patience_gets_the_same_cool_down(tmp_path):
    still = ["optim.lr=1e-12", "stopping.monitor=accuracy", "trainer.max_epochs=20"]
    assert train(tmp_path / "run", "stopping=static", "stopping.static_patience=1", *still) == 0
    assert "did not improve for 1 epochs; cooled down" in metrics(tmp_path / "run")["stop_reason"]
    assert read_csv(tmp_path / "run/history.csv")[-1]["decision"] == "cool-down"


@pytest.mark.parametrize("watch", ["gce", "val"])
def test_validation_and_a_checkpoint_follow_an_aborted_epoch(watch, tmp_path, monkeypatch):
    observe = Micro.observe
    monkeypatch.setattr(Micro, "observe", lambda *a: observe(*a) or len(a[0].patience.series) == 2)
    options = ["stopping.micro.interval=2", "data.batch_size=4", "optim.cooldown=0"]
    options += [f"stopping.micro.watch={watch}", "trainer.max_epochs=2"]
    assert train(tmp_path / "run", *options) == 0
    history = read_csv(tmp_path / "run/history.csv")
    for row in history:
        assert (int(row["planned"]), int(row["consumed"]), float(row["delta"])) == (60, 24, 2.5)
        assert float(row["gce"]) == pytest.approx(2.5 * float(row["cross_entropy"]))
    assert history[0]["val_loss"] != history[1]["val_loss"]
    checkpoint = tmp_path / "run/checkpoints/last.ckpt"
    assert read_checkpoint(checkpoint)["KneeDataModule"]["position"] == 48
    assert read_course(checkpoint)["history"][1]["val_loss"] == float(history[1]["val_loss"])


def test_the_seed_alone_decides_the_result(tmp_path):
    options = ["trainer.max_epochs=2", "model.dropout=0.2"]
    for name, change in {"a": "data.workers=0", "b": "data.workers=2", "c": "seed=1"}.items():
        assert train(tmp_path / name, change, *options) == 0
    assert same_weights(tmp_path / "a", tmp_path / "b")
    assert not same_weights(tmp_path / "a", tmp_path / "c")


def test_test_false_and_auto_test_are_never_read(own_knees, tmp_path, monkeypatch):
    shutil.copytree(own_knees / "test", own_knees / "auto_test")
    read = files_decoded(monkeypatch)
    assert (
        train(tmp_path / "run", f"data.source={own_knees}", "test=false", "trainer.max_epochs=2")
        == 0
    )
    assert {*read} == {*own_knees.glob("train/*/*"), *own_knees.glob("val/*/*")}
    assert "test" not in metrics(tmp_path / "run")
    assert {row["split"] for row in read_csv(tmp_path / "run/predictions.csv")} == {"val"}


def test_a_nan_loss_ends_the_run_and_keeps_the_best_weights(tmp_path, monkeypatch, capsys):
    assert train(tmp_path / "one-epoch") == 0
    call, calls = GradualCrossEntropy.__call__, []

    def poisoned(gce, logits, labels):
        calls.append(1)
        return call(gce, logits * (torch.nan if len(calls) > 5 else 1), labels)

    monkeypatch.setattr(GradualCrossEntropy, "__call__", poisoned)
    assert train(tmp_path / "run", "trainer.max_epochs=9") == 1
    assert "NaN or infinite in epoch 2" in capsys.readouterr().err
    assert same_weights(tmp_path / "run", tmp_path / "one-epoch")
    assert "test" not in metrics(tmp_path / "run")


def test_a_finished_run_is_never_overwritten(run, capsys):
    before = {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    assert train(run) == 1
    assert "already holds a finished run" in capsys.readouterr().err
    assert kneeoa("train", f"resume={run}") == 0
    assert {path: path.stat().st_mtime_ns for path in run.rglob("*")} == before


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optim.learning_rate=1", "no setting optim.learning_rate"),
        ("batch_size=8", "Did you mean data.batch_size?"),
        ("task=4class", "3class"),
        ("optim.lr=-1", "optim.lr=-1: should be greater than 0"),
        ("optim.name=adamx", "not one of timm's"),
        ("data.size=100", "multiple of the patch size"),
        ("data.fold=1", "needs more data.folds"),
        ("data.source=/no/such/folder", "does not exist"),
        ("data.source=", "does not exist"),
        ("model.backbone=densenet196", "densenet169"),
        ("model.weights=densenet121.ra_in2k", "Did you mean densenet121.ra_in1k?"),
        ("report.subgroups=[site]", "cannot use site"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(override, message, tmp_path, capsys):
    assert train(tmp_path / "run", override) == 1
    said = capsys.readouterr().err
    assert message in said
    assert said.count("Error") == 1
    assert not (tmp_path / "run").exists()


def test_missing_class_empty_folder_and_missing_environment_source(
    own_knees, tmp_path, capsys, monkeypatch
):
    shutil.rmtree(own_knees / "train/4")
    assert train(tmp_path / "run", f"data.source={own_knees}") == 1
    assert "training split has no image of KL4" in capsys.readouterr().err
    (tmp_path / "empty").mkdir()
    assert train(tmp_path / "run", f"data.source={tmp_path / 'empty'}") == 1
    assert "holds no images" in capsys.readouterr().err
    monkeypatch.setenv("KNEEOA_DATA", str(tmp_path / "gone"))
    assert train(tmp_path / "run") == 1
    assert "does not exist" in capsys.readouterr().err


def test_awkward_paths_arrive_as_typed(own_knees, tmp_path):
    source = own_knees.rename(tmp_path / "Röntgen (2024), [a=b] it's")
    assert train(tmp_path / "my run, 1", f"data.source={source}") == 0
    assert str(source) in read_csv(tmp_path / "my run, 1/splits.csv")[0]["path"]
