"""`lcbhd eval`: score a weights file, or a file of detections, on a dataset."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lcbhd.data import Dataset, load
from lcbhd.data.training_record import trained_on
from lcbhd.detections import CONFIDENT, Detections, results
from lcbhd.detections.classes import by_name
from lcbhd.evaluation.held_out import held_out, training_history, unseen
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
    format: str | None = None,
    views: int | None = None,
) -> dict[str, Any]:
    """Figures in percent, with the protocol, cap, split and image count that they rest on.

    The default split is the reported one, but `all` for `pred` on a dataset with none of its own.
    With `weights`, a validation or test score leaves out the images that they were trained on.
    The default protocol is the dataset's. Detections with covariances also get their `coverage`.
    """
    if protocol is not None:
        require_choice("protocol", protocol, PROTOCOLS)
    if (weights is None) == (pred is None):
        raise UserError("Give either --weights or --pred.")
    if views is not None and weights is None:
        raise UserError("--views needs --weights: a file of detections is scored as it is.")
    if (dataset := load(data, format)) is not data:
        note_problems(dataset)
    if weights is not None:
        dataset, split, detected, facts = detections_of(weights, dataset, split, device, views)
        return report(dataset, split, detected, protocol) | facts
    root = None if dataset is data else Path(str(data)).expanduser()
    dataset = dataset.with_splits("own")
    split = split or (dataset.reported if dataset.own_splits else "all")
    found = results.read(Path(str(pred)).expanduser(), dataset, dataset.split(split), root)
    return report(dataset, split, found, protocol)


def report(
    dataset: Dataset,
    split: str,
    found: Iterable[Detections],
    protocol: str | None = None,
    others: Iterable[str] = (),
) -> dict[str, Any]:
    """As `evaluate`, from the detections for each image of the split.

    The scores under `others` go in `protocols`. Covariances are most of a detection's bytes, so
    only those that coverage reads are held.
    """
    samples, boxes, confident, uncertain = dataset.split(split), [], [], False
    for each in found:
        boxes.append(Detections(each.boxes, each.scores, each.labels))
        confident.append(each.above(CONFIDENT))
        uncertain |= len(each) > 0 and each.raw_covariance is not None
    scores = score(samples, boxes, dataset.classes, protocol, default=dataset.protocol)
    if uncertain:
        scores["coverage"] = coverage(samples, confident)
    if others:
        scores["protocols"] = {
            name: score(samples, boxes, dataset.classes, name) for name in others
        }
    return {"dataset": dataset.name, "split": split} | scores


def note_problems(dataset: Dataset, shown: int = 10) -> None:
    for problem in dataset.problems[:shown]:
        progress.note(f"Left out {problem}.")
    if len(dataset.problems) > shown:
        progress.note(f"Left out {len(dataset.problems) - shown} more: see `lcbhd data show`.")
    if dataset.suspects:
        progress.note(f"Kept {len(dataset.suspects)} suspect labels: see `lcbhd data show`.")


def detections_of(
    weights: str | Path,
    dataset: Dataset,
    split: str | None,
    device: str | None,
    views: int | None = None,
) -> tuple[Dataset, str, Iterator[Detections], dict[str, int]]:
    """The dataset and split to score, their detections, and what the scores should say of them."""
    from lcbhd.inference.detector import Detector  # scoring a file needs no detector framework

    detector = Detector.load(weights, device, views)
    labelled = np.unique(np.concatenate([sample.labels for sample in dataset.samples]))
    labels = by_name(detector.card.classes, dataset.classes)
    if missing := sorted(dataset.classes[i] for i in np.setdiff1d(labelled, labels)):
        raise UserError(
            f"{weights} was not trained on these classes of {dataset.name}: {', '.join(missing)}."
        )
    dataset, trained = training_history(dataset, weights, detector.card)
    dataset = dataset.with_splits("own")
    if split is None:  # after splits=trainval, `val` is spent and `test` remains
        split = dataset.reported
        split = (
            "test"
            if "test" in dataset.splits and not unseen(dataset.split(split), trained)
            else split
        )
    if split in ("train", "all"):
        seen = sum(trained_on(dataset.split(split), trained))
        facts = {"trained_on": seen} if seen else {}
    else:
        dataset, facts = held_out(dataset, split, trained)
    found = (each.relabelled(labels) for each in detector.stream_samples(dataset.split(split)))
    return dataset, split, found, facts
