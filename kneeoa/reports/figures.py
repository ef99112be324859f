"""The figures of reports and comparisons."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torchmetrics.functional import classification as tm

from kneeoa.evaluation.clinical import referral_curve
from kneeoa.evaluation.results import Scored
from kneeoa.inference.calibration import BINS, confidence_bins
from kneeoa.storage import write_bytes

History = Sequence[Mapping[str, Any]]
# Okabe and Ito's colours, which readers with colour blindness can tell apart.
_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000"]
_GUIDE: dict[str, Any] = {"color": "0.55", "linestyle": ":", "linewidth": 1}


def _axes(x: str, y: str, width: float = 4.4) -> Axes:
    axes = Figure((width, 3.5)).add_axes((0.15, 0.14, 0.82, 0.8))
    axes.set(xlabel=x, ylabel=y)
    axes.set_prop_cycle(
        color=_COLOURS * 3, linestyle=[s for s in ("-", "--", ":") for _ in _COLOURS]
    )
    axes.spines[["top", "right"]].set_visible(False)
    if x == "Epoch":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return axes


def _legend(axes: Axes, **place: Any) -> Axes:
    for text in axes.legend(frameon=False, fontsize="small", **place).get_texts():
        text.set_parse_math(False)  # A setting's value may hold dollar signs.
    return axes


def save(axes: Axes, stem: Path, synthetic: bool) -> bytes:
    """Writes PNG and PDF, and returns the PNG."""
    if synthetic:
        axes.set_title("synthetic data", loc="right", fontsize="small", color="#b3261e")
    figure, content = axes.get_figure(root=True), b""
    assert figure is not None
    for kind in ("pdf", "png"):
        figure.savefig(buffer := io.BytesIO(), format=kind, dpi=300, bbox_inches="tight")
        write_bytes(stem.with_name(f"{stem.name}.{kind}"), content := buffer.getvalue())
    return content


def confusion(matrix: Sequence[Sequence[int]], names: Sequence[str]) -> Axes:
    counts, axes = np.array(matrix), _axes("Predicted", "Label")
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.55 else "black"
        text = str(count) if counts[row].any() else "absent"
        axes.text(column, row, text, ha="center", va="center", color=colour)
    axes.set_xticks(range(len(names)), names)
    axes.set_yticks(range(len(names)), names)
    axes.spines[:].set_visible(False)
    return axes


def curves(scored: Scored, roc: bool) -> Axes:
    """ROC or precision-recall curves, each class against the rest."""
    axes = _axes("1 - specificity", "Sensitivity") if roc else _axes("Recall", "Precision")
    for index, name in enumerate(scored.task.names):
        positive = torch.tensor(scored.labels == index).long()
        scores = torch.tensor(scored.probabilities[:, index])
        if positive.all() or not positive.any():
            axes.plot([], [], label=f"{name}: {'the only class' if positive.any() else 'absent'}")
        elif roc:
            area = tm.binary_auroc(scores, positive)
            axes.plot(*tm.binary_roc(scores, positive)[:2], label=f"{name}: AUROC {area:.3f}")
        else:
            precision, recall, _ = tm.binary_precision_recall_curve(scores, positive)
            label = f"{name}: AP {tm.binary_average_precision(scores, positive):.3f}"
            axes.plot(recall, precision, drawstyle="steps-post", label=label)
    if roc:
        axes.plot([0, 1], [0, 1], **_GUIDE)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return _legend(axes, loc="lower right" if roc else "best")


def reliability(scored: Scored) -> Axes:
    axes, bins = _axes("Confidence", "Accuracy"), confidence_bins(scored.probabilities)
    counts = np.bincount(bins, minlength=BINS)
    right = scored.probabilities.argmax(axis=1) == scored.labels
    x, y = (
        np.bincount(bins, values, BINS)[counts > 0] / counts[counts > 0]
        for values in (scored.probabilities.max(axis=1), right)
    )
    axes.plot([0, 1], [0, 1], label="perfect calibration", **_GUIDE)
    axes.plot(x, y)
    sizes = 8 + 160 * counts[counts > 0] / counts.max()
    axes.scatter(x, y, sizes, _COLOURS[0], label="model (area grows with images)")
    axes.set(xlim=(0, 1.04), ylim=(-0.04, 1.04))
    return _legend(axes, loc="upper left")


def referral(scored: Scored) -> Axes:
    axes = _axes("Share sent to review", "Accuracy of the rest")
    curve = referral_curve(scored.labels, scored.probabilities)
    sent = 1 - np.arange(1, len(curve) + 1) / len(curve)
    axes.plot(sent[sent <= 0.8], curve[sent <= 0.8], label="riskiest first")
    if np.isfinite(flagged := scored.sure[:, 2].mean()):
        axes.axvline(flagged, label=f"flagged: {flagged:.0%}", **_GUIDE)
    return _legend(axes, loc="lower right")


def _column(history: History, name: str) -> list[float]:
    return [np.nan if row[name] in (None, "") else float(row[name]) for row in history]


def learning(history: History, measure: str, best_epoch: int) -> Axes:
    """The paper's Figure 3, for `loss` or `accuracy`."""
    axes, epochs = _axes("Epoch", measure.capitalize()), _column(history, "epoch")
    for prefix, label in (("train", "training"), ("val", "validation")):
        axes.plot(epochs, _column(history, f"{prefix}_{measure}"), marker=".", label=label)
    axes.axvline(best_epoch, label=f"best epoch: {best_epoch}", **_GUIDE)
    return _legend(axes)


