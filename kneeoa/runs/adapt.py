"""`kneeoa adapt`: a site's labels to a model folder, where they show a gain."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import bdtr

from kneeoa.containment import same_environment
from kneeoa.data.duplicates import connected, equal_groups, fingerprint, near_pairs
from kneeoa.data.labels import id_key
from kneeoa.data.options import SourceOptions, SplitOptions
from kneeoa.data.records import Collection, Record
from kneeoa.data.sources import read_source
from kneeoa.errors import UserError, listing
from kneeoa.evaluation.intervals import resample, varying_interval, weighted_metrics
from kneeoa.imaging.films import Film
from kneeoa.inference.adaptation import FEWEST_KNEES, Adaptation, Ints, Knees, held_out, read_knees
from kneeoa.inference.certainty import COVERAGE, fit_limits, in_range
from kneeoa.inference.grader import Grader
from kneeoa.models.answering import Floats, Limits
from kneeoa.models.bundle import SHIPPED_NAME, Bundle, save_bundle
from kneeoa.models.seen import Seen
from kneeoa.outputs import OutputFolder
from kneeoa.runs.scoring import grade_labelled
from kneeoa.storage import shareable, write_json
from kneeoa.terminal import log, progress
from kneeoa.validation import validated

_FEWEST_PATIENTS, _MOST_KNEES, _TO_FINE_TUNE = 10, 1000, 250
REPORT_FILE = "adaptation.json"
_SCORES = ("qwk", "accuracy", "mae", "loss")
# Of the resampled patients, this share must show a lower cross-entropy.
_EVIDENCE = 0.9


@dataclass(frozen=True)
class Adapted:
    """What `adapt` did.

    Attributes:
        model: The model folder.
        changed: Whether it grades otherwise than the model that it came from.
        report: As in adaptation.json. `report["scores"]["qwk"]` has `before`, `after` and
            `change`, each a value and its interval.
    """

    model: Path
    changed: bool
    report: dict[str, Any] = field(repr=False)


def _require_enough(records: Sequence[Record], patients: int, what: str) -> None:
    grades = len({record.grade for record in records})
    if len(records) < FEWEST_KNEES or patients < _FEWEST_PATIENTS or grades < 2:
        raise UserError(
            f"Too few labels ({what}: {len(records)}; patients: {patients}; grades: {grades}). "
            f"Adapting needs {FEWEST_KNEES} knees, {_FEWEST_PATIENTS} patients and 2 grades; "
            "50 knees are better."
        )


def _chosen(collection: Collection, notices: list[str]) -> list[Record]:
    records = [record for record in collection.records if record.split != "test"]
    if spared := len(collection.records) - len(records):
        notices.append(f"The {spared} images of the test split were not read.")
    patients = {id_key(record.patient) or record.path for record in records}
    _require_enough(records, len(patients), "knees" + " outside the test split" * bool(spared))
    if len(records) >= _TO_FINE_TUNE:
        notices.append(f"{len(records)} labels are enough for `kneeoa train experiment=finetune`.")
    if len(records) > _MOST_KNEES:
        notices.append(f"A random {_MOST_KNEES} of the {len(records)} labels were used.")
        records = random.Random(0).sample(records, _MOST_KNEES)
    return records


def _groups(
    records: Sequence[Record], negatives: list[bool], films: dict[Path, tuple[str, Any]]
) -> Ints:
    """The knees of a patient, of a film and of its copies are held out together."""
    links = equal_groups([id_key(record.patient) for record in records])
    links += equal_groups([films[record.path][0] for record in records])
    links += map(
        list, near_pairs([films[r.path][1] for r in records], negatives, SplitOptions().likeness)
    )
    groups = np.zeros(len(records), np.int64)
    for number, members in enumerate(connected(len(records), links)):
        groups[members] = number
    return groups


def _compared(knees: Knees, before: Floats, after: Floats) -> tuple[dict[str, Any], bool]:
    """The scores with their intervals, and whether they bear out a gain."""
    patients, whole = [f"p{group}" for group in knees.groups], np.ones((1, len(before)))
    exact = [weighted_metrics(whole, knees.labels, given) for given in (before, after)]
    drawn = [resample(patients, knees.labels, given) for given in (before, after)]
    for both in (exact, drawn):
        both.append({name: both[1][name] - both[0][name] for name in _SCORES})
    among = {(when, "accuracy"): len({*patients}) for when in ("before", "after")}
    scores = {
        name: {
            when: [float(value[name][0]), varying_interval(samples[name], among.get((when, name)))]
            for when, value, samples in zip(
                ("before", "after", "change"), exact, drawn, strict=True
            )
        }
        for name in _SCORES
    }
    agrees = max(exact[2]["qwk"], exact[2]["accuracy"]) > 0
    return scores, bool(agrees and np.mean(drawn[2]["loss"] < 0) >= _EVIDENCE)


def _spans(probabilities: Floats, limits: Limits) -> str:
    width = in_range(probabilities, limits).sum(axis=1).mean()
    return (
        f" To hold {COVERAGE:.0%} of this reader's labels, a range spans {width:.1f} of the "
        f"{probabilities.shape[1]} classes on average."
    )


def _fitted(bundle: Bundle, knees: Knees) -> tuple[Bundle, dict[str, Any]]:
    before, after = bundle.calibrated(knees.logits * bundle.temperature), held_out(knees)
    (scores, gains), labels = _compared(knees, before, after), knees.labels
    if gains:
        verdict = "Adapted, with new ranges: on held-out patients it agrees better with the labels."
        verdict += _spans(after, limits := fit_limits(labels, after))
        bundle = replace(Adaptation(knees).applied_to(bundle), limits=limits)
        return bundle, {"changed": True, "verdict": verdict, "scores": scores}
    verdict = "The grades are kept as they were: held-out patients bear out no gain."
    covered = bundle.limits and in_range(before, bundle.limits)[range(len(labels)), labels].sum()
    if bdtr(covered or 0, len(labels), COVERAGE) < 0.05:
        verdict += " The ranges are fitted anew, as the model's did not hold these labels."
        verdict += _spans(before, limits := fit_limits(labels, before))
        bundle = replace(bundle, limits=limits)
    return bundle, {"changed": False, "verdict": verdict, "scores": scores}


def _adapted(
    grader: Grader, records: list[Record], notices: list[str]
) -> tuple[Bundle, dict[str, Any]]:
    model, films = grader.models[0], dict[Path, tuple[str, Any]]()

    def note(film: Film) -> None:
        films[film.path] = fingerprint(film.image), film.views()

    bundle, task = model.bundle, grader.task
    found = grade_labelled(records, grader, bundle.seen, note)
    notices += found.notices(records)
    # A model is too sure of what it has learned from: ranges fitted to that would be too narrow.
    learned, pairs = (
        {record.path for record in found.known},
        zip(records, found.grades, strict=True),
    )
    usable = [(r, grade) for r, grade in pairs if grade.probabilities and r.path not in learned]
    if found.known:
        log.info(f"The model has learned from these, or from copies:{listing(found.known, 10)}")
        notices.append(f"Knees left out, as the model has learned from them: {len(found.known)}.")
    if refused := sum(not grade.probabilities for grade in found.grades):
        notices.append(f"Knees left out, as the model turned them away: {refused}.")
    if len(usable) < FEWEST_KNEES <= len(usable) + len(found.known):
        verdict = "The model is kept as it was: too few of these knees are new to it."
        return bundle, {"changed": False, "verdict": verdict, "scores": {}, "knees": len(usable)}
    records = [record for record, _ in usable]
    negatives = [bool(grade.located and grade.located.negative) for _, grade in usable]
    groups = _groups(records, negatives, films) if records else np.zeros(0, np.int64)
    _require_enough(records, patients := len({*groups}), "knees that the model can use")
    labels = np.array([task.label(record.grade) for record in records])
    if absent := [name for index, name in enumerate(task.names) if index not in labels]:
        notices.append(f"No knee is labelled {', '.join(absent)}, so its lines are a guess.")
    if any(not record.patient for record in records):
        notices.append("Without patient ids, one person's two films can flatter these scores.")
    squares = progress("Adapting", len(usable), (grader.square(grade) for _, grade in usable))
    bundle, report = _fitted(bundle, Knees(*read_knees(model, squares), labels, groups))
    marks, views = zip(*(films[record.path] for record in records), strict=True)
    bundle = replace(bundle, seen=bundle.seen | Seen.of(marks, views))
    return bundle, report | {"knees": len(records), "patients": patients}


@same_environment()
def adapt(
    data: str | Path,
    out: str | Path,
    model: str | Path | None = None,
    *,
    device: str = "auto",
    **source_options: Any,
) -> Adapted:
    """Does what `kneeoa adapt` does, and prints nothing.

    Args:
        data: A folder or a label table. A test split in it is not read.
        out: The new model folder.
        model: The model to start from. The default is the shipped model.
        source_options: How to read the data, such as `grade_column` or `exclude`.
    """
    options, notices = validated(SourceOptions, source_options, "data"), list[str]()
    output, collection = OutputFolder(Path(out), "adapt"), read_source(data, options)
    log.info(collection.describe())
    records = _chosen(collection, notices)
    grader = Grader(model or SHIPPED_NAME, device=device, ignore_tags=options.ignore_tags)
    collection.scale.require_answers(grader.task, "the labels")
    bundle, report = _adapted(grader, records, notices)
    synthetic = bundle.synthetic or collection.synthetic
    report |= {"notices": notices, "synthetic": synthetic}
    with output.writing() as folder:
        save_bundle(replace(bundle, synthetic=synthetic), folder)
        write_json(folder / REPORT_FILE, report)
        shareable(folder / REPORT_FILE)
    return Adapted(output.path, report["changed"], report)
