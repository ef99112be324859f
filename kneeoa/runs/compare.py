"""`kneeoa compare`: runs side by side."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from kneeoa.data.counts import describe_data
from kneeoa.data.records import Collection
from kneeoa.evaluation.report_options import ReportOptions
from kneeoa.evaluation.results import write_predictions
from kneeoa.evaluation.subgroups import breakdown
from kneeoa.reports import figures, markup
from kneeoa.reports.report import write_report
from kneeoa.runs.stored import HISTORY_FILE, METRICS_FILE, Run, find_runs
from kneeoa.runs.variants import Variant, group_runs, paired_differences
from kneeoa.spreadsheet import read_csv, write_csv
from kneeoa.storage import output_folder, write_json, write_text
from kneeoa.terminal import print_table

_METRICS = ("qwk", "accuracy")
_COSTS = ("epochs", "examples", "seconds")
_NOTE = (
    "Ranked by validation QWK within each set of runs on the same task and data. Mean ± SD over "
    "seeds or folds. Δ is paired with the set's first row, with a 95% interval over patients."
)


def _differing(settings: Sequence[dict[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for own in settings for key in own)
    return [key for key in keys if len({repr(own.get(key)) for own in settings}) > 1]


def _numbers(variant: Variant, first: Variant) -> dict[str, float | None]:
    """A variant's figures, as the CSV file has them."""
    row: dict[str, float | None] = {}
    for split in ("val", "test"):
        paired = {} if variant is first else paired_differences(variant, first, split, _METRICS)
        for metric in _METRICS:
            values, name = variant.values(split, metric), f"{split}_{metric}"
            difference, bounds = paired.get(metric, (None, None))
            row[name] = fmean(values) if values else None
            row[f"{name}_sd"] = stdev(values) if len(values) > 1 else None
            row[f"{name}_delta"] = difference
            row[f"{name}_delta_low"], row[f"{name}_delta_high"] = bounds or (None, None)
        # Runs stored by 0.1 have no such count.
        row[f"{split}_turned_away"] = max(variant.values(split, "turned_away"), default=0)
    return row | {cost: fmean(run.metrics[cost] for run in variant.runs) for cost in _COSTS}


def _rows(variants: list[Variant], failed: list[Run]) -> tuple[list[str], list[dict[str, Any]]]:
    """The settings that differ, and a row for each variant and each failed job."""
    keys = _differing([variant.settings for variant in variants])
    sets: dict[Any, list[Variant]] = {}
    rows = []
    for variant in variants:
        (peers := sets.setdefault(variant.footing(), [])).append(variant)
        rows.append(
            {
                "set": len(sets),
                "rank": len(peers),
                **{key: str(variant.settings.get(key, "")) for key in keys},
                "runs": " ".join(run.path.name for run in variant.runs),
                "status": "ok",
                **_numbers(variant, peers[0]),
            }
        )
    blank = dict.fromkeys(rows[0] if rows else ("set", "rank", "runs", "status"))
    for run in failed:
        status = f"failed: {' '.join(run.failure.split())[:100]}"
        own = {key: str(run.settings.get(key, "")) for key in keys}
        rows.append({**blank, **own, "runs": run.path.name, "status": status})
    return keys, rows


def _readable(row: dict[str, Any], keys: list[str]) -> dict[str, str]:
    cells = {key: str(row[key] or "") for key in ("set", "rank", *keys, "runs")}
    for split in ("val", "test"):
        for metric in _METRICS:
            name, title = f"{split}_{metric}", f"{split} {metric.replace('qwk', 'QWK')}"
            mean, sd, delta, low, high = (
                row.get(name + end) for end in ("", "_sd", "_delta", "_delta_low", "_delta_high")
            )
            cells[title] = (
                "" if mean is None else f"{mean:.3f}" + f" ± {sd or 0:.3f}" * (sd is not None)
            )
            cells[f"Δ {title}"] = "" if low is None else f"{delta:+.3f} [{low:+.3f}, {high:+.3f}]"
        cells[f"{split} turned away"] = str(row.get(f"{split}_turned_away") or "")
    cells |= {cost: "" if row.get(cost) is None else f"{row[cost]:.0f}" for cost in _COSTS}
    return cells | {"status": row["status"]}


def _write_tables(keys: list[str], rows: list[dict[str, Any]], out: Path, synthetic: bool) -> None:
    write_csv(out / "comparison.csv", rows, synthetic)
    readable = [_readable(row, keys) for row in rows]
    header = [name for name in readable[0] if any(row[name] for row in readable)]
    body = [[row[name] for name in header] for row in readable]
    note = "Includes runs on synthetic data. " * synthetic + _NOTE
    write_text(out / "comparison.md", f"{markup.markdown(header, body)}\n{note}\n")
    write_text(out / "comparison.tex", f"% {note}\n{markup.latex(header, body)}")
    print_table(note, header, body)


def _write_figures(variants: list[Variant], keys: list[str], out: Path, synthetic: bool) -> None:
    def label(number: int, variant: Variant) -> str:
        text = ", ".join(f"{key}={variant.settings.get(key)}" for key in keys)
        return f"{number}: {text if 0 < len(text) < 70 else 'see this row of the table'}"

    named = {label(number, variant): variant for number, variant in enumerate(variants, 1)}
    histories = {k: [read_csv(run.path / HISTORY_FILE) for run in v.runs] for k, v in named.items()}
    figures.save(figures.accuracy_by_epoch(histories), out / "accuracy-by-epoch", synthetic)
    for number, footing in enumerate(dict.fromkeys(v.footing() for v in variants), 1):
        own = {name: variant for name, variant in named.items() if variant.footing() == footing}
        split = "test" if all(variant.values("test", "n") for variant in own.values()) else "val"
        scores = {
            name: {m: variant.values(split, m) for m in ("precision", "recall", "f1", "accuracy")}
            for name, variant in own.items()
        }
        title = f"{next(iter(own.values())).task.name}, {split} split"
        figures.save(figures.bars(scores, title), out / f"metrics-set-{number}", synthetic)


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
    print(f"Pooled folds: {out / 'report.html'}")


def compare(paths: Sequence[Path], out: Path) -> int:
    """Prints and writes the comparison. Returns how many runs failed or are unfinished."""
    runs = find_runs(paths)
    output_folder(out, "compare")
    # These are numbered by row, and rows change places.
    for stale in (*out.glob("pooled-row-*"), *out.glob("figures")):
        shutil.rmtree(stale)
    failed = [run for run in runs if run.failure]
    variants = group_runs([run for run in runs if not run.failure])
    synthetic = any(run.settings.get("synthetic") for run in runs)
    keys, rows = _rows(variants, failed)
    _write_tables(keys, rows, out, synthetic)
    if variants:
        _write_figures(variants, keys, out / "figures", synthetic)
    for number, variant in enumerate(variants, 1):
        if split := variant.held_out():
            _write_pooled(variant, split, out / f"pooled-row-{number}")
    print(f"\nFiles: {out}")
    return len(failed)
