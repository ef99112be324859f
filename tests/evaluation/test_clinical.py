from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as sk

from kneeoa.data.records import Record
from kneeoa.evaluation.results import Scored
from kneeoa.spreadsheet import read_csv
from kneeoa.tasks import load_task
from tests.support import metrics


def test_against_scikit_learn():
    rng = np.random.default_rng(0)
    labels, given = rng.integers(5, size=200), rng.dirichlet(np.ones(5), 200)
    given = (given + np.eye(5)[labels] * 0.3) / 1.3
    guess, flagged = given.argmax(axis=1), rng.random(200) < 0.3
    records = [Record(Path(str(n)), int(grade)) for n, grade in enumerate([*labels, 4])]
    sureness = np.c_[guess, np.minimum(guess + 1, 4), flagged]
    refused = (np.vstack([own, np.full(own.shape[1], np.nan)]) for own in (given, sureness))
    found = Scored(load_task("5class"), records, *refused).summary()
    wanted = {
        "oa_sensitivity": sk.recall_score(labels >= 2, guess >= 2),
        "oa_specificity": sk.recall_score(labels < 2, guess < 2),
        "oa_auc": sk.roc_auc_score(labels >= 2, given[:, 2:].sum(axis=1)),
        "within_one": np.mean(abs(guess - labels) <= 1),
        "linear_kappa": sk.cohen_kappa_score(labels, guess, weights="linear"),
        "range_coverage": np.isin(labels - guess, [0, 1]).mean(),
        "range_width": 1 + np.mean(guess < 4),
        "review_share": flagged.mean(),
        "unflagged_accuracy": (guess == labels)[~flagged].mean(),
        "unflagged_within_one": (abs(guess - labels) <= 1)[~flagged].mean(),
    }
    assert {name: own[0] for name, own in found["clinical"].items()} == pytest.approx(wanted)
    assert all(low < value < high for value, (low, high) in found["clinical"].values())
    shares = [own[0] for own in found["prevalence"]["KL2 or worse"].values()]
    ill, said = np.mean(labels >= 2), np.mean(guess >= 2)
    assert shares == pytest.approx([ill, said, said - ill])
    none, *_, half = found["referral"]
    assert (none["accuracy"], half["left"]) == (np.mean(guess == labels), 100)
    far = [own[abs(np.arange(5) - own.argmax()) > 1].sum() for own in given]
    assert half["accuracy"] == np.mean((guess == labels)[far < np.median(far)])


def test_what_a_task_or_a_model_cannot_say_is_absent():
    records = [Record(Path(str(grade)), grade) for grade in (0, 3, 4)]
    assert [*Scored(load_task("3class"), records, np.eye(3)).summary()["clinical"]] == [
        "linear_kappa"
    ]


def test_each_table_is_a_file_of_numbers(run):
    found = metrics(run)
    names = {
        "classes",
        "clinical",
        "confusion",
        "counts",
        "flow",
        "prevalence",
        "referral",
        "scores",
    }
    assert names <= {path.stem for path in run.glob("tables/*.csv")}
    row, (value, bounds) = (
        read_csv(run / "tables/clinical.csv")[2],
        found["test"]["clinical"]["oa_auc"],
    )
    cells = [float(row[name]) for name in ("value", "value low", "value high")]
    assert cells == pytest.approx([value, *bounds], abs=5e-4)
    flow = {row["step"]: int(row["images"]) for row in read_csv(run / "tables/flow.csv")}
    assert flow["found"] - flow["not in the scored split"] == flow["scored"] == found["test"]["n"]
