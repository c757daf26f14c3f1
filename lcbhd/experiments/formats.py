"""A table as Markdown, CSV and LaTeX."""

import csv
import io
import re
from collections.abc import Iterator
from statistics import fmean, stdev

from lcbhd.experiments.design import spelt
from lcbhd.experiments.sections import COSTS, Results, Section
from lcbhd.files import no_formula, printable

NOT_MEASURED = "not measured"
_KEY = (
    "Measured figures are the mean ± the standard deviation over seeds. Δ is a row minus the "
    "first, ± half its 95% interval: a smaller difference is not statistically significant."
)
_SMALL = (
    "The paper's figures are for its own data, size and recipe: compare differences, not scores."
)
_LUCK = {
    False: "Intervals are Welch's, for the luck of the seeds.",
    True: "Rows are paired by seed, and intervals cover the luck of the seeds and of the images.",
}
_SHORT = (
    "Runs this short show how fast a new module settles, and not what it is worth. "
    "For that, see --scale medium."
)
_GFLOPS = "Our GFLOPs are for a square image of the row's own imgsz."
_LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$", "Δ": r"$\Delta$", "–": "--",
}  # fmt: skip


def markdown(table: Results) -> str:
    def plain(text: str) -> str:  # class names and hardware come from users' files
        return re.sub(r"([\\`*\[\]<>|$]|\b_|_\b)", r"\\\1", printable(text))

    blocks = [f"### {plain(title(table))}"]
    for section in table.sections:
        lines = [[plain(cell) for cell in line] for line in _cells(section)]
        widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        grid = "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
        blocks += [plain(_caption(table, section)), grid, *map(plain, _verdict(section))]
    return "\n\n".join([*blocks, plain(_footnote(table))]) + "\n"


def latex(table: Results) -> str:
    def plain(text: str) -> str:
        return printable(text).translate(str.maketrans(_LATEX))

    lines = [r"% Needs \usepackage{booktabs,adjustbox}."]
    for section in table.sections:
        header, *rows = (" & ".join(map(plain, line)) + r" \\" for line in _cells(section))
        about = [f"{title(table)}.", _caption(table, section), *_verdict(section), _footnote(table)]
        lines += [
            r"\begin{table}\centering",
            rf"\caption{{{plain(' '.join(about))}}}",
            r"\begin{adjustbox}{max width=\linewidth}",
            rf"\begin{{tabular}}{{ll{'r' * (header.count(' & ') - 1)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}\end{adjustbox}\end{table}",
        ]
    return "\n".join(lines) + "\n"


def as_csv(table: Results) -> str:
    """One figure a line, unrounded."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    about = [table.name, table.scale, table.experiment.protocol]
    header = "experiment scale protocol section dataset row source figure class value sd seeds"
    writer.writerow(header.split())
    for number, section in enumerate(table.sections, 1):
        for row, figures in section.paper.items():
            for key, value in figures.items():
                place = [number, paper_dataset(section), row, _source(section, row)]
                writer.writerow([*about, *place, key, "", value, "", ""])
        for row in section.runs:
            for key, name in _columns(section, every=True):
                values = section.values(row, key, name)
                source = "measured" if values else NOT_MEASURED
                mean = round(fmean(values), 4) if values else ""
                spread = round(stdev(values), 4) if len(values) > 1 else ""
                place = [number, no_formula(section.part.dataset), no_formula(row), source]
                writer.writerow([*about, *place, key, no_formula(name), mean, spread, len(values)])
    return text.getvalue()


def title(table: Results) -> str:
    changes = spelt(table.experiment.changes)
    about = f" ({table.scale} scale{changes and ', but with '}{changes})" if table.scale else ""
    return table.experiment.title + about


def paper_dataset(section: Section) -> str:
    return section.part.paper or section.part.dataset


def _source(section: Section, row: str) -> str:
    return "the paper's" if row in section.runs or not section.runs else "quoted by the paper"


def _columns(section: Section, every: bool = False) -> list[tuple[str, str]]:
    """(figure, class). A page has room for each class's first figure only."""
    keys = section.experiment.columns.split()
    by_class = [(key, name) for key in keys[: None if every else 1] for name in section.classes]
    return [(key, "") for key in keys] + by_class


