"""Uncropped films, of one knee or two, in the audit, in training and in evaluate."""

import numpy as np
import pytest
from PIL import Image

from kneeoa import Grader
from kneeoa.spreadsheet import read_csv, write_csv
from tests.support import film, knee, kneeoa, metrics, train, write_dicom

NOISE = Image.fromarray(np.random.default_rng(0).integers(256, size=(99, 99), dtype=np.uint8))


def films(folder, count=20, **tags):
    """Bilateral films whose right knee is on the picture's left, listed once for each side."""
    rows = []
    for n in range(count):
        grades = n % 5, (n + 2) % 5
        knees = (knee(500 + 2 * n + i, grade) for i, grade in enumerate(grades))
        write_dicom(folder / f"{n}.dcm", film(*knees, size=(240, 420), side=128)[0], **tags)
        rows += [
            {"path": f"{n}.dcm", "KL": grade, "patient": f"p{n}", "side": side}
            for grade, side in zip(grades, "RL", strict=True)
        ]
    write_csv(folder / "labels.csv", rows)
    return folder / "labels.csv"


def test_each_side_is_matched_to_its_knee(run, tmp_path, capsys):
    table = films(tmp_path / "films")
    evaluate = ["evaluate", table, "--model", run, "--out", tmp_path / "out"]
    assert kneeoa(*evaluate) == 1
    assert "--right-knee-on=left" in capsys.readouterr().err
    assert kneeoa(*evaluate, "--right-knee-on=left") == 0
    assert metrics(tmp_path / "out")["test"]["qwk"] > 0.5
    assert kneeoa(*evaluate, "--right-knee-on=right") == 0
    assert metrics(tmp_path / "out")["test"]["qwk"] < 0
    assert kneeoa(*evaluate, "--right-knee-on=left", "--no-locate") == 1
    assert "needs the locator" in capsys.readouterr().err


@pytest.mark.parametrize("sides", [("R",), ("R", "L")])
def test_a_label_never_goes_to_the_other_knee(sides, run, tmp_path, capsys):
    table = films(tmp_path, PatientOrientation=["L", "F"])
    only_left = film(np.full((9, 9), 12, np.uint8), knee(499), size=(200, 400), side=128)[0]
    write_dicom(tmp_path / "0.dcm", only_left, PatientOrientation=["L", "F"])
    write_csv(table, [row for row in read_csv(table) if row["side"] in sides])
    assert kneeoa("audit", table, "--out", tmp_path / "audit") == 0
    assert f"labelled knee was not found: {len(sides)}" in capsys.readouterr().out
    assert kneeoa("evaluate", table, "--model", run, "--out", tmp_path / "out") == 0
    assert metrics(tmp_path / "out")["test"]["turned_away"] == len(sides)


def test_training_frames_the_knees_as_grading_does(tmp_path):
    table = films(tmp_path / "films", PatientOrientation=["L", "F"])
    assert kneeoa("audit", table, "--out", tmp_path / "audit") == 0
    assert read_csv(tmp_path / "audit/findings.csv")[0]["finding"] == "Nothing found"
    assert train(tmp_path / "run", f"data.source={table}", "model.mirror=true") == 0
    graded = {(str(g.path), g.side): g for g in Grader(tmp_path / "run").grade(table.parent)}
    rows = read_csv(tmp_path / "run/predictions.csv")
    assert len(rows) > 10
    for row in rows:
        wanted = graded[row["path"], row["side"]].probabilities
        assert [float(row[f"p_{i}"]) for i in range(5)] == pytest.approx(wanted, abs=1e-5)
    assert train(tmp_path / "whole", f"data.source={table}", "data.framing=whole") == 1


