"""Metrics as text, for the terminal and for pages."""

from collections.abc import Sequence
from typing import Any

from scipy.stats import binomtest

from kneeoa.data.records import SPLITS
from kneeoa.evaluation.metrics import HEADLINE
from kneeoa.inference.certainty import COVERAGE
from kneeoa.terminal import log, print_table


def shown(value: float | None, bounds: Sequence[float] | None = None) -> str:
    """A metric to three places, with its interval in brackets."""
    if value is None:
        return "n/a"
    return f"{value:z.3f}" + (f" [{bounds[0]:z.3f}, {bounds[1]:z.3f}]" if bounds else "")


def scored_splits(metrics: dict[str, Any]) -> dict[str, Any]:
    return {split: metrics[split] for split in SPLITS if metrics.get(split)}


def metric_table(parts: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Header and rows: each part's scores with 95% intervals, and the last one's baseline."""
    last = [*parts.values()][-1]["baseline"]
    header = ["metric", *(f"{split} (n={part['n']})" for split, part in parts.items())]
    rows = [
        [title, *(shown(p[name], p["intervals"][name]) for p in parts.values()), shown(last[name])]
        for name, title in HEADLINE.items()
    ]
    # Runs from before the locator have no such count.
    refused = [str(part.get("turned_away", 0)) for part in parts.values()]
    rows.append(["turned away (wrong in accuracy)", *refused, ""])
    return [*header, f"always {last['class']}"], rows


def reader_table(readers: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    rows = [
        [name, str(own["n"]), shown(own["qwk"], own["interval"])] for name, own in readers.items()
    ]
    return ["agreement of", "images", "QWK"], rows


def stress_table(stress: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    rows = []
    for name, own in stress.items():
        low, high = binomtest(own["changed"], own["n"]).proportion_ci()
        shares = f"{own['changed'] / own['n']:.1%}", f"{low:.1%} to {high:.1%}"
        rows.append([name, str(own["n"]), *shares, str(own["lost"])])
    return ["change", "knees", "changed", "95% interval", "refused"], rows


def range_notice(own: dict[str, Any]) -> str:
    """Empty unless a part's ranges clearly hold fewer labels than they are fitted to."""
    coverage, bounds = own.get("clinical", {}).get("range_coverage", (None, None))
    if not bounds or bounds[1] >= COVERAGE:
        return ""
    return (
        f"The ranges hold only {coverage:.0%} of these labels, and not {COVERAGE:.0%}. "
        "`kneeoa adapt` fits them to such films and readers."
    )


def adaptation_table(report: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    rows = [
        [HEADLINE[name], *(shown(*found) for found in own.values())]
        for name, own in report["scores"].items()
    ]
    return ["metric", "before", "adapted", "change"], rows


def print_metrics(metrics: dict[str, Any]) -> None:
    mark = ", synthetic data" if metrics["synthetic"] else ""
    title = f"Task {metrics['task']}{mark} [95% intervals]"
    print_table(title, *metric_table(scored_splits(metrics)))
    last = [*scored_splits(metrics).values()][-1]
    if notice := range_notice(last):
        log.info(notice)
    if readers := last.get("readers"):
        print_table("Readers", *reader_table(readers))
    if "stress" in metrics:
        print_table("Steadiness", *stress_table(metrics["stress"]))
    for name, own in metrics.get("external", {}).items():
        title = (
            f"External test set {name}; patient separation is {own['data']['patient_separation']}"
        )
        print_table(title, *metric_table({name: own}))
        if notice := range_notice(own):
            log.info(notice)