def _cells(section: Section) -> Iterator[list[str]]:
    """The header, our rows, then the paper's."""
    columns, lead, first = _columns(section), section.lead, next(iter(section.runs), "")
    compared = lead not in COSTS and bool(section.runs)

    def line(row: str, source: str, cells: list[str], change: object) -> list[str]:
        return [row, source, cells[0], *[str(change or "")] * compared, *cells[1:]]

    yield line("Row", "Source", [name or COSTS.get(key, key) for key, name in columns], f"Δ {lead}")
    for row, runs in section.runs.items():
        cells = [_spread(section.values(row, *column), column[0]) for column in columns]
        source = f"measured, {len(runs)} seed{'s' * (len(runs) > 1)}" if runs else NOT_MEASURED
        yield line(row, source, cells, row != first and section.difference(row, first))
    for row, figures in section.paper.items():
        cells = [f"{figures[key]:.1f}" if key in figures else "–" for key, _ in columns]
        has_change = row != first and row in section.runs and first in section.paper
        change = has_change and f"{figures[lead] - section.paper[first][lead]:+.1f}"
        yield line(row, _source(section, row), cells, change)


def _spread(values: list[float], key: str) -> str:
    if not values:
        return "–"
    if key in ("gflops", "params"):  # counts, which no seed changes
        return f"{fmean(values):.2f}"
    return f"{fmean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def _caption(table: Results, section: Section) -> str:
    part, records = section.part, section.records
    text = f"{part.dataset}{', ' * bool(part.settings)}{spelt(part.settings)}. "
    text += f"Protocol {table.experiment.protocol}"
    if records:
        first, scores = records[0], section.scores(records[0])
        steps = " or ".join(map(str, sorted({record["steps"] for record in records})))
        start = f" more, from a trained baseline ({spelt(part.start)})" if part.start else ""
        hardware = "; ".join(sorted({record["hardware"] for record in records}))
        code = ", ".join(sorted({r["commit"] or r["versions"]["lcbhd"] for r in records}))
        text += (
            f", at most {scores['cap']} detections an {scores['cap_per']}, on "
            f"{first['splits'][first['split']]} {first['split']} images of {first['read_as']}, "
            f"after {steps} iterations{start}. Hardware: {hardware}. Code: {code}"
        )
    if sum(other.part is part for other in table.sections) > 1:
        text += f". Labels and splits with checksum {records[0]['checksum']:08x}: copies differ"
    return f"{text}." + (f" The paper's rows are on {part.paper}." if part.paper else "")


def _verdict(section: Section) -> list[str]:
    if not (contest := section.contest()):
        return []
    rival, control, gap = contest
    ahead = f"{rival if gap.mean > 0 else 'The control'} is ahead"
    doubt = "on one seed" if gap.margin is None else "but within the interval"
    text = f"{rival} minus the best control, {control}: {gap} {section.lead}. {ahead}, "
    return [text + ("beyond the interval." if gap.seen else f"{doubt}.")]


def _footnote(table: Results) -> str:
    measured = any(section.records for section in table.sections)
    apart = table.scale != "full" and any(section.paper for section in table.sections)
    costs = measured and "gflops" in table.experiment.columns
    compared = [each for each in table.sections if each.records and each.lead not in COSTS]
    luck = dict.fromkeys(_LUCK[section.paired()] for section in compared)
    short = table.scale == "small" and not table.experiment.changes and table.experiment.medium
    notes = [_KEY * measured, *luck, _GFLOPS * costs, _SMALL * apart, _SHORT * bool(short)]
    return " ".join(filter(None, [*notes, table.experiment.note]))
