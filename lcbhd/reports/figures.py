"""A report's charts. Those that take several findings draw a line for each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lcbhd.drawing import COLOURS
from lcbhd.files import printable
from lcbhd.metrics import curves
from lcbhd.reports.findings import Findings

_LINES = [COLOURS[index] for index in (6, 5, 3, 2, 1, 0, 9, 7)]  # those that show on white


def training(runs: Sequence[Findings]) -> Figure:
    """The sum of the losses, and whichever of the rate and the validation AP were recorded."""
    rows = [
        [row | {"loss": sum(x for key, x in row.items() if "loss" in key)} for row in run.history]
        for run in runs
    ]
    titles = {"loss": "Training loss", "lr": "Learning rate", "tune_AP": "Validation AP"}
    keys = [key for key in titles if any(key in row for own in rows for row in own)]
    figure, axes = _panels(len(keys))
    for ax, key in zip(axes, keys, strict=True):
        for own in rows:
            ax.plot(*np.reshape([(r["epoch"], r[key]) for r in own if key in r], (-1, 2)).T, ".-")
        ax.set(xlabel="Epoch", title=titles[key])
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _named(figure, axes[0].lines, [run.name for run in runs])


def precision_recall(run: Findings) -> Figure:
    """At IoU 0.5, for the sixteen classes with the most objects."""
    figure, (ax,) = _panels(1, height=3.6)
    rows = sorted(run.by_class, key=lambda row: -row["objects"])[: 2 * len(_LINES)]
    for index, row in enumerate(rows):
        recall, precision = row["curve"]
        heights = np.append(curves.envelope(precision), 0)[recall.searchsorted(curves.RECALLS)]
        ax.plot(100 * curves.RECALLS, 100 * heights, "-" if index < len(_LINES) else "--")
    ax.set(xlabel="Recall (%)", ylabel="Precision (%)", xlim=(0, 101), ylim=(0, 102))
    return _named(figure, ax.lines, [row["name"] for row in rows])


def sizes(runs: Sequence[Findings]) -> Figure:
    """The numbers of objects are the first run's. Another may have been given other classes."""
    figure, axes = _panels(2)
    bins = sorted({(row["low"], row["high"]) for run in runs for row in run.by_size})
    counts = {row["low"]: row["objects"] for row in runs[0].by_size}
    gap = "\n" if len(bins) > 5 else ""
    ticks = [f"{low}–{gap}{high}\n({counts.get(low, 0)})" for low, high in bins]
    for ax, key, title in zip(axes, ("recall", "AP"), ("Objects found (%)", "AP"), strict=True):
        for run in runs:
            places = [bins.index((row["low"], row["high"])) for row in run.by_size]
            ax.plot(places, [row[key] for row in run.by_size], "o-", clip_on=False)
        ax.set(title=title, ylim=(0, 100), xlabel="Size in pixels (number of objects)")
        ax.set_xticks(range(len(ticks)), ticks, size=8)
    return _named(figure, axes[0].lines, [run.name for run in runs])


def _panels(count: int, height: float = 2.9) -> tuple[Figure, Any]:
    figure = Figure(figsize=(9, height), layout="constrained")
    axes = figure.subplots(1, count, squeeze=False)[0]
    for ax in axes:
        ax.set_prop_cycle(color=_LINES)
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.25)
    return figure, axes


def _named(figure: Figure, lines: Any, names: list[str]) -> Figure:
    if len(names) > 1:
        shown = [printable(name)[-30:] for name in names]
        legend = figure.legend(lines, shown, loc="outside right upper", frameon=False, fontsize=9)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure
