"""Fills the tables in the docs from results/*.csv, so that no figure is typed by hand."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from timing import ROOT

from kneeoa.reports.scores import shown
from kneeoa.spreadsheet import read_csv, write_csv

RESULTS = ROOT / "results"
PUBLISHED = RESULTS / "published.csv"  # the paper's own figures
PAGES = [ROOT / "docs" / name for name in ("results.md", "model-card.md", "measurements.md")]
_BLOCK = re.compile(r"(<!-- ([\w -]+) -->\n).*?(<!-- /table -->)", re.S)
_NEGATIVE = re.compile(r"-\d+(\.\d+)?(e-?\d+)?")
_METHODS = {
    "adaptive": "adaptive DenseNet169",
    "standard": "standard DenseNet169",
    "resnet34": "ResNet-34 [29], approximated",
    "cnn-pca-svm": "CNN, PCA, SVM [35], approximated",
    "cnn-hog-lbp-svm": "CNN, HOG, LBP, SVM [24], approximated",
    "amd-cnn": "AMD-CNN [13], quoted only",
}
_AVERAGED = ("precision", "recall", "f1")
Row = dict[str, str]


def _figure(row: Row, name: str) -> str:
    bounds = [float(row[key]) for key in (f"{name}_low", f"{name}_high") if row.get(key)]
    return shown(float(row[name]), bounds) if row.get(name) else ""


def _three(row: Row, prefix: str = "") -> str:
    return " / ".join(shown(float(row[prefix + name])) for name in _AVERAGED) if row else ""


def _count(row: Row, name: str) -> str:
    return f"{float(row[name]):,.0f}" if row.get(name) else ""


def _compared(row: Row, base: str) -> Row:
    shown = {"variant": row["variant"], "seeds": row["seeds"]}
    for metric, title in (("qwk", "QWK"), ("accuracy", "accuracy")):
        sd, ends = row[f"{metric}_sd"], (row[f"{metric}_{end}"] for end in ("delta", "low", "high"))
        shown[title] = f"{float(row[metric]):.3f}" + (f" ± {float(sd):.3f}" if sd else "")
        change = "{:+.3f} [{:+.3f}, {:+.3f}]".format(*map(float, ends))
        shown[f"Δ {title}"] = change * (row["variant"] != base)
    shown |= {
        "epochs": f"{float(row['epochs']):.1f}",
        "cut short": f"{float(row['epochs_cut']):.1f}",
    }
    return shown | {"examples": _count(row, "examples")}


def markdown(rows: list[Row]) -> str:
    if not rows:
        return "Not measured yet.\n"
    lines = [[*rows[0]], ["---"] * len(rows[0]), *([*row.values()] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


class Tables:
    def __init__(self, results: Path):
        self.results = results

    def read(self, name: str) -> list[Row]:
        path = self.results / f"{name}.csv"
        return read_csv(path) if path.exists() else []

    def paper(self, task: str) -> list[Row]:
        ours, theirs = (
            {row["method"]: row for row in rows if row["task"] == task}
            for rows in (self.read("paper"), read_csv(PUBLISHED))
        )
        return [
            {
                "method": title,
                "paper: accuracy": theirs[method]["accuracy"],
                "accuracy": _figure(row := ours.get(method, {}), "accuracy") or "not run",
                "paper: P / R / F1": _three(theirs[method]),
                "macro P / R / F1": _three(row),
                "weighted P / R / F1": _three(row, "weighted_"),
                "QWK": _figure(row, "qwk"),
                "epochs": _count(row, "epochs"),
                "examples": _count(row, "examples"),
            }
            for method, title in _METHODS.items()
        ]

    def ablation(self, against: str) -> list[Row]:
        return [
            _compared(row, against) for row in self.read("ablation") if row["against"] == against
        ]

    def stopping(self) -> list[Row]:
        rows = self.read("stopping")
        base = {row["step"]: float(row["examples"]) for row in rows if row["variant"] == "default"}
        return [
            {"step": row["step"]}
            | _compared(row, "default")
            | {"QWK, kept alike": f"{float(row['qwk_kept_alike']):.3f}"}
            | {"default's share": f"{base[row['step']] / float(row['examples']):.2f}"}
            for row in rows
        ]

    def scores(self, group: str) -> list[Row]:
        titles = {"accuracy": "accuracy", "qwk": "QWK", "mae": "MAE", "ece": "calibration error"}
        return [
            {"": row["case"], "images": row["n"], "turned away": row["turned_away"]}
            | {title: _figure(row, name) for name, title in titles.items()}
            | ({"other grades": row["other_grades"]} if row["other_grades"] else {})
            for row in self.read("shipped")
            if row["group"] == group
        ]

    def by_data(self, name: str, key: str, value: str) -> list[Row]:
        """A row for each `key`, and a column for each data set."""
        rows: dict[str, Row] = {}
        for row in self.read(name):
            rows.setdefault(row[key], {"": row[key]})[row["data"]] = row[value]
        return [*rows.values()]

    def columns(self, name: str, *columns: str) -> list[Row]:
        return [{c.replace("_", " "): row[c] for c in columns} for row in self.read(name)]

    def fill(self, page: str) -> str:
        """A block that opens with `<!-- paper 5class -->` gets `self.paper("5class")`."""

        def table(found: re.Match[str]) -> str:
            name, *arguments = found[2].split()
            rows: Callable[..., list[Row]] = getattr(self, name)
            return f"{found[1]}\n{markdown(rows(*arguments))}\n{found[3]}"

        return _BLOCK.sub(table, page)


def write_pages() -> None:
    for page in PAGES:
        page.write_text(Tables(RESULTS).fill(page.read_text("utf-8")), "utf-8")


def with_intervals(summary: dict[str, Any], *names: str) -> dict[str, object]:
    """Columns for the named metrics, and then for the ends of their intervals."""
    columns = {name: summary[name] for name in names}
    for name in names:
        columns[f"{name}_low"], columns[f"{name}_high"] = summary["intervals"][name] or ("", "")
    return {name: value and round(value, 4) for name, value in columns.items()}


def record(path: Path, rows: Sequence[Mapping[str, object]], *key: str) -> None:
    """Adds rows to a results file, in place of those with the same `key` columns."""
    # As text, a negative number would be taken for a formula, and get a leading quote.
    earlier = [
        {name: float(cell) if _NEGATIVE.fullmatch(cell) else cell for name, cell in row.items()}
        for row in (read_csv(path) if path.exists() else [])
    ]
    merged: list[Mapping[str, object]] = [*earlier, *rows]
    write_csv(
        path, {tuple(str(row[name]) for name in key): row for row in merged}.values(), bom=False
    )
    if path.parent == RESULTS:
        write_pages()


if __name__ == "__main__":
    write_pages()
