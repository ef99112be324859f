"""The tables and figures of a comparison. They get labels that name nobody, never settings."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kneeoa.reports import figures, markup
from kneeoa.spreadsheet import write_csv
from kneeoa.storage import write_text
from kneeoa.terminal import print_table

METRICS = ("qwk", "accuracy")
COSTS = ("epochs", "examples", "seconds")
_NOTE = (
    "Ranked by validation QWK within each set of runs on the same task and data. Mean ± SD over "
    "seeds or folds. Δ is paired with the set's first row, with a 95% interval over patients."
)


@dataclass(frozen=True)
class Table:
    """`rows` are as the CSV file has them, with a column for each of the `settings` that differ."""

    rows: list[dict[str, Any]]
    settings: list[str]
    splits: list[str]
    synthetic: bool

    @property
    def note(self) -> str:
        return "Includes runs on synthetic data. " * self.synthetic + _NOTE

    def _cells(self, row: dict[str, Any]) -> dict[str, str]:
        cells = {key: str(row[key] or "") for key in ("set", "rank", *self.settings, "runs")}
        for split in self.splits:
            where = split.replace("/", " ", 1)
            for metric in METRICS:
                title = f"{where} {metric.replace('qwk', 'QWK')}"
                ends = ("", "_sd", "_delta", "_delta_low", "_delta_high")
                mean, sd, delta, low, high = (row.get(f"{split}_{metric}{end}") for end in ends)
                spread = "" if sd is None else f" ± {sd:.3f}"
                cells[title] = "" if mean is None else f"{mean:.3f}{spread}"
                paired = "" if low is None else f"{delta:+.3f} [{low:+.3f}, {high:+.3f}]"
                cells[f"Δ {title}"] = paired
            cells[f"{where} turned away"] = str(row.get(f"{split}_turned_away") or "")
        cells |= {cost: "" if row.get(cost) is None else f"{row[cost]:.0f}" for cost in COSTS}
        return cells | {"status": row["status"]}

    def readable(self) -> tuple[list[str], list[list[str]]]:
        """Header and rows as text, without the empty columns."""
        rows = [*map(self._cells, self.rows)]
        header = [name for name in rows[0] if any(row[name] for row in rows)]
        return header, [[row[name] for name in header] for row in rows]

    def legend(self, index: int) -> str:
        """The row's number, and as few settings as tell the rows apart. Class names go first."""
        shown: list[str] = []
        for key in sorted(self.settings, key=lambda key: not key.endswith("_target_")):
            if self._kinds([*shown, key]) > self._kinds(shown):
                shown.append(key)
        row = self.rows[index]
        text = ", ".join(f"{key.removesuffix('._target_')}={row[key] or None}" for key in shown)
        return f"{index + 1}: {text if 0 < len(text) < 70 else 'see this row of the table'}"

    def _kinds(self, keys: Sequence[str]) -> int:
        return len({tuple(row[key] for key in keys) for row in self.rows})


def write_tables(folder: Path, table: Table) -> None:
    write_csv(folder / "comparison.csv", table.rows, table.synthetic)
    write_text(folder / "comparison.md", f"{markup.markdown(*table.readable())}\n{table.note}\n")
    write_text(folder / "comparison.tex", f"% {table.note}\n{markup.latex(*table.readable())}")


def write_figures(
    folder: Path,
    histories: Mapping[str, Sequence[figures.History]],
    sets: Sequence[tuple[str, Mapping[str, Mapping[str, Sequence[float]]]]],
    synthetic: bool,
) -> None:
    """Both go by legend. A set has a title, and for each row each metric's values."""
    drawn = {"accuracy-by-epoch": figures.accuracy_by_epoch(histories)}
    for number, (title, scores) in enumerate(sets, 1):
        drawn[f"metrics-set-{number}"] = figures.bars(scores, title)
    for name, axes in drawn.items():
        figures.save(axes, folder / "figures" / name, synthetic)


def print_comparison(table: Table, key: Mapping[str, str]) -> None:
    """In as many blocks of columns as the terminal's width asks for."""
    header, rows = table.readable()
    blocks: list[list[tuple[str, ...]]] = []
    room = 0
    for column in zip(header, *rows, strict=True):
        if (room := room - (width := max(map(len, column)) + 3)) < 0:
            blocks.append([("row", *map(str, range(1, len(rows) + 1)))])
            room = shutil.get_terminal_size((120, 24)).columns - 6 - width
        blocks[-1].append(column)
    for block in blocks:
        names, *cells = zip(*block, strict=True)
        print_table(table.note if block is blocks[0] else "", names, cells)
    if key:
        title = "Private, and in none of the files: what the labels stand for."
        print_table(title, ["label", "stands for"], key.items())
