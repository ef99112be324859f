"""Runs side by side."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from kneeoa.data.counts import describe_data
from kneeoa.data.records import Collection
from kneeoa.evaluation.report_options import ReportOptions
from kneeoa.evaluation.results import write_predictions
from kneeoa.evaluation.subgroups import breakdown
from kneeoa.outputs import Occupied, OutputFolder, numbered
from kneeoa.reports.comparison import (
    COSTS,
    METRICS,
    Table,
    print_comparison,
    write_figures,
    write_tables,
)
from kneeoa.reports.report import write_report
from kneeoa.runs.labels import Labels, gathered
from kneeoa.runs.stored import HISTORY_FILE, METRICS_FILE, Run, find_runs
from kneeoa.runs.variants import CODE, Variant, compared_settings, group_runs, paired_differences
from kneeoa.spreadsheet import read_csv
from kneeoa.storage import write_json


@dataclass(frozen=True)
class Comparison:
    """`key` says what the table's neutral labels stand for, and may name people."""

    table: Table
    key: dict[str, str]
    pooled: list[Path]
    failed: int


def _differing(settings: Sequence[dict[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for own in settings for key in own)
    found = [key for key in keys if len({repr(own.get(key)) for own in settings}) > 1]
    others = [key for key in found if key != CODE]
    apart = len({repr([own.get(key) for key in others]) for own in settings}) == len(settings)
    return others if apart else found


def _numbers(variant: Variant, first: Variant, splits: Sequence[str]) -> dict[str, float | None]:
    """A variant's figures, as the CSV file has them."""
    row: dict[str, float | None] = {}
    for split in splits:
        paired = {} if variant is first else paired_differences(variant, first, split, METRICS)
        for metric in METRICS:
            values, name = variant.values(split, metric), f"{split}_{metric}"
            difference, bounds = paired.get(metric, (None, None))
            row[name] = fmean(values) if values else None
            row[f"{name}_sd"] = stdev(values) if len(values) > 1 else None
            row[f"{name}_delta"] = difference
            row[f"{name}_delta_low"], row[f"{name}_delta_high"] = bounds or (None, None)
        # Runs stored by 0.1 have no such count.
        row[f"{split}_turned_away"] = max(variant.values(split, "turned_away"), default=0)
    return row | {cost: fmean(run.metrics[cost] for run in variant.runs) for cost in COSTS}


def _table(variants: list[Variant], failed: list[Run], labels: Labels, synthetic: bool) -> Table:
    """A row for each variant, then one for each failed job."""
    keys = _differing([gathered(variant.settings) for variant in variants])
    splits = ["val", "test", *dict.fromkeys(name for v in variants for name in v.external)]

    def described(runs: list[Run]) -> dict[str, str]:
        own = gathered(compared_settings(runs[0]))
        cells = {key: labels.setting(key, own[key]) if key in own else "" for key in keys}
        return cells | {"runs": " ".join(map(labels.run, runs))}

    sets: dict[Any, list[Variant]] = {}
    rows: list[dict[str, Any]] = []
    for variant in variants:
        (peers := sets.setdefault(variant.footing(), [])).append(variant)
        place = {"set": len(sets), "rank": len(peers)}
        numbers = _numbers(variant, peers[0], splits)
        rows.append({**place, **described(variant.runs), "status": "ok", **numbers})
    blank = dict.fromkeys(rows[0] if rows else ("set", "rank", "runs", "status"))
    for run in failed:
        rows.append({**blank, **described([run]), "status": f"failed: {labels.failure(run)}"})
    return Table(rows, keys, splits, synthetic)


def _draw(variants: list[Variant], table: Table, folder: Path) -> None:
    named = {table.legend(index): variant for index, variant in enumerate(variants)}
    histories = {k: [read_csv(run.path / HISTORY_FILE) for run in v.runs] for k, v in named.items()}
    sets = []
    for footing in dict.fromkeys(variant.footing() for variant in variants):
        own = {name: variant for name, variant in named.items() if variant.footing() == footing}
        split = "test" if all(variant.values("test", "n") for variant in own.values()) else "val"
        scores = {
            name: {m: variant.values(split, m) for m in ("precision", "recall", "f1", "accuracy")}
            for name, variant in own.items()
        }
        sets.append((f"{next(iter(own.values())).task.name}, {split} split: mean and SD", scores))
    write_figures(folder, histories, sets, table.synthetic)


def _write_pooled(variant: Variant, split: str, out: Path) -> None:
    """One report of a cross-validation's held-out predictions, from its first complete seed."""
    scored, first = variant.pooled(split)[0], variant.runs[0].metrics
    folds = variant.settings["data.folds"]
    notice = f"Pooled over {folds} folds: each image is scored by the model that held it out."
    if split == "val":
        notice += " These folds chose the stop and the weights, so they are not a test."
    counts = describe_data(Collection(out, scored.task, [*scored.records]))["splits"]
    metrics = {
        **{key: first[key] for key in ("task", "classes", "synthetic")},
        "notices": [notice],
        "data": {**first["data"], "splits": counts},
        split: scored.summary() | breakdown(scored, scored.task, ReportOptions()),
    }
    write_predictions(out, {split: scored}, first["synthetic"])
    write_json(out / METRICS_FILE, metrics)
    write_report(out, metrics, scored)


def write_comparison(paths: Sequence[Path], out: Path) -> Comparison:
    """Writes the tables and figures, and prints nothing."""
    output, runs, labels = OutputFolder(out, "compare"), find_runs(paths), Labels()
    failed, pooled = [run for run in runs if run.failure], []
    variants = group_runs([run for run in runs if not run.failure])
    with output.writing() as folder:
        synthetic = any(run.settings.get("synthetic") for run in runs)
        write_tables(folder, table := _table(variants, failed, labels, synthetic))
        if variants:
            _draw(variants, table, folder)
        for number, variant in enumerate(variants, 1):
            if split := variant.held_out():
                _write_pooled(variant, split, folder / (name := f"pooled-row-{number}"))
                pooled.append(out / name / "report.html")
    return Comparison(table, labels.key(), pooled, len(failed))


def compare(paths: Sequence[Path], out: Path) -> int:
    """Writes and prints the comparison. Returns how many runs failed or are unfinished."""
    found = write_comparison(paths, out)
    print_comparison(found.table, found.key)
    print("", *(f"Pooled folds: {page}" for page in found.pooled), f"Files: {out}", sep="\n")
    return found.failed


def compare_sweep(folder: Path) -> int:
    """`compare` into the sweep's comparison/, or comparison-2/ and so on where that is taken."""
    names = numbered(folder / "comparison")
    while True:
        with suppress(Occupied):
            return compare([folder], next(names))
