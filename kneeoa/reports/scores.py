"""Metrics as text, for the terminal and for pages."""

from collections.abc import Sequence
from typing import Any

from kneeoa.data.records import SPLITS
from kneeoa.evaluation.metrics import HEADLINE
from kneeoa.terminal import print_table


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
    rows = [
        [name, str(own["n"]), f"{own['changed'] / own['n']:.1%}", str(own["lost"])]
        for name, own in stress.items()
    ]
    return ["change", "knees", "changed", "refused"], rows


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
    if readers := [*scored_splits(metrics).values()][-1].get("readers"):
        print_table("Readers", *reader_table(readers))
    if "stress" in metrics:
        print_table("Steadiness", *stress_table(metrics["stress"]))
    for name, own in metrics.get("external", {}).items():
        title = (
            f"External test set {name}; patient separation is {own['data']['patient_separation']}"
        )
        print_table(title, *metric_table({name: own}))