def patience(history: History) -> Axes:
    axes, epochs = _axes("Epoch", "Macro Patience"), np.array(_column(history, "epoch"))
    values, decisions = np.array(_column(history, "patience")), [r["decision"] for r in history]
    axes.plot(epochs, values, marker=".", label="Patience")
    axes.axhline(0, **_GUIDE)
    if (stalled := np.isin(decisions, ["stalled", "plateau"])).any():
        axes.scatter(epochs[stalled], values[stalled], 60, _COLOURS[3], label="stall", zorder=3)
    if len(cooling := epochs[np.isin(decisions, ["cool-down"])]):
        axes.axvspan(cooling[0] - 0.5, cooling[-1] + 0.5, color="0.92", label="cool-down")
    axes.set_xlim(0.5, len(epochs) + 0.5)
    return _legend(axes)


def cuts(history: History) -> Axes:
    axes, epochs = _axes("Epoch", "Examples"), _column(history, "epoch")
    planned, consumed = _column(history, "planned"), _column(history, "consumed")
    axes.bar(epochs, planned, color="0.85", label="skipped")
    bars = axes.bar(epochs, consumed, color=_COLOURS[0], label="consumed")
    deltas = [f"δ {delta:.2f}" if delta > 1 else "" for delta in _column(history, "delta")]
    axes.bar_label(bars, deltas, fontsize="x-small", rotation=90, padding=3)
    axes.set_ylim(0, max(planned) * 1.25)
    return _legend(axes, ncols=2, loc="upper left")


def accuracy_by_epoch(histories: Mapping[str, Sequence[History]]) -> Axes:
    """The paper's Figure 4: a colour a setting, a line a run."""
    axes = _axes("Epoch", "Validation accuracy")
    for label, runs in histories.items():
        style: dict[str, Any] = {"label": label}
        for run in runs:
            points = _column(run, "epoch"), _column(run, "val_accuracy")
            (line,) = axes.plot(*points, marker=".", **style)
            style = {"color": line.get_color(), "linestyle": line.get_linestyle()}
    return _legend(axes, loc="upper left", bbox_to_anchor=(1, 1))


def bars(scores: Mapping[str, Mapping[str, Sequence[float]]], title: str) -> Axes:
    """The paper's Figures 5-7: each setting's metrics, as mean and SD over its runs."""
    axes, width = _axes("", title), 0.8 / len(scores)
    for place, (label, metrics) in enumerate(scores.items()):
        means = [np.mean(values) for values in metrics.values()]
        spreads = [np.std(v, ddof=1) if len(v) > 1 else np.nan for v in metrics.values()]
        x = np.arange(len(means)) - 0.4 + width * (place + 0.5)
        hatch = ("", "//", "..")[place // len(_COLOURS) % 3]
        colour = _COLOURS[place % len(_COLOURS)]
        axes.bar(x, means, width, yerr=spreads, color=colour, hatch=hatch, label=label)
        axes.set_xticks(range(len(means)), [name.capitalize() for name in metrics])
    axes.set_ylim(0, 1)
    return _legend(axes, loc="upper left", bbox_to_anchor=(1, 1))
