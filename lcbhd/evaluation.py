"""`lcbhd eval`: score a weights file, or a file of detections, on a dataset."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from lcbhd import progress
from lcbhd.data import Dataset, Sample, load
from lcbhd.data.dataset import image_ids
from lcbhd.detections import Detections
from lcbhd.errors import UserError, require_choice
from lcbhd.files import read_json
from lcbhd.metrics.coco import FIGURES, coco_scores


def evaluate(
    data: str | Path | Dataset,
    weights: str | Path | None = None,
    pred: str | Path | None = None,
    split: str | None = None,
    protocol: str = "coco",
    device: str | None = None,
) -> dict[str, Any]:
    """Figures in percent, with the protocol, cap, split and image count that they rest on.

    The default split is the reported one, but `all` for `pred` on a dataset with none of its own.
    """
    require_choice("protocol", protocol, ["coco"])
    if (weights is None) == (pred is None):
        raise UserError("Give either --weights or --pred.")
    dataset = load(data)
    note_problems(dataset)
    split = split or (dataset.reported if weights or dataset.own_splits else "all")
    samples = dataset.split(split)
    if pred is not None:
        results = _read_results(Path(pred).expanduser(), dataset, samples)
        found = [_detections(results[sample]) for sample in samples]
    elif weights is not None:
        found = _run(weights, dataset, samples, device)
    return {"dataset": dataset.name, "split": split} | coco_scores(samples, found, dataset.classes)


def describe(scores: dict[str, Any]) -> str:
    """Two lines for a person to read."""
    figures = (f"{k} {'-' if scores[k] is None else format(scores[k], '.1f')}" for k in FIGURES)
    return (
        f"{scores['dataset']}, split {scores['split']}, {scores['images']} images; protocol "
        f"{scores['protocol']}, at most {scores['cap']} detections an image and class\n"
        + "  ".join(figures)
    )


def note_problems(dataset: Dataset, shown: int = 10) -> None:
    for problem in dataset.problems[:shown]:
        progress.note(f"Left out {problem}.")
    if len(dataset.problems) > shown:
        progress.note(f"Left out {len(dataset.problems) - shown} more: see Dataset.problems.")


def _run(
    weights: str | Path, dataset: Dataset, samples: list[Sample], device: str | None
) -> list[Detections]:
    from lcbhd.detector import Detector  # scoring a file needs no detector framework

    detector = Detector.load(weights, device)
    if missing := [name for name in dataset.classes if name not in detector.card.classes]:
        raise UserError(
            f"{weights} was not trained on these classes of {dataset.name}: {', '.join(missing)}."
        )
    found = detector.on_samples(samples)
    if detector.card.classes == dataset.classes:
        return found
    index = {name: place for place, name in enumerate(dataset.classes)}
    by_name = np.array([index.get(name, -1) for name in detector.card.classes])
    kept = ((each, by_name[each.labels] >= 0) for each in found)
    return [Detections(d.boxes[k], d.scores[k], by_name[d.labels[k]]) for d, k in kept]


def _read_results(
    path: Path, dataset: Dataset, scored: list[Sample]
) -> dict[Sample, list[list[float]]]:
    """COCO results as rows of (left, top, width, height, score, class index) for each sample."""
    entries = read_json(path)
    if not isinstance(entries, list):
        raise UserError(f"{path} must hold a list of detections, as COCO results do.")
    pictures = _ways_to_name(dataset, scored)
    labels = {class_id: index for index, class_id in enumerate(dataset.class_ids)}
    rows = defaultdict(list)
    for number, entry in enumerate(entries, 1):
        try:
            row = [float(value) for value in (*entry["bbox"], entry["score"])]
            if len(row) != 5 or not all(map(math.isfinite, row)) or min(row[2:4]) < 0:
                raise ValueError
            image, label = entry.get("file_name") or entry["image_id"], entry["category_id"]
            matches, index = pictures.get(image, []), labels.get(label)
        except (KeyError, TypeError, ValueError):
            raise UserError(
                f"{path}, detection {number}: expected image_id or file_name, category_id, "
                "bbox [left, top, width, height] and score."
            ) from None
        if len(matches) != 1:
            found = "several images" if matches else "no image"
            raise UserError(f"{path}, detection {number}: {dataset.name} has {found} {image!r}.")
        if index is None:
            raise UserError(
                f"{path}, detection {number}: category_id {label!r} is not one of "
                f"{dataset.class_ids[0]} to {dataset.class_ids[-1]}."
            )
        rows[matches[0]].append([*row, index])
    return rows


def _ways_to_name(dataset: Dataset, scored: list[Sample]) -> dict[int | str, list[Sample]]:
    """Images by COCO id, and by each ending of their path, which is how `predict` names them.

    Where splits share a file name, it means the image in the split being scored.
    """
    ids = image_ids([sample.name for sample in dataset.samples])
    inside: dict[int | str, list[Sample]] = defaultdict(list)
    outside: dict[int | str, list[Sample]] = defaultdict(list)
    wanted = set(scored)
    for image_id, sample in zip(ids, dataset.samples, strict=True):
        source = sample.source if isinstance(sample.source, Path) else Path(sample.name)
        parts = source.absolute().parts
        index = inside if sample in wanted else outside
        index[image_id].append(sample)
        for start in range(len(parts)):
            index[Path(*parts[start:]).as_posix()].append(sample)
    return {key: samples[:1] for key, samples in outside.items()} | inside


def _detections(rows: list[list[float]]) -> Detections:
    table = np.array(sorted(rows, key=lambda row: -row[4])).reshape(-1, 6)
    table[:, 2:4] += table[:, :2]
    return Detections(table[:, :4], table[:, 4], table[:, 5].astype(np.int64))
