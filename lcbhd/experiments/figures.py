"""A table as an image: every seed as a dot, with the paper's values in a panel of their own."""

from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lcbhd.experiments.formats import NOT_MEASURED, paper_dataset, title
from lcbhd.experiments.sections import COSTS, Results, Section

OURS, CONTROL, PAPER = "#0072B2", "#D55E00", "#666666"
_BY_ROW = [(PAPER, "o"), ("#E69F00", "s"), (OURS, "^")]


def draw(table: Results) -> Figure:
    sections = [section for section in table.sections if section.runs]
    heights = [1.1 + 0.3 * (1.3 * len(s.classes) or len(s.runs)) for s in sections]
    panels = 2 if any(section.paper or section.classes for section in sections) else 1
    figure = Figure(figsize=(4 + 2.5 * panels, 0.3 + sum(heights)), layout="constrained")
    grid = figure.subplots(
        len(sections), panels, sharey="row", squeeze=False, height_ratios=heights
    )
    for section, axes in zip(sections, grid, strict=True):
        (_by_class if section.classes else _by_row)(section, *axes)
        for ax in axes:
            ax.spines[["top", "right"]].set_visible(False)
            ax.grid(axis="y", color="0.92")
            ax.set_axisbelow(True)
            ax.locator_params(axis="x", nbins=5)
            ax.title.set_fontsize(10)
    figure.suptitle(title(table), fontsize=11)
    return figure


def _by_row(section: Section, ours: Any, theirs: Any = None) -> None:
    rows, lead = list(section.runs), section.lead
    label = COSTS.get(lead, f"{lead} (%), {section.experiment.protocol} protocol")
    for place, row in enumerate(rows):
        colour = CONTROL if row.startswith("control") else OURS
        if values := section.values(row):
            ours.plot(values, [place] * len(values), "o", color=colour, alpha=0.5, mew=0)
            ours.plot(fmean(values), place, "|", color=colour, markersize=16, mew=2.5)
        else:
            _say(ours, place, NOT_MEASURED)
    if first := section.values(rows[0]):
        ours.axvline(fmean(first), color="0.7", linestyle=":", zorder=1)
    ours.set_yticks(range(len(rows)), rows, parse_math=False)
    ours.set(ylim=(len(rows) - 0.5, -0.5), xlabel=label)
    ours.set_title(f"Measured on {section.part.dataset}: seeds and mean", parse_math=False)
    ours.tick_params(bottom=bool(section.records), labelbottom=bool(section.records))
    quoted = {rows.index(row): section.paper[row][lead] for row in rows if row in section.paper}
    if not quoted:
        return theirs and theirs.set_axis_off()
    theirs.plot([*quoted.values()], [*quoted], "D", color=PAPER)
    if 0 in quoted:
        theirs.axvline(quoted[0], color="0.7", linestyle=":", zorder=1)
    theirs.set(title=f"The paper's, on {paper_dataset(section)}", xlabel=label.partition(",")[0])
    if section.records:  # one point is as wide in both panels, so that differences can be compared
        width = max(np.ptp(ax.get_xlim()) for ax in (ours, theirs))
        for ax in (ours, theirs):
            ax.set_xlim(np.mean(ax.get_xlim()) + np.array([-width, width]) / 2)


def _by_class(section: Section, *axes: Any) -> None:
    names = section.classes
    for ax, key in zip(axes, section.experiment.columns.split(), strict=True):
        for index, (row, (colour, mark)) in enumerate(zip(section.runs, _BY_ROW, strict=True)):
            seeds = {
                p + 0.25 * (index - 1): section.values(row, key, n) for p, n in enumerate(names)
            }
            seeds = {place: values for place, values in seeds.items() if values}
            ax.hlines([*seeds], [*map(min, seeds.values())], [*map(max, seeds.values())], colour)
            ax.plot([*map(fmean, seeds.values())], [*seeds], mark, color=colour, ms=4, label=row)
        ax.set_xlabel(f"{key} (%), {section.experiment.protocol} protocol")
        ax.set_title(f"Measured on {section.part.dataset}: mean and range")
    axes[0].set_yticks(range(len(names)), names, parse_math=False)
    axes[0].set_ylim(len(names) - 0.5, -0.5)
    axes[0].legend(frameon=False)


def _say(ax: Any, place: int, text: str) -> None:
    ax.text(0.5, place, text, transform=ax.get_yaxis_transform(), ha="center", va="center")
