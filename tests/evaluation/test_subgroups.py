from pathlib import Path

import numpy as np
import pytest

from kneeoa.data.records import Record
from kneeoa.evaluation.report_options import ReportOptions
from kneeoa.evaluation.results import Scored
from kneeoa.evaluation.subgroups import breakdown
from kneeoa.tasks import load_task

NO_IDS, IDS = [""] * 24, [f"p{n}" for n in range(24)]


def levels(column, values, patients):
    task, cells = load_task("oa"), np.repeat(values, 24 // len(values)).tolist()
    records = [
        Record(Path(f"{n}.png"), n % 5, "test", patient, columns={column: cell})
        for n, (cell, patient) in enumerate(zip(cells, patients, strict=True))
    ]
    scored = Scored(task, records, np.random.default_rng(0).dirichlet([1, 1], 24))
    return [
        *breakdown(scored, task, ReportOptions(subgroups=column))["subgroups"][column]["levels"]
    ]


@pytest.mark.parametrize(
    ("column", "values", "patients"),
    [
        ("who", ["Jane Doe", "Li"], NO_IDS),
        ("who", ["Jane Doe", "Li"], ["p1", *[""] * 22, "p2"]),
        ("record", ["9003175", "4711"], NO_IDS),
        ("Referring physician", ["Dr Doe", "Dr Li"], IDS),
        ("Nachname", ["Müller", "Li"], IDS),
        ("who", ["DOE^JANE", "LI^WEI"], IDS),
    ],
)
def test_what_could_name_a_person_is_unnamed(column, values, patients):
    assert levels(column, values, patients) == ["unnamed 1", "unnamed 2"]


@pytest.mark.parametrize(
    ("column", "values", "patients"),
    [
        ("sex", ["Female", "Male"], NO_IDS),
        ("visit", ["V00", "V06"], NO_IDS),
        ("site", ["1", "2"], NO_IDS),
        ("site name", ["Leeds", "Oulu"], IDS),
    ],
)
def test_what_names_nobody_keeps_its_text(column, values, patients):
    assert levels(column, values, patients) == values


def test_one_patients_many_films_are_no_subgroup():
    assert levels("who", ["Jane Doe", "Li"], ["p1"] * 12 + ["p2"] * 12) == []
