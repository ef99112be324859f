"""Metrics by subgroup, and agreement with a second reader."""

from collections import defaultdict
from typing import Any

import numpy as np

from kneeoa.data.labels import is_missing
from kneeoa.data.patients import count_patients
from kneeoa.evaluation.intervals import interval, resample
from kneeoa.evaluation.metrics import score
from kneeoa.evaluation.report_options import ReportOptions
from kneeoa.evaluation.results import Scored
from kneeoa.tasks import Task

MIN_PATIENTS = 10
_MOST_NUMBERS = 6
_SHOWN = ("accuracy", "balanced_accuracy", "qwk", "mae")


def _levels(values: list[str]) -> list[str]:
    """Each image's subgroup. Numbers with many values, such as ages, are cut into thirds."""
    known = [value for value in values if not is_missing(value)]
    try:
        numbers = {value: float(value.replace(",", ".")) for value in known}
    except ValueError:
        numbers = {}
    if len(set(numbers.values())) > _MOST_NUMBERS:
        cuts = np.percentile([numbers[value] for value in known], [100 / 3, 200 / 3])
        low, high = (float(f"{cut:.4g}") for cut in cuts)
        thirds = (f"1: up to {low:g}", f"2: over {low:g}, up to {high:g}", f"3: over {high:g}")
        names = {value: thirds[(n > low) + (n > high)] for value, n in numbers.items()}
    else:
        first_spelling = {value.casefold(): value for value in reversed(known)}
        names = {value: first_spelling[value.casefold()] for value in known}
    return [names.get(value, "not given") for value in values]


def _by_level(scored: Scored, values: list[str]) -> dict[str, Any]:
    members = defaultdict(list)
    for index, level in enumerate(_levels(values)):
        members[level].append(index)

    def people(indices: list[int]) -> int:
        records = [scored.records[index] for index in indices]
        return count_patients(records) + sum(not record.patient for record in records)

    # What is hidden must be large together too, or the total minus the rest would reveal it.
    hidden, shown = list[int](), {}
    for level, indices in sorted(members.items(), key=lambda item: people(item[1])):
        own = scored.select(indices)
        if people(indices) < MIN_PATIENTS or 0 < people(hidden) < MIN_PATIENTS or not own.graded:
            hidden += indices
        else:
            summary = own.summary()
            shown[level] = {name: summary[name] for name in ("n", "turned_away", *_SHOWN)}
            shown[level]["intervals"] = {name: summary["intervals"][name] for name in _SHOWN}
    return {"levels": dict(sorted(shown.items())), "suppressed": len(members) - len(shown)}


def _agreement(scored: Scored, grades: list[int | None]) -> dict[str, Any]:
    task, both = scored.task, scored.select([i for i, g in enumerate(grades) if g is not None])
    second = np.array([task.label(grade) for grade in grades if grade is not None])
    pairs = {
        "first and second reader": (both.labels, np.eye(len(task.classes))[second]),
        "model and first reader": (both.labels, both.probabilities),
        "model and second reader": (second, both.probabilities),
    }
    patients = [record.patient for record in both.records]
    return {
        name: {
            "n": len(second),
            "qwk": score(*pair, task.names)["qwk"],
            "interval": interval(resample(patients, *pair)["qwk"]),
        }
        for name, pair in pairs.items()
    }


def breakdown(scored: Scored, scale: Task, options: ReportOptions) -> dict[str, Any]:
    """`subgroups` by side and by the named columns, and `readers` if there is a second one."""
    columns = {"side": [record.side for record in scored.records]}
    for name in options.subgroups:
        if name in scored.records[0].columns:
            columns[name] = [record.columns[name] for record in scored.records]
    subgroups = {name: _by_level(scored, cells) for name, cells in columns.items() if any(cells)}
    scored = scored.select(scored.graded)
    grades = [options.second_grade(record, scale) for record in scored.records]
    read_twice = any(grade is not None for grade in grades)
    return {"subgroups": subgroups, "readers": _agreement(scored, grades) if read_twice else {}}
