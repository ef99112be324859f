import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from kneeoa import Grader
from kneeoa.data.records import Record
from kneeoa.errors import UserError
from kneeoa.runs.overlap import require_unseen
from kneeoa.spreadsheet import read_csv, write_csv
from tests.support import film, knee, kneeoa, train

COPIES = {
    "encoded.jpg": lambda image: image,
    "resized.png": lambda image: image.resize((300, 220)),
    "mirrored.png": ImageOps.mirror,
    "negative.jpg": ImageOps.invert,
    "moved.png": lambda image: image.rotate(4, Image.Resampling.BICUBIC).crop((8, 0, 128, 120)),
    "film.jpg": lambda image: Image.fromarray(film(np.asarray(image), side=200)[0]),
}


def add_copies(knees, folder):
    """Copies of training and validation knees, under names that give no patient away."""
    originals = [*sorted(knees.glob("train/2/*"))[:4], *sorted(knees.glob("val/2/*"))[:2]]
    for (name, change), original in zip(COPIES.items(), originals, strict=True):
        change(Image.open(original)).save(folder / name)


@pytest.fixture
def other(knees, tmp_path):
    """Ten new knees in grade folders, and the copies."""
    for number in range(10):
        (folder := tmp_path / f"other/{number % 5}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(knee(500 + number, number % 5)).save(folder / f"new-{number}.png")
    add_copies(knees, tmp_path / "other/2")
    return tmp_path / "other"


def test_evaluate_refuses_copies_and_nothing_else(run, other, tmp_path, capsys):
    command = ["evaluate", other, "--model", run, "--out", tmp_path / "out"]
    assert kneeoa(*command, "--other-patients") == 1
    said = capsys.readouterr().err
    assert f"{len(COPIES)} of these images" in said and all(name in said for name in COPIES)
    assert kneeoa(*command, *(f"--exclude={name}" for name in COPIES)) == 0


def test_unseen_only_leaves_out_copies_and_their_patients(run, other, tmp_path, capsys):
    owners = {"encoded.jpg": "p1", "new-0.png": "p1"}
    rows = [
        {"path": path, "KL": path.parent.name, "patient": owners.get(path.name, path.stem)}
        for path in sorted(other.glob("*/*"))
    ]
    write_csv(table := tmp_path / "labels.csv", rows)
    command = ["evaluate", table, "--model", run, "--out", (out := tmp_path / "out")]
    assert kneeoa(*command) == 1 and "--unseen-only" in capsys.readouterr().err
    assert kneeoa(*command, "--unseen-only") == 0
    scored = {Path(row["path"]).name for row in read_csv(out / "predictions.csv")}
    assert scored == {f"new-{number}.png" for number in range(1, 10)}
    flow = [row["images"] for row in read_csv(out / "tables/flow.csv")]
    assert flow[:3] == ["16", "7", "9"]
    page, name = (out / "report.html").read_text(), Grader(run).name
    assert "Results on all images" in page
    assert f"checksum {name.partition('@')[2]}" in page and "run in fp32" in page


def test_fine_tuning_refuses_copies_in_its_test(run, knees, tmp_path, capsys):
    for number in range(30):
        folder = tmp_path / f"data/{('train', 'val', 'test')[number % 3]}/{number % 5}"
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(knee(500 + number, number % 5)).save(folder / f"new-{number}.png")
    add_copies(knees, tmp_path / "data/test/2")
    options = [f"data.source={tmp_path / 'data'}", f"model.weights={run}", "data.framing=joint"]
    assert train(tmp_path / "tuned", *options) == 1
    assert f"{len(COPIES)} of these images" in capsys.readouterr().err

    # A grandchild's test is held to them too.
    assert train(tmp_path / "tuned", *options, "test=false") == 0
    command = ["evaluate", tmp_path / "data", "--model", tmp_path / "tuned/model"]
    assert kneeoa(*command, "--out", tmp_path / "out") == 1
    assert f"{len(COPIES)} of these images" in capsys.readouterr().err


def test_a_folder_without_sketches_is_checked_by_fingerprint(run, knees, other, tmp_path, capsys):
    model = shutil.copytree(run / "model", tmp_path / "old", ignore=shutil.ignore_patterns("*.bin"))
    card = json.loads((model / "model.json").read_text())
    del card["sha256"]
    (model / "model.json").write_text(json.dumps(card | {"format_version": 2}))
    Image.open(min(knees.glob("train/0/*"))).save(other / "0/same.bmp")
    assert kneeoa("evaluate", other, "--model", model, "--out", tmp_path / "out") == 1
    said = capsys.readouterr().err
    assert "1 of these images" in said and "same.bmp" in said


def test_a_patient_is_known_under_any_sources_suffix(run, knees):
    path = min(knees.glob("train/0/*"))
    record = Record(path, 0, patient=f"{path.stem[:7]} [source 2]")
    with pytest.raises(UserError, match="the patients of 1"):
        require_unseen([record], [], [run], other_patients=False)


def test_ids_that_a_run_only_guessed_verify_nothing(run, knees, tmp_path):
    stranger = [Record(tmp_path / "new.png", 0, patient="stranger")]
    assert require_unseen(stranger, [], [run], other_patients=False).startswith("unverified")
    assert train(tmp_path / "run", f"data.source={knees}", r"data.patient_pattern=^\d{7}") == 0
    assert require_unseen(stranger, [], [tmp_path / "run"], other_patients=False) == ""
