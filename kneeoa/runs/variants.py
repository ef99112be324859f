"""Runs that differ only in seed or fold, and paired differences between such sets."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from kneeoa.evaluation.paired import Differences, differences
from kneeoa.evaluation.results import Scored, read_predictions
from kneeoa.runs.stored import Run
from kneeoa.tasks import Task

# Replicates, and settings that cannot change what is learned.
_IGNORED = {"seed", "data.fold", "data.workers", "test", "resume", "synthetic", "logger", "report"}
_IGNORED |= {"data.external", "task.classes"}  # The task's name stands for its classes.
_EXTERNAL = "external/"
# Stands among the settings for the version of the user's own parts.
CODE = "code"


def compared_settings(run: Run) -> dict[str, Any]:
    ignored = tuple(f"{key}." for key in _IGNORED)
    own = {key: value for key, value in run.settings.items() if not f"{key}.".startswith(ignored)}
    code = " ".join(f"{name}@{mark}" for name, mark in run.record.get("own_code", {}).items())
    return own | ({CODE: code} if code else {})


def _scores(run: Run) -> dict[str, Any]:
    """By the name that a split has in the predictions and the fingerprints."""
    external = {_EXTERNAL + name: own for name, own in run.metrics.get("external", {}).items()}
    return {split: run.metrics.get(split, {}) for split in ("val", "test")} | external


def _data(run: Run, *splits: str) -> tuple[str | None, ...]:
    return tuple(run.record["data_fingerprint"].get(split) for split in splits)


@dataclass
class Variant:
    """The finished runs of one setting."""

    runs: list[Run]

    @property
    def settings(self) -> dict[str, Any]:
        return compared_settings(self.runs[0])

    @property
    def task(self) -> Task:
        given = self.runs[0].settings
        return Task.from_dict({"name": given["task.name"], "classes": given["task.classes"]})

    def footing(self, *splits: str) -> tuple[Any, ...]:
        """Equal for variants of the same task and data: only those may be ranked or paired."""
        return self.task.classes, frozenset(
            _data(run, "train", "val", *splits) for run in self.runs
        )

    @property
    def external(self) -> list[str]:
        """The external test sets that every run has scored, under one name and on the same data."""
        names = [split for split in _scores(self.runs[0]) if split.startswith(_EXTERNAL)]
        return [split for split in names if len({_data(run, split) for run in self.runs}) == 1]

    def values(self, split: str, metric: str) -> list[float]:
        """A value a run; empty unless every run has one."""
        if split.startswith(_EXTERNAL) and split not in self.external:
            return []
        found = [_scores(run).get(split, {}).get(metric) for run in self.runs]
        return [] if None in found else found

    @cached_property
    def _seeds(self) -> list[list[Run]]:
        """For each seed that has run every fold, those runs in one fixed order."""
        by_seed: defaultdict[int, dict[Any, Run]] = defaultdict(dict)
        for run in self.runs:
            by_seed[run.settings["seed"]][_data(run, "train", "val")] = run
        whole = [runs for runs in by_seed.values() if len(runs) == len(self.footing()[1])]
        return [[runs[key] for key in sorted(runs)] for runs in whole]

    def pooled(self, split: str) -> list[Scored]:
        """For each complete seed, the predictions of its folds as one set."""
        return [
            Scored.joined([read_predictions(run.path, self.task)[split] for run in runs])
            for runs in self._seeds
        ]

    def held_out(self) -> str | None:
        """The split that the folds of a complete cross-validation cover once, if this is one."""
        folds = self.settings.get("data.folds")
        if not (self._seeds and len(self._seeds[0]) == folds):
            return None
        if self.runs[0].record["test_is_given"]:
            return "val"
        return "test" if self.values("test", "n") else None


def group_runs(runs: Sequence[Run]) -> list[Variant]:
    """Variants in order: together by task and data, and there by falling validation QWK."""
    members = defaultdict(list)
    for run in runs:
        data = None if run.settings["data.folds"] else _data(run, "train", "val")
        # A run of an earlier release has its settings in another order, and lacks some.
        given = sorted((k, repr(v)) for k, v in compared_settings(run).items() if v is not None)
        members[repr(given), repr(run.settings["task.classes"]), data].append(run)
    variants = [Variant(own) for own in members.values()]
    footings = [variant.footing() for variant in variants]
    return sorted(
        variants, key=lambda v: (footings.index(v.footing()), -fmean(v.values("val", "qwk")))
    )


def paired_differences(
    variant: Variant, reference: Variant, split: str, metrics: Sequence[str]
) -> Differences:
    """`variant` minus `reference`. Empty where the two cannot be paired."""
    if variant.footing(split) != reference.footing(split):
        return {}
    if not (variant.values(split, "n") and reference.values(split, "n")):
        return {}
    ours, theirs = variant.pooled(split), reference.pooled(split)
    return differences(ours, theirs, metrics) if ours and theirs else {}