@pytest.mark.parametrize("count", [1, 2])
def test_full_films_are_near_duplicates_by_their_knees(count, tmp_path):
    for n in range(20):
        (tmp_path / f"films/{n % 2}").mkdir(parents=True, exist_ok=True)
        knees = (knee(n + 20 * i, n % 2) for i in range(count))
        picture = np.pad(film(*knees)[0], 60, constant_values=255)
        Image.fromarray(picture).save(tmp_path / f"films/{n % 2}/{n}.png")
    Image.fromarray(picture).resize((1520, 1240)).save(tmp_path / "films/1/copy.jpg", quality=95)
    status = kneeoa("audit", tmp_path / "films", "--out", tmp_path / "audit", "--labels=kl")
    assert status == (count == 2)  # One label for two knees is refused.
    findings = read_csv(tmp_path / "audit/findings.csv")
    (found,) = (row for row in findings if "two knees" not in row["finding"])
    assert (found["finding"], found["item"].count("KL1")) == ("Groups of near-duplicates", 2)


def test_one_label_for_two_knees(run, own_knees, tmp_path, capsys):
    both = own_knees / "test/4/both.png"
    Image.fromarray(film(knee(900, 0), knee(901, 4))[0]).save(tmp_path / "stored.png")
    both.symlink_to(tmp_path / "stored.png")
    assert kneeoa("audit", own_knees, "--out", tmp_path / "audit") == 1
    assert train(tmp_path / "run", f"data.source={own_knees}") == 1
    assert "Films of two knees under one label: 1" in capsys.readouterr().err
    listed = tmp_path / "audit/two-knees.txt"
    assert kneeoa("audit", own_knees, "--out", tmp_path / "audit", "--exclude", listed) == 0

    assert kneeoa("evaluate", own_knees, "--model", run, "--out", tmp_path / "out") == 0
    assert "the worse grade counts" in (tmp_path / "out/report.html").read_text()
    better, worse = (grade.prediction for grade in Grader(run).grade(both))
    assert better < worse == int(read_csv(tmp_path / "out/predictions.csv")[-1]["prediction"])


def test_an_image_that_is_turned_away_counts_as_wrong(own_knees, tmp_path):
    for turns, split in enumerate(("train", "test")):
        NOISE.rotate(90 * turns).save(own_knees / split / "0/noise.png")
    assert train(tmp_path / "run", f"data.source={own_knees}", "report.pages=true") == 0
    assert (
        kneeoa("evaluate", own_knees, "--model", tmp_path / "run", "--out", tmp_path / "out") == 0
    )
    for folder in (tmp_path / "run", tmp_path / "out"):
        found = metrics(folder)["test"]
        rows = [row for row in read_csv(folder / "predictions.csv") if row["split"] == "test"]
        assert (found["n"], found["turned_away"]) == (len([*own_knees.glob("test/*/*")]), 1)
        assert found["accuracy"] == np.mean([row["label"] == row["prediction"] for row in rows])
    assert metrics(tmp_path / "run")["data"]["left_out"] == {"no knee found in a training image": 1}
    assert kneeoa("compare", tmp_path / "run", "--out", tmp_path / "compared") == 0
    assert "test turned away" in (tmp_path / "compared/comparison.md").read_text()


def test_data_in_which_no_knees_are_found_is_kept_whole(own_knees, tmp_path):
    for path in own_knees.rglob("*.png"):
        Image.open(path).rotate(90).save(path)
    assert train(tmp_path / "run", f"data.source={own_knees}") == 0
    assert metrics(tmp_path / "run")["test"]["turned_away"] == 0
    assert {g.status for g in Grader(tmp_path / "run").grade(own_knees / "val/4")} == {"ok"}


def test_training_can_overrule_a_wrong_orientation(tmp_path, capsys):
    table = films(tmp_path / "films", PatientOrientation=["R", "H"])
    audit = ["audit", table, "--out", tmp_path / "audit", "--framing=locate"]
    assert kneeoa(*audit) == 1
    assert "labelled knee was not found: 40" in capsys.readouterr().out
    assert kneeoa(*audit, "--ignore-tags=side", "--right-knee-on=left") == 0
    assert read_csv(tmp_path / "audit/findings.csv")[0]["finding"] == "Nothing found"
