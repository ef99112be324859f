import os
from statistics import fmean
from types import SimpleNamespace

import pytest
import reproduce
import tables

from kneeoa.errors import UserError
from kneeoa.runs.compare import compare
from kneeoa.spreadsheet import read_csv
from tests.support import kneeoa, metrics, tiny


@pytest.fixture
def work(knees, tmp_path, monkeypatch):
    monkeypatch.setenv("KNEEOA_DATA", str(knees))
    monkeypatch.setattr(reproduce, "train", lambda arguments: kneeoa("train", *arguments))
    monkeypatch.setattr("kneeoa.runs.compare.compare", lambda *_: 0)
    changes = tiny("data.framing=whole", "data.per_grade=8")
    tasks = ("5class", "2class")
    return reproduce.Reproduction(tmp_path / "runs", tmp_path, "none", "0", changes, tasks)


def test_an_ablation_row_is_paired_with_its_base_and_resumes(work, tmp_path, monkeypatch, capsys):
    work.step("no-front-end")
    first = (
        (done := tmp_path / "runs/ablation/fixed-epochs/seed-0/0/metrics.json").stat().st_mtime_ns
    )
    work.seeds = "0,1"
    monkeypatch.setenv("KNEEOA_DATA", f"{os.path.relpath(os.environ['KNEEOA_DATA'])}/")
    work.step("no-front-end")
    assert done.stat().st_mtime_ns == first
    (row,) = read_csv(tmp_path / "ablation.csv")
    ours, theirs = (
        fmean(metrics(run)["val"]["accuracy"] for run in tmp_path.glob(f"runs/*/{name}/*/0"))
        for name in ("no-front-end", "fixed-epochs")
    )
    assert float(row["accuracy_delta"]) == pytest.approx(ours - theirs, abs=1e-4)
    assert row["seeds"] == "0 1" and "model.front_end=false" in row["command"]
    (shown,) = tables.Tables(tmp_path).ablation("fixed-epochs")
    assert shown["accuracy"].startswith(f"{ours:.3f}")
    assert f"| no-front-end | 0 1 | {shown['QWK']} |" in capsys.readouterr().out
    work.changes.append("optim.lr=0.1")
    with pytest.raises(SystemExit, match="other settings"):
        work.step("no-front-end")
    work.changes.pop()
    monkeypatch.setenv("KNEEOA_DATA", str(tmp_path / "other"))
    with pytest.raises(SystemExit, match="other data"):
        work.step("no-front-end")


def test_the_stop_is_compared_on_one_subset_of_the_training_images(work, tmp_path, monkeypatch):
    monkeypatch.setitem(reproduce.STOPS, "stop-300", (70, False))
    work.fresh_seeds = "10,11"
    work.step("stop-300")
    splits = [read_csv(path) for path in tmp_path.glob("runs/stop-300/*/seed-10/0/splits.csv")]
    assert len(splits) == 3 and splits[0] == splits[1] == splits[2]
    assert sum(row["split"] == "train" for row in splits[0]) == 70
    shown = tables.Tables(tmp_path).stopping()
    assert [row["variant"] for row in shown] == ["default", "patience-3", "patience-10"]


def test_a_mistyped_value_does_not_block_the_corrected_command(work, tmp_path, monkeypatch):
    monkeypatch.setattr("kneeoa.runs.compare.compare", compare)  # It reports failed jobs.
    work.changes.append("data.batch_size=1b")
    with pytest.raises(SystemExit):
        work.step("macro-and-micro")
    assert [*tmp_path.glob("runs/*/macro-and-micro/*/sweep.json")]
    work.changes[-1] = "data.batch_size=16"
    work.step("macro-and-micro")
    assert "data.batch_size=16" in read_csv(tmp_path / "ablation.csv")[0]["command"]


@pytest.mark.parametrize(
    ("options", "missing", "published"),
    [
        ("", 0, True),
        ("--task 2class", 0, True),
        ("", 1, False),
        ("--seeds 0", 0, False),
        ("--weights none", 0, False),
        ("--set data.size=64", 0, False),
    ],
)
def test_only_the_published_setup_replaces_the_published_rows(
    knees, tmp_path, monkeypatch, options, missing, published
):
    folders = []
    monkeypatch.setenv("KNEEOA_DATA", str(knees))
    monkeypatch.setattr(reproduce, "IMAGES", len([*knees.rglob("*.png")]) + missing)
    monkeypatch.setattr(
        reproduce.Reproduction, "step", lambda self, _: folders.append(self.results)
    )
    reproduce.main(["macro-only", "--runs", str(tmp_path), *options.split()])
    assert folders == [tables.RESULTS if published else tmp_path / "results"]


@pytest.mark.parametrize(
    ("step", "data", "message"),
    [
        ("patience10", "", "no step patience10"),
        ("macro-only", "", "Set KNEEOA_DATA"),
        ("macro-only", "nowhere", "'nowhere' does not exist"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, monkeypatch, step, data, message):
    monkeypatch.setenv("KNEEOA_DATA", data)
    with pytest.raises(UserError, match=message):
        reproduce.main([step, "--runs", str(tmp_path / "runs")])
    assert not (tmp_path / "runs").exists()


def test_the_comparators_answer_every_task(work, tmp_path):
    pytest.importorskip("skimage")
    work.step("resnet34")
    work.step("classical")
    rows = {(row["method"], row["task"]): row for row in read_csv(tmp_path / "paper.csv")}
    assert len(rows) == 6
    run = metrics(tmp_path / "runs/paper/resnet34-5class/0")["test"]
    assert float(rows["resnet34", "5class"]["f1"]) == pytest.approx(run["f1"], abs=1e-4)
    assert float(rows["cnn-hog-lbp-svm", "2class"]["qwk"]) > 0.3
    shown = [row["accuracy"] for row in tables.Tables(tmp_path).paper("2class")]
    assert shown.count("not run") == 3


@pytest.mark.parametrize(
    ("weights", "changes", "cap"),
    [("densenet121.ra_in1k", [], 9), ("none", [], 5), ("densenet121.ra_in1k", ["seed=1"], 5)],
)
def test_only_an_adaptive_row_with_the_same_settings_caps_the_standard_run(
    tmp_path, weights, changes, cap
):
    command = "python train.py -m experiment=paper task={} model.weights='densenet121.ra_in1k'"
    rows = [
        {"command": command.format(task), "epochs": n}
        for task, n in [("5class", 14), ("2class", 9)]
    ]
    tables.record(tmp_path / "paper.csv", rows, "command")
    work = reproduce.Reproduction(tmp_path / "runs", tmp_path, weights, "0", changes)
    started, trained = [], [SimpleNamespace(metrics={"epochs": 5})]
    work.sweep = lambda name, overrides: started.append(overrides.split()) or trained
    work.paper_run("standard", "2class")
    assert {"experiment=standard", "task=2class", f"trainer.max_epochs={cap}"} <= {*started[-1]}


def test_earlier_rows_keep_their_numbers(tmp_path):
    for name in "aba":
        tables.record(tmp_path / "rows.csv", [{"name": name, "delta": -0.5}], "name")
    assert (tmp_path / "rows.csv").read_text().split() == ["name,delta", "a,-0.5", "b,-0.5"]


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
def test_the_docs_show_the_results_files(page):
    text = page.read_text("utf-8")
    assert "<!-- /table -->" in text
    assert tables.Tables(tables.RESULTS).fill(text) == text, "run python scripts/tables.py"
