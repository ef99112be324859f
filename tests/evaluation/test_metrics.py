from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics as sk

from kneeoa.data.records import Record
from kneeoa.evaluation.intervals import interval, resample, weighted_metrics
from kneeoa.evaluation.metrics import HEADLINE, baseline, score
from kneeoa.evaluation.results import Scored
from kneeoa.inference.calibration import fit_temperature
from kneeoa.reports.scores import range_notice
from kneeoa.tasks import load_task

NAMES = ["KL0", "KL1", "KL2", "KL3", "KL4"]


def sample(classes, size=300):
    rng = np.random.default_rng(0)
    labels = rng.choice(classes, size)
    # Rounding makes ties.
    return labels, softmax((1.5 * np.eye(5)[labels] + rng.normal(size=(size, 5))).round(), axis=1)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("present", [[0, 1, 2, 3, 4], [0, 1, 4]])
def test_against_scikit_learn(present):
    labels, probabilities = sample(present)
    found, guess = score(labels, probabilities, NAMES), probabilities.argmax(axis=1)
    wanted = {
        "accuracy": sk.accuracy_score(labels, guess),
        "balanced_accuracy": sk.balanced_accuracy_score(labels, guess),
        "qwk": sk.cohen_kappa_score(labels, guess, labels=range(5), weights="quadratic"),
        "mae": sk.mean_absolute_error(labels, guess),
        "loss": sk.log_loss(labels, probabilities, labels=range(5)),
        "auroc": np.mean([sk.roc_auc_score(labels == c, probabilities[:, c]) for c in present]),
    }
    assert {name: found[name] for name in wanted} == pytest.approx(wanted, abs=1e-6)
    for average, ours in (("macro", found), ("weighted", found["weighted"])):
        theirs = sk.precision_recall_fscore_support(labels, guess, labels=present, average=average)
        assert [ours[k] for k in ("precision", "recall", "f1")] == pytest.approx(theirs[:3])
    each = sk.precision_recall_fscore_support(labels, guess, labels=present)
    ours = [
        [c[k] for k in ("precision", "recall", "f1", "n")] for c in found["per_class"].values() if c
    ]
    np.testing.assert_allclose(ours, np.transpose(each), atol=1e-6)
    assert found["confusion_matrix"] == sk.confusion_matrix(labels, guess, labels=range(5)).tolist()


def test_one_class_has_no_kappa_or_auroc():
    found = score([2, 2], np.eye(5)[[2, 2]], NAMES)
    assert (found["f1"], found["qwk"], found["auroc"], found["per_class"]["KL0"]) == (
        1,
        None,
        None,
        None,
    )


def test_baseline():
    found = baseline([0, 1, 1, 1, 2], NAMES[:3])
    assert found["class"] == "KL1"
    assert [found[k] for k in ("accuracy", "recall", "qwk")] == pytest.approx(
        [0.6, 1 / 3, 0], abs=1e-6
    )


@pytest.mark.parametrize("present", [[0, 1, 2, 3, 4], [0, 1, 4]])
def test_a_weighted_resample_equals_torchmetrics_on_the_repeated_images(present):
    labels, probabilities = sample(present)
    probabilities[:20] = np.nan  # turned away
    weights = np.random.default_rng(1).poisson(1, len(labels))
    found = weighted_metrics(weights[None].astype(float), labels, probabilities)
    wanted = score(labels.repeat(weights), probabilities.repeat(weights, axis=0), NAMES)
    assert [found[k][0] for k in HEADLINE] == pytest.approx([wanted[k] for k in HEADLINE], abs=1e-5)
    for kind in ("recall", "specificity", "precision", "f1"):
        assert found[f"{kind}_4"][0] == pytest.approx(wanted["per_class"]["KL4"][kind])


def test_intervals_resample_patients_not_images():
    labels, probabilities = sample(range(5), 400)
    accuracy = (probabilities.argmax(axis=1) == labels).mean()
    half = 1.96 * np.sqrt(accuracy * (1 - accuracy) / 400)
    # Four copies of each patient's image carry no more information than one.
    copies = [str(n) for n in range(400)] * 4, np.tile(labels, 4), np.tile(probabilities, (4, 1))
    for given in (([""] * 400, labels, probabilities), copies):
        bounds = interval(resample(*given)["accuracy"])
        assert bounds == pytest.approx([accuracy - half, accuracy + half], abs=0.006)


@pytest.mark.parametrize("overconfidence", [0, 0.03, 0.25])
def test_the_calibration_interval_holds_the_true_error(overconfidence):
    task, rng, bounds = load_task("5class"), np.random.default_rng(0), []
    for _ in range(10):
        confidence = rng.uniform(0.35, 1, 300)
        wrong = rng.random(300) > confidence - overconfidence
        records = [Record(Path(f"{n}.png"), int(grade)) for n, grade in enumerate(wrong)]
        probabilities = np.c_[confidence, np.tile((1 - confidence[:, None]) / 4, 4)]
        bounds.append(Scored(task, records, probabilities).scores()["intervals"]["ece"])
    assert sum(low <= overconfidence <= high for low, high in bounds) >= 9
    assert min(low for low, _ in bounds) >= overconfidence - 0.2


def test_no_interval_claims_certainty():
    """Twelve patients of each of two grades, with two knees each, are all called KL2."""
    records = [Record(Path(f"{n}.png"), 1 + n // 24, patient=f"p{n // 2}") for n in range(48)]
    sureness = np.tile([2.0, 3, 0], (48, 1))
    found = Scored(load_task("5class"), records, np.eye(5)[[2] * 48], sureness).summary()
    none, every = (pytest.approx([*binomtest(k, 12).proportion_ci()]) for k in (0, 12))
    assert found["per_class"]["KL1"]["intervals"] == {
        "recall": none,
        "specificity": every,
        "precision": [0, 1],
        "f1": None,
    }
    assert found["clinical"]["oa_sensitivity"] == [1, every]
    assert found["clinical"]["oa_specificity"] == [0, none]
    assert "hold only 50%" in range_notice(found)
    assert not range_notice({"clinical": {"range_coverage": [0.85, [0.7, 0.95]]}})


def test_temperature_recovers_overconfidence():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(5000, 5))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_temperature(labels, 2.5 * logits) == pytest.approx(2.5, rel=0.05)
