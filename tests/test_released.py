"""Folders that 0.1 and 0.4 themselves wrote, by released/make.sh.

Of each sweep, job 0 is finished, job 1 was killed and job 2 has not begun.
"""

import json
import tarfile
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from kneeoa import Grader
from kneeoa.containment import contained
from kneeoa.runs.sweep import SweepRecorder, restore_command
from kneeoa.spreadsheet import read_csv, write_csv
from tests.support import film, knee, kneeoa, metrics

each_release = pytest.mark.parametrize("release", ["0.1", "0.4"])


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).parent / "released/stored.tar.xz") as archive:
        archive.extractall(tmp_path)
    for path in tmp_path.rglob("*"):
        if path.suffix in (".json", ".yaml", ".csv"):
            path.write_bytes(path.read_bytes().replace(b"/tmp/kneeoa-stored", bytes(tmp_path)))
    return tmp_path


@each_release
def test_a_model_grades_as_it_did(release, stored):
    run = stored / release / "sweep/0"
    rows = read_csv(run / "predictions.csv")
    grades = Grader(run).grade(row["path"] for row in rows)
    for grade, row in zip(grades, rows, strict=True):
        then = [float(row[f"p_{i}"] or "nan") for i in range(5)]
        assert (grade.probabilities or [np.nan] * 5) == pytest.approx(then, abs=1e-4, nan_ok=True)
    Image.fromarray(film(knee(), knee())[0]).save(stored / "both.png")
    assert len(Grader(run, locate=True).grade(stored / "both.png")) == 2
    assert kneeoa("evaluate", stored / "knees", "--model", run, "--out", stored / "scores") == 0
    assert metrics(stored / "scores")["test"]["accuracy"] == metrics(run)["test"]["accuracy"]


def test_a_killed_run_ends_where_the_unbroken_one_did(stored):
    killed, unbroken = stored / "0.4/killed", stored / "0.4/sweep/0"
    first_epoch = read_csv(killed / "history.csv")[0]
    assert kneeoa("train", f"resume={killed}") == 0
    ours, theirs = (read_csv(run / "history.csv") for run in (killed, unbroken))
    assert ours[0].items() >= first_epoch.items()  # Its seconds show that it was not trained again.
    assert [row["decision"] for row in ours] == [row["decision"] for row in theirs]
    ours, theirs = (load_file(run / "model/model.safetensors") for run in (killed, unbroken))
    for name, values in theirs.items():
        np.testing.assert_allclose(ours[name], values, atol=2e-5, err_msg=name)


@each_release
def test_a_sweep_goes_on_and_trains_nothing_again(release, stored):
    sweep = stored / release / "sweep"
    done, begun = (sweep / "0/metrics.json").read_bytes(), read_csv(sweep / "1/history.csv")[0]
    assert kneeoa("train", f"resume={sweep}") == 0
    assert not [*sweep.glob("*superseded*")]
    assert (sweep / "0/metrics.json").read_bytes() == done
    assert read_csv(sweep / "1/history.csv")[0].items() >= begun.items()
    rows = read_csv(sweep / "comparison/comparison.csv")
    assert [row["status"] for row in rows] == ["ok"] * 3
    assert "optim.lr" in rows[0]
    assert not {"model.head", "model.network", "scheduler.interval"} & rows[0].keys()


def test_a_stored_sweep_of_fast_keeps_its_recipe(stored):
    path = stored / "0.4/sweep"
    record = json.loads((path / "sweep.json").read_text())
    record["arguments"] += ["experiment=fast,search,paper", "data.exclude=fast"]
    (path / "sweep.json").write_text(json.dumps(record))
    with contained():
        arguments = restore_command(path)
    SweepRecorder.folder = None
    assert {"experiment=plain_fast,plain_search,paper", "data.exclude=fast"} <= {*arguments}


def test_a_stored_run_and_a_new_one_of_its_settings_are_one_row(stored):
    arguments = json.loads((stored / "0.4/sweep/sweep.json").read_text())["arguments"]
    same = [item for item in arguments if not item.startswith(("-m", "optim.lr", "hydra"))]
    same = [item.replace("'", "") for item in same]
    assert kneeoa("train", *same, "recipe=plain", "seed=1", f"hydra.run.dir={stored / 'new'}") == 0
    assert kneeoa("compare", stored / "0.4/sweep/0", stored / "new", "--out", stored / "c") == 0
    assert len(read_csv(stored / "c/comparison.csv")) == 1


def test_a_file_that_is_decoded_anew_is_no_change_but_a_touched_one_is(stored, capsys):
    run = stored / "0.4/killed"
    rows, record = read_csv(run / "splits.csv"), json.loads((run / "run.json").read_text())
    write_csv(run / "splits.csv", [{**rows[0], "fingerprint": "0" * 24}, *rows[1:]])
    record["data_fingerprint"][rows[0]["split"]] = "0" * 24
    (run / "run.json").write_text(json.dumps(record))
    Image.fromarray(knee(9, size=64)).save(rows[0]["path"])
    assert kneeoa("train", f"resume={run}") == 1
    assert "have changed" in capsys.readouterr().err
    time.sleep(0.02)
    (run / "run.json").touch()
    assert kneeoa("train", f"resume={run}") == 0
