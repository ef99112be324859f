"""The report's tables, from metrics.json, and their copies as CSV files."""

import re
from pathlib import Path
from typing import Any

from kneeoa.data.counts import NOT_TRAINED_ON, count_table
from kneeoa.evaluation.clinical import CLINICAL
from kneeoa.reports.scores import metric_table, reader_table, shown
from kneeoa.spreadsheet import write_csv
from kneeoa.storage import shareable

Table = tuple[list[str], list[list[Any]]]
_BY_CLASS = {"recall": "sensitivity", "specificity": "specificity", "precision": "precision"}
_BY_CLASS |= {"f1": "F1"}
BY_GROUP = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "qwk": "QWK"}
BY_GROUP |= {"mae": "MAE"}
_FIGURE = re.compile(r"(-?\d+\.\d+)(?: \[(\S+), (\S+)\])?")


def _count(own: dict[str, Any]) -> str:
    refused = own.get("turned_away")
    return f"{own['n']} ({refused} turned away)" if refused else str(own["n"])


def _by_group(what: str, groups: dict[str, Any], columns: dict[str, str]) -> Table:
    rows = [
        [name, _count(own), *(shown(own[key], own["intervals"][key]) for key in columns)]
        if own
        else [name, 0, *["absent"] * len(columns)]
        for name, own in groups.items()
    ]
    return [
        "group" if what in ("images", *columns.values()) else what,
        "images",
        *columns.values(),
    ], rows


def _flow(own: dict[str, Any], data: dict[str, Any]) -> Table:
    """A knee counts as an image, so a film that is labelled on both sides counts twice."""
    left_out = {why: n for why, n in data["left_out"].items() if why != NOT_TRAINED_ON}
    usable = sum(split["images"] for split in data["splits"].values()) + data.get("unscored", 0)
    refused = data.get("turned_away", {"no gradable knee": own["turned_away"]})
    rows: list[list[Any]] = [
        ["found", usable + sum(left_out.values())],
        *([f"left out: {why}", count] for why, count in left_out.items()),
        ["labelled and usable", usable],
        ["not in the scored split", usable - own["n"]],
        ["offered to the model", own["n"]],
        *([f"turned away: {why}", count] for why, count in refused.items()),
        ["scored", own["n"] - own["turned_away"]],
    ]
    return ["step", "images"], [row for row in rows if row[1]]


def _clinical(own: dict[str, Any]) -> dict[str, Table]:
    scores = [[CLINICAL[name], shown(*found)] for name, found in own["clinical"].items()]
    shares = [
        [name, *(shown(*v) for v in found.values())] for name, found in own["prevalence"].items()
    ]
    sent = [[f"{r['sent']:.0%}", r["left"], shown(r["accuracy"])] for r in own["referral"]]
    return {
        "clinical": (["metric", "value"], scores),
        "prevalence": (["share of", "labelled", "predicted", "difference"], shares),
        "referral": (["sent to review", "knees left", "their accuracy"], sent),
    }


def report_tables(parts: dict[str, Any], data: dict[str, Any]) -> dict[str, Table]:
    """The scores of all `parts`, and the details of the last. A key can name a file."""
    own = [*parts.values()][-1]
    names = [*own["per_class"]]
    confusion = [[name, *row] for name, row in zip(names, own["confusion_matrix"], strict=True)]
    return {
        "counts": count_table(data),
        "flow": _flow(own, data),
        "scores": metric_table(parts),
        "classes": _by_group("class", own["per_class"], _BY_CLASS),
        "confusion": (["label", *(f"predicted {name}" for name in names)], confusion),
        **_clinical(own),
        "readers": reader_table(own.get("readers", {})),
        **{
            f"subgroups-{number}": _by_group(name, found["levels"], BY_GROUP)
            for number, (name, found) in enumerate(own.get("subgroups", {}).items(), 1)
        },
    }


def write_table(path: Path, table: Table, synthetic: bool) -> None:
    """Figures are numbers, and the ends of their intervals get columns of their own."""
    (first, *names), rows = table
    written = [{first: row[0]} for row in rows]
    for place, name in enumerate(names, 1):
        found = [_FIGURE.fullmatch(str(row[place])) for row in rows]
        columns = [name, f"{name} low", f"{name} high"][: 1 + 2 * any(f and f[2] for f in found)]
        for into, row, figure in zip(written, rows, found, strict=True):
            cells = (
                [x and float(x) for x in figure.groups()] if figure else [row[place], None, None]
            )
            into |= zip(columns, cells, strict=False)
    if written:
        write_csv(path, written, synthetic)
        shareable(path)
