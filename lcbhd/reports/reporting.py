"""`lcbhd report`: trained weights and a dataset in, a report out."""

from collections.abc import Sequence
from pathlib import Path

from lcbhd.data import Dataset, load
from lcbhd.evaluation import note_problems
from lcbhd.evaluation.scoring import detections_of
from lcbhd.models.weights import locate
from lcbhd.reports.findings import Findings
from lcbhd.reports.page import Report
from lcbhd.runs import Run
from lcbhd.runtime.errors import UserError


def report(
    weights: str | Path | Sequence[str | Path],
    data: str | Path | Dataset,
    split: str | None = None,
    device: str | None = None,
    format: str | None = None,
) -> Report:
    """On the images that `evaluate` would score. Several weights are shown side by side."""
    several = [weights] if isinstance(weights, str | Path) else weights
    if not several:
        raise UserError("Name the weights to report on.")
    if (dataset := load(data, format)) is not data:
        note_problems(dataset)
    prepared = [detections_of(each, dataset, split, device) for each in several]
    if len({tuple(own.split(name)) for own, name, _, _ in prepared}) > 1:
        raise UserError(
            "These models were trained on different images of this dataset, so their test sets "
            "differ. Report on each alone, or on images that none of them has seen."
        )
    runs = []
    for each, (own, name, found, facts) in zip(several, prepared, strict=True):
        run = Run((file := locate(each)).parent)
        history = (
            run.metrics["history"] if file == run.weights and run.metrics_file.exists() else ()
        )
        runs.append(Findings(str(each), own, name, found, history))
        runs[-1].scores |= facts
    return Report(runs)
