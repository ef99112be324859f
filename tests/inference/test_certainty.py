from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from kneeoa import Grader
from kneeoa.inference.certainty import assess, fit_limits, in_range, risks
from kneeoa.models.answering import Limits, softmax
from kneeoa.models.bundle import load_bundle
from kneeoa.spreadsheet import read_csv
from kneeoa.tasks import load_task
from tests.support import knee, kneeoa, metrics, write_dicom


def drawn(count, rng):
    """Labels, and the probabilities of a model that is too sure of itself."""
    logits = -((np.arange(5) - rng.uniform(0, 4, (count, 1))) ** 2) * rng.uniform(
        0.3, 2, (count, 1)
    )
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), softmax(2 * logits)


@pytest.mark.parametrize(("count", "low", "high"), [(800, 0.89, 0.91), (50, 0.9, 0.94)])
def test_ranges_cover_new_knees(count, low, high):
    rng = np.random.default_rng(0)
    labels, given = drawn(5000, rng)
    fits = [fit_limits(*drawn(count, rng)) for _ in range(100)]
    covered = np.array([in_range(given, own)[range(5000), labels].mean() for own in fits])
    assert low < covered.mean() < high and (covered < 0.85).mean() <= 0.1
    assert np.mean([risks(given) <= own.risk for own in fits]) == pytest.approx(0.72, abs=0.04)


def test_five_knees_promise_nothing():
    labels, given = drawn(5, np.random.default_rng(0))
    assert in_range(given, fit_limits(labels, given)).all()


def test_what_is_said_of_a_knee(run):
    bundle = replace(load_bundle(run), limits=Limits(0.25, 0.1))
    given = np.array([[0.3, 0.05, 0.6, 0.05, 0], [0.2, 0.2, 0.21, 0.19, 0.2], [0, 0, 0, 0.1, 0.9]])
    wanted = [[0, 2, 1.4, 0.65, 3], [2, 2, 1.99, 0.6, 4], [4, 4, 3.9, 1, 0]]
    for task in map(load_task, ("5class", "3class")):
        assert np.transpose(assess([(bundle, given)], task)[1]) == pytest.approx(np.array(wanted))
    both = assess([(bundle, given), (bundle, given[::-1])], bundle.task)[1]
    assert (both.low.tolist(), both.high.tolist()) == ([0, 2, 0], [4, 2, 4])
    coarse = replace(bundle, task=load_task("3class"))
    low, high, expected, oa, _ = assess([(coarse, np.array([[0.7, 0.3, 0]]))], coarse.task)[1]
    assert (low, high) == (0, 3) and np.isnan([expected, oa]).all()


def test_a_run_and_predict_give_the_same_ranges(run, knees):
    names = ("range_low", "range_high", "review")
    rows = {row["path"]: [row[name] for name in names] for row in read_csv(run / "predictions.csv")}
    for grade in Grader(run).grade(knees / "test"):
        assert rows[str(grade.path)] == [str(getattr(grade, name)) for name in names]
    assert metrics(run)["val"]["clinical"]["range_coverage"][0] >= 0.9


def test_the_new_columns_and_tags(tmp_path, capsys):
    write_dicom(tmp_path / "a.dcm", knee(), PatientID="=007", StudyDate="20260102")
    Image.fromarray(knee()).save(tmp_path / "b.png")
    out = tmp_path / "grades.csv"
    assert kneeoa("predict", tmp_path, "--out", out) == 0
    row = read_csv(out)[0]
    assert [*row][-6:] == [
        "range_low",
        "range_high",
        "expected",
        "oa_probability",
        "review",
        "model",
    ]
    assert float(row["oa_probability"]) == pytest.approx(sum(float(row[f"p_{n}"]) for n in "234"))
    assert row["range_low"] <= row["prediction"] <= row["range_high"]
    assert row["model"].startswith("kneeoa@") and "=007" not in out.read_text()
    assert kneeoa("predict", tmp_path, "--out", out, "--tags", "patientid, StudyDate") == 0
    found = [(row["PatientID"], row["StudyDate"]) for row in read_csv(out)]
    assert found == [("=007", "20260102"), ("", "")] and "'=007" in out.read_text()
    for name, message in (("PatientNme", "Did you mean PatientName"), ("PixelData", "no text")):
        assert kneeoa("predict", tmp_path, "--out", out, "--tags", name) == 1
        assert message in capsys.readouterr().err
