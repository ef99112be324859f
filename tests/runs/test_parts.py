"""The user's own parts, through the real entry point."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from kneeoa import Grader
from kneeoa.data import pixel_cache
from kneeoa.imaging import films
from kneeoa.spreadsheet import read_csv
from kneeoa.training import checkpoints
from kneeoa.training.checkpoints import read_checkpoint
from tests.runs.test_resume import assert_resumes_to, fail_at_checkpoint
from tests.support import kneeoa, metrics, same_weights, train

NET = ["model=custom", "model.backbone=auto", "model.network._target_=tests.own_parts.Net"]
STOCK = "pytorch_lightning.callbacks"
EVERYTHING = [
    *(*NET, "model.front_end=true", "model.mirror=true", "trainer.max_epochs=4"),
    *("loss=custom", "loss.criterion._target_=tests.own_parts.Learning"),
    "data.transforms=[{_target_:albumentations.GaussNoise,p:0.5},"
    "{_target_:albumentations.RandomCrop,height:40,width:40}]",
    *("optim.optimizer._target_=torch.optim.SGD", "optim.optimizer.momentum=0.9", "optim.lr=0.05"),
    *("scheduler=plateau", "scheduler.patience=0", "scheduler.threshold=0.9"),
    *("callbacks.tally._target_=tests.own_parts.Tally", "trainer.accumulate_grad_batches=2"),
    *("data.batch_size=4", "stopping.micro.interval=2", "stopping.micro.evidence=0"),
    *("stopping.macro.confirm=9", "optim.cooldown=0"),
]


@pytest.fixture(scope="module")
def own_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own") / "run"
    assert train(folder, *EVERYTHING, "report.pages=true") == 0
    return folder


def test_each_part_takes_effect(own_run):
    history = read_csv(own_run / "history.csv")
    assert [float(row["lr"]) for row in history] == pytest.approx([0.05, 0.05, 0.025, 0.0125])
    assert any(row["consumed"] != row["planned"] for row in history)
    for row in history:
        assert float(row["gce"]) == pytest.approx(float(row["delta"]) * float(row["cross_entropy"]))
        assert float(row["criterion"]) > 1.3 * float(row["gce"])
    checkpoint = read_checkpoint(own_run / "checkpoints/last.ckpt", own_code=True)
    batches = [int(row["consumed"]) // int(row["batch_size"]) for row in history]
    assert checkpoint["global_step"] == sum((count + 1) // 2 for count in batches)
    assert checkpoint["callbacks"]["Tally"]["epochs"] == 4
    (optimiser,) = checkpoint["optimizer_states"]
    assert optimiser["state"][max(optimiser["state"])]["momentum_buffer"].shape == ()
    page = (own_run / "report.html").read_text()
    assert all(name in page for name in ("own_parts.Net", "Learning", "RandomCrop", "SGD", "Tally"))


def test_a_run_of_own_parts_resumes_exactly(own_run, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        fail_at_checkpoint(3, patch)
        assert train(tmp_path / "run", *EVERYTHING) == 1
    assert_resumes_to(own_run, tmp_path / "run")


def test_a_colleague_grades_without_the_code_or_torch(own_run, tmp_path):
    model = shutil.copytree(own_run / "model", tmp_path / "model")
    assert b"own_parts.py" not in (model / "network.onnx").read_bytes()
    row = read_csv(own_run / "predictions.csv")[0]
    code = (
        "import sys, json, kneeoa;"
        f"(grade,) = kneeoa.Grader({str(model)!r}).grade({row['path']!r});"
        "assert not {'tests', 'torch'} & set(sys.modules);"
        "print(json.dumps(grade.probabilities))"
    )
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert said.returncode == 0, said.stderr
    expected = [float(row[f"p_{index}"]) for index in range(5)]
    assert json.loads(said.stdout) == pytest.approx(expected, abs=1e-5)
    pictures = ("--heatmaps", tmp_path / "pictures", "--out", tmp_path / "grades.csv")
    assert kneeoa("predict", row["path"], "--model", model, *pictures) == 0


def assert_export_grades_alike(run, out):
    onnxruntime = pytest.importorskip("onnxruntime")
    assert kneeoa("export", run, "--out", out, "--task", "3class") == 0
    grader = Grader(run, task="3class")
    grades = grader.grade(row["path"] for row in read_csv(run / "predictions.csv")[:3])
    squares = np.stack([grader.square(grade) for grade in grades]).astype(np.float32)
    (found,) = onnxruntime.InferenceSession(out).run(None, {"image": squares})
    np.testing.assert_allclose(found, [grade.probabilities for grade in grades], atol=1e-4)


def test_a_stored_graph_is_exported(own_run, tmp_path):
    assert_export_grades_alike(own_run, tmp_path / "model.onnx")


def test_corn_feeds_calibration_heatmaps_and_export(tmp_path):
    run = tmp_path / "run"
    options = ["trainer.max_epochs=3", "data.epoch_passes=6", "optim.lr=0.005", "report.pages=true"]
    assert train(run, "loss=corn", *options) == 0
    assert metrics(run)["val"]["qwk"] > 0.5
    assert metrics(run)["temperature"] != 1
    assert Grader(run).models[0].bundle.weights["backbone.fc.bias"].shape == (4,)
    assert_export_grades_alike(run, tmp_path / "model.onnx")


def test_own_weights_need_their_class(own_run, tmp_path, capsys):
    start = [f"model.weights={own_run}", "test=false", "model.backbone=auto"]
    assert train(tmp_path / "run", *start) == 1
    assert "model=custom" in capsys.readouterr().err
    assert train(tmp_path / "run", *start, *NET, "model.front_end=true", "model.freeze=1") == 0
    ours, theirs = (Grader(run).models[0].bundle.weights for run in (tmp_path / "run", own_run))
    same = [
        np.array_equal(ours[k], theirs[k])
        for k in ("backbone.features.0.weight", "backbone.classify.weight")
    ]
    assert same == [True, False]


@pytest.mark.parametrize(
    ("overrides", "reason", "epochs"),
    [
        (["trainer.max_steps=5"], "reached trainer.max_steps=5", 2),
        (
            ["trainer.min_epochs=4", "stopping.macro.tolerance=9", "recipe=plain"],
            "plateaued at epoch 4",
            6,
        ),
        (
            [
                *("stopping=none", f"callbacks.stop._target_={STOCK}.EarlyStopping"),
                *("callbacks.stop={monitor:val_loss,patience:1,min_delta:99}",),
                *(
                    f"callbacks.keep._target_={STOCK}.ModelCheckpoint",
                    "trainer.num_sanity_val_steps=1",
                ),
                *(
                    f"callbacks.bar._target_={STOCK}.TQDMProgressBar",
                    "trainer.gradient_clip_val=0.5",
                ),
            ],
            "val_loss did not improve for 1 epochs; cooled down",
            3,
        ),
    ],
)
def test_other_ways_to_stop(overrides, reason, epochs, tmp_path):
    assert train(tmp_path / "run", "trainer.max_epochs=20", *overrides) == 0
    assert reason in metrics(tmp_path / "run")["stop_reason"]
    assert metrics(tmp_path / "run")["epochs"] == epochs


def test_the_weights_kept_are_those_that_were_validated(tmp_path):
    ema = [f"callbacks.ema._target_={STOCK}.EMAWeightAveraging", "callbacks.ema.decay=0.7"]
    for name, own in {"plain": [], "ema": ema}.items():
        assert train(tmp_path / name, "optim.averaging=0", "optim.lr=0.005", *own) == 0
    assert not same_weights(tmp_path / "plain", tmp_path / "ema")
    (row,), found = read_csv(tmp_path / "ema/history.csv"), metrics(tmp_path / "ema")
    assert float(row["val_mae"]) == pytest.approx(found["val"]["mae"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model=custom", "model.backbone=auto"], "needs the class to use"),
        ([*NET[:2], "model.network._target_=no_such.Net"], "No module named 'no_such'"),
        ([*NET[:2], "model.network._target_=tests.own_parts.Nett"], "Did you mean Net?"),
        ([*NET, "model.network.widht=3"], "widht"),
        ([*NET, "model.network.extra=1"], "but gives (2, 6)"),
        ([*NET, "model.network.noise=1", "data.framing=joint"], "random numbers"),
        ([*NET, "model.dropout=0.1"], "are for timm"),
        (["loss=custom", "loss.criterion._target_=collections.Counter"], "not a Module"),
        (
            [
                *(
                    "loss=custom",
                    "loss.criterion={_target_:torch.nn.CrossEntropyLoss,reduction:none}",
                )
            ],
            "batch mean",
        ),
        (
            ["loss=custom", "loss.criterion._target_=torch.nn.NLLLoss", "data.augment.mixup=1"],
            "rows of probabilities",
        ),
        (["data.transforms=[{_target_:albumentations.ToRGB}]"], "must return a grey image"),
        (["data.transforms=[{_target_:torch.nn.ReLU}]"], "not an albumentations transform"),
        (["optim.optimizer={_target_:torch.optim.SGD,lr:1}"], "set optim.lr"),
        (["optim.optimizer={_target_:torch.optim.SGD,momentun:1}"], "momentun"),
        (["scheduler._target_=torch.optim.lr_scheduler.OneCycleLR"], "stopping=none"),
        (["scheduler.step_size=2"], "needs the class to use"),
        ([f"callbacks.x._target_={STOCK}.BatchSizeFinder"], "the sampler sets the batch size"),
        (["trainer.limit_train_batches=5"], "no fixed length"),
        (["trainer.check_val_every_n_epoch=2"], "one validation after each epoch"),
        (["trainer.acumulate_grad_batches=2"], "Did you mean trainer.accumulate_grad_batches"),
        (["trainer.profiler=fancy"], "Lightning refuses"),
        (["logger.nams=[csv]"], "no setting logger.nams"),
        (["data.external.north=/no/such/folder"], "External test set north"),
    ],
)
def test_a_faulty_part_is_refused_before_any_image_is_decoded(
    overrides, message, knees, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(films, "read_with_layout", None)
    monkeypatch.setattr(pixel_cache.Pixels, "__init__", None)
    assert train(tmp_path / "run", f"data.source={knees}", *overrides) == 1
    said = capsys.readouterr().err.partition("Error: ")[2]
    assert message in said
    assert len(said) < 500
    assert not (tmp_path / "run").exists()


def test_a_damaged_checkpoint_is_refused(run, tmp_path):
    content = bytearray((run / "checkpoints/last.ckpt").read_bytes())
    middle = len(content) // 2
    content[middle : middle + 64] = b"x" * 64
    (tmp_path / "last.ckpt").write_bytes(content)
    with pytest.raises(checkpoints.UserError, match="damaged"):
        read_checkpoint(tmp_path / "last.ckpt")
