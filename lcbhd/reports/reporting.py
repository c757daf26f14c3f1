"""`lcbhd report`: trained weights and a dataset in, a report out."""

from collections.abc import Sequence
from pathlib import Path

from lcbhd.data import Dataset, load
from lcbhd.evaluation import note_problems
from lcbhd.evaluation.scoring import detections_in, scored_set
from lcbhd.inference.detector import Detector
from lcbhd.models.weights import locate
from lcbhd.reports.findings import Findings
from lcbhd.reports.page import Report
from lcbhd.runs import Run
from lcbhd.runtime.errors import UserError


def report(
    weights: str | Path | Sequence[str | Path],
    data: str | Path | Dataset | None = None,
    split: str | None = None,
    device: str | None = None,
    format: str | None = None,
) -> Report:
    """On the images that `evaluate` would score. Several weights are shown side by side.

    The default `data` is the dataset that the first run was trained on.
    """
    several = [weights] if isinstance(weights, str | Path) else weights
    if not several:
        raise UserError("Name the weights to report on.")
    detectors = [Detector.load(each, device) for each in several]
    if data is None:
        data, format = _training_data(Run(locate(several[0]).parent))
    if (dataset := load(data, format)) is not data:
        note_problems(dataset)
    prepared = [scored_set(detector, dataset, split) for detector in detectors]
    if len({tuple(s.original or s for s in own.split(name)) for own, name, _ in prepared}) > 1:
        raise UserError(
            "These models were trained on different images of this dataset, so their test sets "
            "differ. Report on each alone, or on images that none of them has seen."
        )
    runs = []
    for each, detector, (own, name, facts) in zip(several, detectors, prepared, strict=True):
        run = Run((file := locate(each)).parent)
        history = (
            run.metrics["history"] if file == run.weights and run.metrics_file.exists() else ()
        )
        found = detections_in(detector, own, own.split(name))
        runs.append(Findings(str(each), own, name, found, history))
        runs[-1].scores |= facts
    return Report(runs)


def _training_data(run: Run) -> tuple[str, str | None]:
    plan = run.plan if run.plan_file.is_file() else {}
    if (data := plan.get("data")) is None:
        raise UserError(f"{run.folder} does not record where its dataset is. Add --data.")
    if data != "scenes" and not Path(data).exists():
        raise UserError(f"This run's dataset is no longer at {data}. Add --data.")
    return data, plan["format"]
