from dataclasses import replace

import numpy as np
import pytest

import kneeoa
from kneeoa.inference.adaptation import Adaptation, Knees, held_out, read_knees
from kneeoa.inference.export import export
from kneeoa.inference.model import Model
from kneeoa.models.bundle import load_bundle
from kneeoa.runtime import Graph
from kneeoa.spreadsheet import write_csv
from tests.support import knee, other_knees
from tests.support import kneeoa as command


def table(folder, seed, relabel, count=80):
    films = sorted(other_knees(folder / f"site-{seed}", seed, count).rglob("*.png"))
    rows = [{"path": p, "KL": relabel(p), "patient": p.name[:7]} for p in films]
    write_csv(path := folder / f"site-{seed}.csv", rows)
    return path


def lenient(path):
    """This reader has no KL3 or KL4."""
    return max(0, int(path.parent.name) - 2)


def test_a_lenient_reader_is_learned(run, tmp_path, capsys):
    labels, rest, out = table(tmp_path, 1, lenient), table(tmp_path, 2, lenient), tmp_path / "site"
    assert command("adapt", labels, "--model", run, "--out", out) == 0
    said = capsys.readouterr().out
    assert "Adapted, with new ranges" in said and "No knee is labelled KL3, KL4" in said
    before, after = (kneeoa.evaluate(rest, model).metrics["test"] for model in (run, out))
    assert after["accuracy"] > before["accuracy"] + 0.2 and after["qwk"] > before["qwk"] + 0.1
    assert after["clinical"]["range_coverage"][0] > 0.85
    with pytest.raises(kneeoa.UserError, match="This is no test"):
        kneeoa.evaluate(labels, out)
    assert not any(b"site-1" in path.read_bytes() for path in out.iterdir())

    grader = kneeoa.Grader(out)
    grades = grader.grade(tmp_path / "site-2/val")
    export(out, None, tmp_path / "site.onnx")
    exported = Graph(tmp_path / "site.onnx", {})(np.array([*map(grader.square, grades)], "f4"))
    assert exported == pytest.approx(np.array([grade.probabilities for grade in grades]), abs=1e-3)


def test_labels_that_bear_out_no_gain_change_no_grade(run, knees, tmp_path):
    grader, rng = kneeoa.Grader(run), np.random.default_rng(0)

    def as_the_model(path):
        odds = np.array(grader.grade(path)[0].probabilities)
        return rng.choice(5, p=odds / odds.sum())

    for data in (table(tmp_path, 3, as_the_model), knees):  # It has learned from the second.
        done = kneeoa.adapt(data, tmp_path / "out", run)
        ours, theirs = load_bundle(done.model), load_bundle(run)
        assert not done.changed and (ours.reader, ours.limits) == (None, theirs.limits)
        assert all(np.array_equal(own, theirs.weights[name]) for name, own in ours.weights.items())


def test_a_reader_who_always_agrees_gets_no_interval_of_no_width(run, tmp_path):
    grader = kneeoa.Grader(run)
    labels = table(tmp_path, 5, lambda path: grader.grade(path)[0].prediction, count=40)
    report = kneeoa.adapt(labels, tmp_path / "out", run).report
    exact = [0.025 ** (1 / report["patients"]), 1]
    assert report["scores"]["accuracy"]["before"] == [pytest.approx(1), pytest.approx(exact)]
    assert report["scores"]["mae"]["before"] == [0, None]


def test_too_few_labels_are_refused(run, tmp_path):
    with pytest.raises(kneeoa.UserError, match=r"Too few labels.* needs 20 knees"):
        kneeoa.adapt(table(tmp_path, 4, lenient, count=12), tmp_path / "out", run)
    assert not (tmp_path / "out").exists()


def test_the_folded_classifier_answers_as_the_fit_does(run):
    model, labels = Model(load_bundle(run)), np.arange(30) % 5
    squares = [knee(number, grade, 48) for number, grade in enumerate(labels)]
    knees = Knees(*read_knees(model, squares), labels // 2, np.arange(30))
    adapted = (fit := Adaptation(knees)).applied_to(model.bundle)
    found = adapted.calibrated(Model(adapted).logits(squares))
    assert found == pytest.approx(fit.probabilities(knees), abs=1e-3)
    bare = replace(knees, features=knees.features[:, :0])  # as a user's own network gives
    assert Adaptation(bare).probabilities(bare).sum(axis=1) == pytest.approx(1)


def test_a_patient_is_held_out_whole():
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(60, 200)).repeat(2, 0), rng.integers(5, size=60).repeat(2)
    knees = Knees(features, np.zeros((120, 5)), labels, np.arange(120))

    def likeness(knees):
        return np.corrcoef(held_out(knees) @ range(5), labels)[0, 1]

    assert likeness(knees) > 0.7 and likeness(replace(knees, groups=np.arange(120) // 2)) < 0.3
