import numpy as np
import pytest

from kneeoa import Grader
from kneeoa.imaging.handling import CHANGES, MIRROR
from kneeoa.runs import stress
from tests.support import film, knee, kneeoa, metrics, write_dicom


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("scale", [1, 200])
def test_each_change_alters_a_copy_and_stays_in_range(name, scale):
    image = knee().astype(np.float32) * scale
    changed = CHANGES[name](given := image.copy())
    assert (given == image).all() and changed.dtype == np.float32
    assert changed.shape != image.shape or (changed != image).mean() > 0.002
    assert 0 <= changed.min() < changed.max() <= 255 * scale


def test_knees_are_followed_through_each_change(run, tmp_path, monkeypatch):
    pixels = film(knee(600, 0), knee(601, 4), size=(200, 400), side=128)[0]
    grader = Grader(run, mirror=True)
    grades = grader.grade(write_dicom(tmp_path / "both.dcm", pixels))
    assert grades[0].prediction < grades[1].prediction
    changes = {MIRROR: CHANGES[MIRROR], "swap": CHANGES[MIRROR], "blank": np.zeros_like}
    monkeypatch.setattr(stress, "CHANGES", changes)
    assert stress.moved_grades(grader, grades) == {
        MIRROR: {"n": 2, "changed": 0, "lost": 0},
        "swap": {"n": 2, "changed": 2, "lost": 0},
        "blank": {"n": 2, "changed": 2, "lost": 2},
    }


def test_evaluate_reports_each_change(run, knees, tmp_path, capsys):
    options = ["--model", run, "--split", "val", "--out", tmp_path / "out"]
    assert kneeoa("evaluate", knees, "--stress", *options) == 0
    found, said = metrics(tmp_path / "out"), capsys.readouterr().out
    for name in CHANGES:
        assert found["stress"][name]["n"] == found["val"]["n"]
        assert name in said and name in (tmp_path / "out/report.html").read_text()
