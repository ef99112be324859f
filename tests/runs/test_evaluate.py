import logging
import os
import re
import shutil
import signal

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import cohen_kappa_score

from kneeoa import UserError
from kneeoa.inference.heatmaps import grad_cam
from kneeoa.inference.model import Model
from kneeoa.models.bundle import load_bundle
from kneeoa.runs import evaluate as library
from kneeoa.spreadsheet import read_csv, write_csv
from tests.support import knee, kneeoa, metrics, train


def evaluate(data, model, out, *options):
    return kneeoa("evaluate", data, "--model", model, "--out", out, *options)


def test_it_scores_the_test_split_as_the_run_did(run, knees, tmp_path):
    assert evaluate(knees, run / "model", tmp_path / "out") == 0
    ours, theirs = metrics(tmp_path / "out")["test"], metrics(run)["test"]
    assert ours["confusion_matrix"] == theirs["confusion_matrix"]
    assert ours["intervals"]["loss"] == pytest.approx(theirs["intervals"]["loss"], abs=1e-5)
    assert metrics(tmp_path / "out")["data"]["patient_separation"].startswith("unverified")


def test_the_function_returns_its_results_and_leaves_the_process_alone(
    run, knees, tmp_path, monkeypatch, capfd
):
    log = logging.getLogger("kneeoa")
    monkeypatch.setattr(log, "isEnabledFor", lambda level: level >= logging.WARNING)
    monkeypatch.chdir(tmp_path)

    def state():
        handlers = [*log.handlers, *logging.root.handlers]
        return dict(os.environ), handlers, signal.getsignal(signal.SIGTERM), tmp_path.cwd()

    before, left_out = state(), min(knees.glob("test/0/*"))
    capfd.readouterr()
    found = library.evaluate(knees, model=[run, str(run / "model")], exclude=[left_out])
    assert (state(), capfd.readouterr(), [*tmp_path.iterdir()]) == (before, ("", ""), [])
    assert (found.folder, len(found.predictions)) == (None, metrics(run)["test"]["n"] - 1)
    right = [row["label"] == row["prediction"] for row in found.predictions]
    assert found.metrics["test"]["accuracy"] == pytest.approx(np.mean(right))


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"grade_colum": "KL"}, "Did you mean grade_column"),
        ({"right_knee_on": "up"}, "right_knee_on"),
        ({"subgroups": 3}, "cannot use 3"),
        ({"split": "tset"}, "no tset split"),
        ({"device": "cdua"}, "no cdua device"),
    ],
)
def test_a_mistyped_option_is_a_user_error(option, message, run, knees):
    with pytest.raises(UserError, match=message):
        library.evaluate(knees, run, **option)


def test_edited_results_stay(run, knees, tmp_path):
    folder = library.evaluate(knees, run, str(tmp_path / "out"), "val").folder
    with (folder / "predictions.csv").open("a") as file:
        file.write("mine")
    with pytest.raises(UserError, match=r"predictions\.csv has changed"):
        library.evaluate("not even read", run, folder)
    assert (folder / "predictions.csv").read_text().endswith("mine")


