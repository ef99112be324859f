"""Folders as 0.1 stored them: format version 1, and none of the later keys."""

import json
import shutil

import pytest
import yaml
from PIL import Image

from kneeoa import Grader
from kneeoa.spreadsheet import read_csv
from tests.support import film, knee, kneeoa, metrics, same_weights, sweep

THEN = ("data.framing=whole", "stopping.macro.window=null")  # what the defaults meant


def as_released(run):
    config = yaml.safe_load((run / "config.yaml").read_text())
    del config["data"]["right_knee_on"], config["data"]["augment"]["look"]
    del config["model"]["mirror"], config["data"]["balance"], config["data"]["augment"]["mixup"]
    del config["stopping"]["macro"]["window"]
    config["stopping"]["macro"]["max_batch_size"] = 24
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    card = json.loads((run / "model/model.json").read_text())
    del card["mirror"], card["preprocessing"]["locate"]
    (run / "model/model.json").write_text(json.dumps({**card, "format_version": 1}))
    found = metrics(run)
    del found["val"]["turned_away"], found["test"]["turned_away"]
    (run / "metrics.json").write_text(json.dumps(found))
    return run


@pytest.fixture(scope="module")
def released(knees, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released") / "sweep"
    assert sweep(folder, f"data.source={knees}", *THEN) == 0
    shutil.copytree(folder / "0", folder.with_name("today"))
    record = json.loads((folder / "sweep.json").read_text())
    record["arguments"] = [item for item in record["arguments"] if item not in THEN]
    (folder / "sweep.json").write_text(json.dumps({**record, "format_version": 1}))
    return as_released(folder / "0")


def test_a_model_grades_as_it_did(released, tmp_path):
    row = read_csv(released / "predictions.csv")[0]
    Image.fromarray(film(knee(), knee())[0]).save(tmp_path / "both.png")
    crop, _whole_film = Grader(released).grade(row["path"], tmp_path)
    assert crop.probabilities == pytest.approx([float(row[f"p_{i}"]) for i in range(5)], abs=1e-5)
    assert len(Grader(released, locate=True).grade(tmp_path)) == 2


def test_a_sweep_resumes_without_training_again(released):
    assert kneeoa("train", f"resume={released.parent}") == 0
    assert not [*released.parent.glob("*superseded*")]


def test_a_run_resumes_from_its_checkpoint(released, tmp_path):
    assert kneeoa("train", f"resume={released}") == 0
    copy = shutil.copytree(released, tmp_path / "run", ignore=shutil.ignore_patterns("m*"))
    assert kneeoa("train", f"resume={copy}") == 0
    assert same_weights(copy, released)


def test_a_run_is_compared_with_a_new_one_of_the_same_settings(released, tmp_path):
    assert kneeoa("compare", released, released.parents[1] / "today", "--out", tmp_path) == 0
    columns = read_csv(tmp_path / "comparison.csv")[0]
    assert [name for name in columns if "." in name] == ["stopping.macro.max_batch_size"]
