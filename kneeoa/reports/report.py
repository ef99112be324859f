"""report.html, figures/ and tables/: aggregates only, so all are safe to send on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kneeoa.evaluation.intervals import RESAMPLES
from kneeoa.evaluation.results import Scored
from kneeoa.evaluation.subgroups import MIN_PATIENTS
from kneeoa.reports import figures
from kneeoa.reports.pages import write_page
from kneeoa.reports.scores import range_notice, scored_splits, shown, stress_table
from kneeoa.reports.tables import BY_GROUP, report_tables, write_table
from kneeoa.storage import shareable


def _section(parts: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
    own = [*parts.values()][-1]
    return {
        "data": data,
        "range_notice": range_notice(own),
        "tables": report_tables(parts, data),
        "weighted": ", ".join(f"{name} {shown(value)}" for name, value in own["weighted"].items()),
        "subgroups": own.get("subgroups", {}),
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
        "referral": figures.referral(scored),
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
    main = _section(parts, metrics["data"])
    others = {name: _section({name: found}, found["data"]) for name, found in external.items()}
    tables = main["tables"] | {"methods": (["item", "method"], methods)}
    tables |= {"steadiness": stress_table(metrics.get("stress", {}))}
    for number, other in enumerate(others.values(), 1):
        tables |= {f"external-{number}-{name}": table for name, table in other["tables"].items()}
    for name, table in tables.items():
        write_table(folder / "tables" / f"{name}.csv", table, metrics["synthetic"])
    write_page(
        folder / "report.html",
        metrics=metrics,
        synthetic=metrics["synthetic"],
        split={"train": "training", "val": "validation"}.get(split, split),
        headline={BY_GROUP[key]: shown(own[key], own["intervals"][key]) for key in BY_GROUP},
        main=main,
        external=others,
        stress=tables["steadiness"],
        pictures={
            name: figures.save(axes, folder / "figures" / name, metrics["synthetic"])
            for name, axes in drawn.items()
        },
        methods=methods,
        resamples=RESAMPLES,
        min_patients=MIN_PATIENTS,
    )
    shareable(folder / "report.html", *(folder / "figures").iterdir())