def test_the_report_is_self_contained_and_its_figures_are_files(run):
    page = (run / "report.html").read_text()
    assert {link[:15] for link in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:image/png;"}
    assert len(list(run.glob("figures/*.pdf"))) == page.count("<img") == 9
    assert f"{metrics(run)['test']['qwk']:.3f}" in page
    assert (run / "cases.html").read_text().count('alt="heatmap"') > 5


def test_seen_images_are_no_test_also_after_fine_tuning(run, knees, tmp_path, capsys):
    assert (
        train(
            tmp_path / "child", f"model.weights={run / 'model'}", "data.phantoms=60", "test=false"
        )
        == 0
    )
    model = shutil.copytree(tmp_path / "child/model", tmp_path / "elsewhere/model")
    (tmp_path / "data/4").mkdir(parents=True)
    Image.open(min(knees.glob("val/4/*"))).convert("RGB").save(tmp_path / "data/4/renamed.tif")
    assert evaluate(tmp_path / "data", model, tmp_path / "out") == 1
    assert "trained or validated on 1 of these images" in capsys.readouterr().err
    assert evaluate(knees, run, tmp_path / "out", "--split=val") == 0
    assert "test" not in metrics(tmp_path / "out")
    assert "not a test" in (tmp_path / "out/report.html").read_text()


def test_fine_tuning_refuses_a_test_split_that_the_parent_has_seen(run, knees, tmp_path, capsys):
    options = [f"data.source={knees}", f"model.weights={run}", "data.splits=new"]
    assert train(tmp_path / "child", *options) == 1
    assert "This is no test" in capsys.readouterr().err


def test_a_training_patient_is_no_test_where_the_run_is_at_hand(run, knees, tmp_path, capsys):
    (tmp_path / "data/4").mkdir(parents=True)
    Image.fromarray(knee(99)).save(tmp_path / "data/4" / min(knees.glob("train/0/*")).name)
    assert evaluate(tmp_path / "data", run / "model", tmp_path / "out") == 1
    assert "the patients of 1" in capsys.readouterr().err
    model = shutil.copytree(run / "model", tmp_path / "elsewhere/model")
    assert evaluate(tmp_path / "data", model, tmp_path / "out") == 0
    assert metrics(tmp_path / "out")["data"]["patient_separation"].startswith("unverified")
    assert "<td>absent</td>" in (tmp_path / "out/report.html").read_text()


def test_subgroups_and_a_second_reader(run, knees, tmp_path):
    paths = sorted(knees.glob("test/*/*"))
    grades = [int(path.parent.name) for path in paths]
    second = [min(4, grade + number % 2) for number, grade in enumerate(grades)]
    sites = ["<b>big</b>"] * 22 + ["middle"] * 15 + ["tiny"] * (len(paths) - 37)
    rows = [
        {"path": path, "KL": grade, "patient": f"p{n}", "site": site, "age": 40 + n, "other": again}
        for n, (path, grade, site, again) in enumerate(
            zip(paths, grades, sites, second, strict=True)
        )
    ]
    write_csv(tmp_path / "labels.csv", rows)
    options = ["--subgroup=site", "--subgroup=age", "--second-reader=other", "--task=oa"]
    assert evaluate(tmp_path / "labels.csv", run, tmp_path / "out", *options) == 0
    found, page = metrics(tmp_path / "out")["test"], (tmp_path / "out/report.html").read_text()
    # `middle` is large enough, but would reveal `tiny`.
    assert found["subgroups"]["site"]["suppressed"] == 2
    assert "&lt;b&gt;big" in page and "<td>tiny" not in page and "<th>tiny" not in page
    predictions = read_csv(tmp_path / "out/predictions.csv")[:22]
    right = np.mean([row["label"] == row["prediction"] for row in predictions])
    assert found["subgroups"]["site"]["levels"]["<b>big</b>"]["accuracy"] == pytest.approx(right)
    assert len(found["subgroups"]["age"]["levels"]) == 3
    kappa = cohen_kappa_score(np.array(grades) > 1, np.array(second) > 1)
    assert found["readers"]["first and second reader"]["qwk"] == pytest.approx(kappa)


def test_out_never_replaces_a_run(run, knees, capsys):
    assert evaluate(knees, run, run) == 1
    assert "already holds other files" in capsys.readouterr().err


def test_grad_cam_lights_up_where_the_evidence_is(run):
    model = Model(load_bundle(run), "cpu")
    network = model.bundle.network
    network.front_end = torch.nn.Identity()
    network.backbone.forward_features = lambda x: torch.nn.functional.avg_pool2d(x, 8)
    network.backbone.forward_head = lambda x: (x.mean() + 1) * torch.tensor([[1.0, -1.0]])
    square = np.zeros((48, 48), np.uint8)
    model.preprocessing.band(square)[8:16, 32:40] = 255
    heat = grad_cam(model, square, [0])
    assert heat[8:16, 32:40].mean() > 0.5
    assert heat[24:].max() == 0
    assert grad_cam(model, square, [1])[11:13, 35:37].mean() < 0.3


def test_fine_tuning_checks_the_parents_patients_or_says_that_it_cannot(run, own_knees, tmp_path):
    patient = min(own_knees.glob("train/0/*")).name[:7]
    for path in own_knees.glob(f"train/*/{patient}*"):
        path.unlink()
    Image.fromarray(knee(99)).save(own_knees / f"test/0/{patient}L.png")
    source = f"data.source={own_knees}"
    assert train(tmp_path / "child", source, f"model.weights={run}") == 1
    handed_on = shutil.copytree(run / "model", tmp_path / "elsewhere/model")
    assert train(tmp_path / "child", source, f"model.weights={handed_on}") == 0
    assert evaluate(own_knees, tmp_path / "child", tmp_path / "out") == 0
    for folder in ("child", "out"):
        assert metrics(tmp_path / folder)["data"]["patient_separation"].startswith("unverified")
