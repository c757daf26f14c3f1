"""`lcbhd eval`: score a weights file, or a file of detections, on a dataset."""

from pathlib import Path
from typing import Any

import numpy as np

from lcbhd.data import Dataset, Sample, load
from lcbhd.detections import Detections, results
from lcbhd.metrics import PROTOCOLS, coverage, score
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError, require_choice

FIGURES = ["AP", "AP50", "AP75", "APvt", "APt", "APs", "APm", "APl"]
FIGURES += ["AR1", "AR10", "AR100", "AR500", "AR1500"]


def evaluate(
    data: str | Path | Dataset,
    weights: str | Path | None = None,
    pred: str | Path | None = None,
    split: str | None = None,
    protocol: str | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Figures in percent, with the protocol, cap, split and image count that they rest on.

    The default split is the reported one, but `all` for `pred` on a dataset with none of its own.
    The default protocol is the dataset's. Detections with covariances also get their `coverage`.
    """
    if protocol is not None:
        require_choice("protocol", protocol, PROTOCOLS)
    if (weights is None) == (pred is None):
        raise UserError("Give either --weights or --pred.")
    if (dataset := load(data)) is not data:
        note_problems(dataset)
    split = split or (dataset.reported if weights or dataset.own_splits else "all")
    samples = dataset.split(split)
    if pred is not None:
        root = None if dataset is data else Path(str(data)).expanduser()
        found = results.read(Path(pred).expanduser(), dataset, samples, root)
    elif weights is not None:
        found = _run(weights, dataset, samples, device)
    return report(dataset, split, found, protocol)


def report(
    dataset: Dataset, split: str, found: list[Detections], protocol: str | None = None
) -> dict[str, Any]:
    """As `evaluate`, from the detections for each image of the split."""
    samples = dataset.split(split)
    scores = score(samples, found, dataset.classes, protocol or dataset.protocol)
    if any(len(each) and each.covariance is not None for each in found):
        scores["coverage"] = coverage(samples, found)
    return {"dataset": dataset.name, "split": split} | scores


def describe(scores: dict[str, Any]) -> str:
    """A few lines for a person to read. The scores of version 0.1 have only the first two."""
    shown = {key: scores[key] for key in FIGURES if key in scores}
    lines = [
        f"{scores['dataset']}, split {scores['split']}, {scores['images']} images; protocol "
        f"{scores['protocol']}, at most {scores['cap']} detections an "
        f"{scores.get('cap_per', 'image and class')}",
        "  ".join(f"{key} {'-' if v is None else format(v, '.1f')}" for key, v in shown.items()),
    ]
    if "P" in scores:
        text = "P {P:.1f}  R {R:.1f}, at IoU 0.5 and score {score_threshold:.3f}, where F1 is best"
        lines.append(text.format(**scores))
    if scores.get("over_cap"):
        lines.append(f"Left out past the cap: {scores['over_cap']} of the lowest-ranked detections")
    ignored = scores.get("ignored", {})
    if ignored.get("regions"):
        text = "Left out in {regions} ignored regions: {detections} detections, {objects} objects"
        lines.append(text.format(**ignored))
    if ignored.get("crowds"):
        lines.append(f"In {ignored['crowds']} crowds, detections are neither right nor wrong")
    if (regions := scores.get("coverage")) and regions["matched"]:
        lines.append(
            f"Of {regions['matched']} matched ground-truth boxes (95% intervals over images):"
        )
        for kind in filter(regions.get, ("raw", "calibrated")):
            parts = (
                f"the {level}% region holds {held['percent']:.1f}%"
                + (" ({:.1f}-{:.1f})".format(*held["interval"]) if held["interval"] else "")
                for level, held in regions[kind].items()
            )
            lines.append(f"  {kind + ':':11} {'; '.join(parts)}")
    return "\n".join(lines)


def note_problems(dataset: Dataset, shown: int = 10) -> None:
    for problem in dataset.problems[:shown]:
        progress.note(f"Left out {problem}.")
    if len(dataset.problems) > shown:
        progress.note(f"Left out {len(dataset.problems) - shown} more: see `lcbhd data show`.")
    if dataset.suspects:
        progress.note(f"Kept {len(dataset.suspects)} suspect labels: see `lcbhd data show`.")


def _run(
    weights: str | Path, dataset: Dataset, samples: list[Sample], device: str | None
) -> list[Detections]:
    from lcbhd.inference.detector import Detector  # scoring a file needs no detector framework

    detector = Detector.load(weights, device)
    labelled = np.unique(np.concatenate([sample.labels for sample in dataset.samples]))
    if missing := sorted({dataset.classes[i] for i in labelled} - {*detector.card.classes}):
        raise UserError(
            f"{weights} was not trained on these classes of {dataset.name}: {', '.join(missing)}."
        )
    found = detector.on_samples(samples)
    if detector.card.classes == dataset.classes:
        return found
    index = {name: place for place, name in enumerate(dataset.classes)}
    by_name = np.array([index.get(name, -1) for name in detector.card.classes])
    for each in found:
        each.labels = by_name[each.labels]
    return [each[each.labels >= 0] for each in found]
