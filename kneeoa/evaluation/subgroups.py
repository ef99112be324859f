"""Metrics by subgroup, and agreement with a second reader."""

import re
from collections import defaultdict
from typing import Any

import numpy as np

from kneeoa.data.labels import is_missing
from kneeoa.data.patients import count_patients
from kneeoa.errors import listing
from kneeoa.evaluation.intervals import resample, varying_interval
from kneeoa.evaluation.metrics import score
from kneeoa.evaluation.report_options import ReportOptions
from kneeoa.evaluation.results import Scored
from kneeoa.tasks import Task
from kneeoa.terminal import log

MIN_PATIENTS = 10
_MOST_NUMBERS = 6
_SHOWN = ("accuracy", "balanced_accuracy", "qwk", "mae")
# Levels that cannot be a name or an id: a third, a small number, a short code, a side, a sex.
_NAMES_NOBODY = re.compile(
    r"[123]: (up to|over) [\d.e+-]+(, up to [\d.e+-]+)?|-?\d{1,2}([.,]\d{1,2})?|[a-z]\d{0,2}"
    r"|not given|left|right|both|(fe)?male|(wo)?m[ae]n|yes|no|true|false",
    re.IGNORECASE,
)
# Ten patients can share a surname or a doctor. These are the headers of such columns.
_OF_PERSONS = re.compile(
    r"physician|doctor|surgeon|clinician|reader|rater|radiologist|radiographer|operator|technician"
    r"|technologist|^(patient|subject|person)$"
    r"|^(?!.*(site|hospital|clinic|cent[er]{2}|institution|scanner|model|study|group)).*name",
    re.IGNORECASE,
)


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


def _by_level(scored: Scored, column: str, values: list[str]) -> dict[str, Any]:
    """A level keeps its text if that names nobody, or if ids show that ten patients share it."""
    members = defaultdict(list)
    for index, level in enumerate(_levels(values)):
        members[level].append(index)

    def people(indices: list[int]) -> int:
        records = [scored.records[index] for index in indices]
        return count_patients(records) + sum(not record.patient for record in records)

    # What is hidden must be large together too, or the total minus the rest would reveal it.
    hidden, shown, unnamed = list[int](), {}, list[str]()
    for level, indices in sorted(members.items(), key=lambda item: people(item[1])):
        own = scored.select(indices)
        if people(indices) < MIN_PATIENTS or 0 < people(hidden) < MIN_PATIENTS or not own.graded:
            hidden += indices
            continue
        personal = _OF_PERSONS.search(column) or "^" in level  # as DICOM writes names
        known = count_patients([record for record in own.records if not record.guessed])
        label, shared = level, known >= MIN_PATIENTS and not personal
        if not (shared or _NAMES_NOBODY.fullmatch(level)):
            label = f"unnamed {len(unnamed) + 1}"
            unnamed.append(f"{label}: {level}")
        summary = own.scores()
        shown[label] = {name: summary[name] for name in ("n", "turned_away", *_SHOWN)}
        shown[label]["intervals"] = {name: summary["intervals"][name] for name in _SHOWN}
    if unnamed:
        log.info(f"Private, and in no file: the subgroups by {column}{listing(unnamed, None)}")
    return {
        "levels": dict(sorted(shown.items())),
        "suppressed": len(members) - len(shown),
        "unnamed": len(unnamed),
    }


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
            "interval": varying_interval(resample(patients, *pair)["qwk"]),
        }
        for name, pair in pairs.items()
    }


def breakdown(scored: Scored, scale: Task, options: ReportOptions) -> dict[str, Any]:
    """`subgroups` by side and by the named columns, and `readers` if there is a second one."""
    columns = {"side": [record.side for record in scored.records]}
    for name in options.subgroups:
        if name in scored.records[0].columns:
            columns[name] = [record.columns[name] for record in scored.records]
    subgroups = {k: _by_level(scored, k, cells) for k, cells in columns.items() if any(cells)}
    scored = scored.select(scored.graded)
    grades = [options.second_grade(record, scale) for record in scored.records]
    read_twice = any(grade is not None for grade in grades)
    return {"subgroups": subgroups, "readers": _agreement(scored, grades) if read_twice else {}}
