from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from kneeoa.data.options import SplitOptions
from kneeoa.data.records import Record
from kneeoa.data.splits import assign_splits


def split(given=lambda patient: "", **options):
    """Record names by split, for 150 patients with two knees each."""
    grades = np.random.default_rng(0).choice(5, (150, 2), p=[0.4, 0.2, 0.22, 0.13, 0.05])
    groups = [
        [
            Record(Path(f"{patient}{side}"), int(g), given(patient))
            for side, g in zip("LR", pair, strict=True)
        ]
        for patient, pair in enumerate(grades)
    ]
    assign_splits(groups, {group[0].split for group in groups} - {""}, SplitOptions(**options))
    assert all(left.split == right.split for left, right in groups)
    records = [record for group in groups for record in group]
    return {
        s: {(r.path, r.grade) for r in records if r.split == s} for s in ("train", "val", "test")
    }


def test_stratified_and_seeded():
    found = split()
    totals = Counter(grade for part in found.values() for _, grade in part)
    for name, share in (("train", 0.65), ("val", 0.15), ("test", 0.2)):
        counts = Counter(grade for _, grade in found[name])
        assert all(counts[g] == pytest.approx(share * totals[g], abs=3) for g in range(5))
    assert found == split()
    assert found["test"] != split(split_seed=1)["test"]


def first_thirty(patient):
    return "test" if patient < 30 else "train"


def test_validation_is_carved_from_a_given_training_split():
    found = split(first_thirty)
    assert {int(path.name[:-1]) for path, _ in found["test"]} == set(range(30))
    assert len(found["val"]) == pytest.approx(36, abs=5)


def test_without_a_given_test_split_the_fold_is_the_test():
    folds = [split(folds=5, fold=fold) for fold in range(5)]
    assert sorted(Counter(r for fold in folds for r in fold["test"]).values()) == [1] * 300
    assert all(len(fold["val"]) > 25 and sum(map(len, fold.values())) == 300 for fold in folds)


def test_a_given_test_split_stays_out_of_the_folds():
    folds = [split(first_thirty, folds=4, fold=fold) for fold in range(4)]
    assert all(fold["test"] == split(first_thirty)["test"] for fold in folds)
    assert sorted(Counter(r for fold in folds for r in fold["val"]).values()) == [1] * 240


@pytest.mark.parametrize("options", [{}, {"folds": 2}])
def test_a_patient_across_given_splits_is_left_for_the_audit_to_refuse(options):
    group = [Record(Path("a"), 0, "train"), Record(Path("b"), 0, "test")]
    assign_splits([group], {"train", "test"}, SplitOptions(**options))
    assert [record.split for record in group] == ["train", "test"]
