"""report.html and figures/: aggregates only, so both are safe to send on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kneeoa.data.counts import count_table
from kneeoa.evaluation.intervals import RESAMPLES
from kneeoa.evaluation.results import Scored
from kneeoa.evaluation.subgroups import MIN_PATIENTS
from kneeoa.reports import figures
from kneeoa.reports.pages import write_page
from kneeoa.reports.scores import metric_table, scored_splits, shown, stress_table
from kneeoa.storage import shareable

Table = tuple[list[str], list[list[Any]]]
_BY_CLASS = {"recall": "sensitivity", "specificity": "specificity", "precision": "precision"}
_BY_CLASS |= {"f1": "F1"}
_BY_GROUP = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "qwk": "QWK"}
_BY_GROUP |= {"mae": "MAE"}


def _count(own: dict[str, Any]) -> str:
    refused = own.get("turned_away")
    return f"{own['n']} ({refused} turned away)" if refused else str(own["n"])


def _table(what: str, groups: dict[str, Any], columns: dict[str, str]) -> Table:
    rows = [
        [name, _count(own), *(shown(own[key], own["intervals"][key]) for key in columns)]
        if own
        else [name, 0, *["absent"] * len(columns)]
        for name, own in groups.items()
    ]
    return [what, "images", *columns.values()], rows


def _tables(parts: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
    """The scores of all `parts`, and the details of the last."""
    own = [*parts.values()][-1]
    readers = [
        [k, v["n"], shown(v["qwk"], v["interval"])] for k, v in own.get("readers", {}).items()
    ]
    return {
        "data": data,
        "counts": count_table(data),
        "scores": metric_table(parts),
        "weighted": ", ".join(f"{name} {shown(value)}" for name, value in own["weighted"].items()),
        "classes": _table("class", own["per_class"], _BY_CLASS),
        "subgroups": [
            (name, _table(name, found["levels"], _BY_GROUP), found)
            for name, found in own.get("subgroups", {}).items()
        ],
        "readers": (["agreement of", "images", "QWK"], readers),
    }


def write_report(
    folder: Path,
    metrics: dict[str, Any],
    scored: Scored,
    history: figures.History = (),
    methods: Sequence[tuple[str, str]] = (),
) -> None:
    """`scored` is the last split in `metrics`: the test, where there is one."""
    parts, external = scored_splits(metrics), metrics.get("external", {})
    (split, own), scored = [*parts.items()][-1], scored.select(scored.graded)
    drawn = {
        "confusion-matrix": figures.confusion(own["confusion_matrix"], scored.task.names),
        "roc": figures.curves(scored, roc=True),
        "precision-recall": figures.curves(scored, roc=False),
        "reliability": figures.reliability(scored),
    }
    for number, other in enumerate(external.values(), 1):  # A set's name may not suit a file.
        matrix = figures.confusion(other["confusion_matrix"], scored.task.names)
        drawn[f"confusion-matrix-external-{number}"] = matrix
    if history:
        drawn |= {
            m: figures.learning(history, m, metrics["best_epoch"]) for m in ("loss", "accuracy")
        }
        drawn["epoch-cuts"] = figures.cuts(history)
        if any(row["patience"] is not None for row in history):
            drawn["patience"] = figures.patience(history)
    write_page(
        folder / "report.html",
        metrics=metrics,
        synthetic=metrics["synthetic"],
        split={"train": "training", "val": "validation"}.get(split, split),
        headline={_BY_GROUP[key]: shown(own[key], own["intervals"][key]) for key in _BY_GROUP},
        main=_tables(parts, metrics["data"]),
        external={name: _tables({name: found}, found["data"]) for name, found in external.items()},
        stress="stress" in metrics and stress_table(metrics["stress"]),
        pictures={
            name: figures.save(axes, folder / "figures" / name, metrics["synthetic"])
            for name, axes in drawn.items()
        },
        methods=methods,
        resamples=RESAMPLES,
        min_patients=MIN_PATIENTS,
    )
    shareable(folder / "report.html", *(folder / "figures").iterdir())
