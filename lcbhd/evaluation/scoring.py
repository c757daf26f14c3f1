"""`lcbhd eval`: score a weights file, or a file of detections, on a dataset."""

from pathlib import Path
from typing import Any

import numpy as np

from lcbhd.data import Dataset, Sample, load
from lcbhd.detections import Detections, results
from lcbhd.detections.classes import by_name
from lcbhd.metrics import PROTOCOLS, coverage, score
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError, require_choice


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
    scores = score(samples, found, dataset.classes, protocol, default=dataset.protocol)
    if any(len(each) and each.covariance is not None for each in found):
        scores["coverage"] = coverage(samples, found)
    return {"dataset": dataset.name, "split": split} | scores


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
    labels = by_name(detector.card.classes, dataset.classes)
    if missing := sorted(dataset.classes[i] for i in np.setdiff1d(labelled, labels)):
        raise UserError(
            f"{weights} was not trained on these classes of {dataset.name}: {', '.join(missing)}."
        )
    return [each.relabelled(labels) for each in detector.on_samples(samples)]
