"""What the class numbers in a results file mean, where no names say so.

Tools number classes their own way, and a wrong reading scores about 0. The evidence is the ground
truth: most detections that lie on an object should have that object's class. In `found`, labels
are places in `numbers`, which lists the file's class numbers.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lcbhd.data import Dataset, Sample
from lcbhd.detections.boxes import nearby, overlap
from lcbhd.detections.detections import Detections
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError

AS_LABELS, FROM_ONE, AS_COCO = "as the labels do", "in order from 1", "as COCO does"
COCO_IDS = sorted({*range(1, 91)} - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})
MANY = 10  # objects of one class; a real model can give a few rare ones all the same wrong class


def infer(
    path: Path,
    dataset: Dataset,
    numbers: Sequence[Any],
    found: dict[Sample, Detections],
    by_ultralytics: bool,
) -> np.ndarray | None:
    """The class index of each number, or None if no numbering that covers them is credible."""
    counts, ways = _confusion(dataset, len(numbers), found), _numberings(dataset, numbers)
    right = {way: counts[range(len(numbers)), labels].sum() for way, labels in ways.items()}
    usual = [way for way in (AS_LABELS, *(FROM_ONE, AS_COCO) * by_ultralytics) if way in ways]
    credible = usual or [way for way in ways if 2 * right[way] > counts.sum()]
    if not credible:
        return None
    way = max(credible, key=right.__getitem__)
    _require_fit(path, dataset, numbers, counts, ways, way)
    if way != AS_LABELS:
        first = f"{min(numbers)} is {dataset.classes[ways[way].min()]!r}"
        progress.note(f"{path} numbers the classes {way}, unlike the labels: its class {first}.")
    return ways[way]


def require_fit(
    path: Path, dataset: Dataset, numbers: Sequence[Any], found: dict[Sample, Detections]
) -> None:
    """For numbers that must be the labels' own: stop if the ground truth shows that they aren't."""
    used = np.unique([label for each in found.values() for label in set(each.labels.tolist())])
    counts, numbers = _confusion(dataset, len(numbers), found), [numbers[i] for i in used]
    ways = _numberings(dataset, numbers)
    _require_fit(path, dataset, numbers, counts[used.astype(int)], ways, AS_LABELS)


def no_class(dataset: Dataset, number: object) -> str:
    ids = sorted(dataset.class_ids)
    gaps = " (there are gaps)" * (len(ids) <= ids[-1] - ids[0])
    return (
        f"category_id {number} is not one of {ids[0]} to {ids[-1]}{gaps}. "
        "Number the classes as the labels do."
    )


def _numberings(dataset: Dataset, numbers: Sequence[Any]) -> dict[str, np.ndarray]:
    """For each usual way to number the classes that covers these numbers, their class indices."""
    count = len(dataset.classes)
    ways: dict[str, Sequence[int]] = {
        AS_LABELS: dataset.class_ids,
        "in order from 0": range(count),
        FROM_ONE: range(1, count + 1),
        "one lower": [own - 1 for own in dataset.class_ids],  # Roboflow's class 0 is the project
        AS_COCO: COCO_IDS if count == len(COCO_IDS) else [],
    }
    return {
        way: np.array([ids.index(number) for number in numbers], int)
        for way, ids in ways.items()
        if all(number in ids for number in numbers)
    }


def _confusion(dataset: Dataset, numbers: int, found: dict[Sample, Detections]) -> np.ndarray:
    """(numbers, classes): objects by the number of the best detection on them, and by class."""
    counts = np.zeros((numbers, len(dataset.classes)), int)
    for sample, each in found.items():
        i, j = nearby(each.boxes, np.zeros(len(each)), sample.boxes, np.zeros(len(sample.boxes)))
        iou = overlap(each.boxes[i], sample.boxes[j])
        order = np.lexsort((-iou, -each.scores[i]))
        order = order[iou[order] >= 0.5]
        objects, best = np.unique(j[order], return_index=True)
        np.add.at(counts, (each.labels[i[order][best]], sample.labels[objects].astype(int)), 1)
    return counts


def _require_fit(
    path: Path,
    dataset: Dataset,
    numbers: Sequence[Any],
    counts: np.ndarray,
    ways: dict[str, np.ndarray],
    way: str,
) -> None:
    """Stop if another numbering fits far better, or if classes have changed places."""
    rows, wrong = range(len(numbers)), counts.copy()
    wrong[rows, ways[way]] = 0
    right = counts.sum() - wrong.sum()
    shifted = any(counts[rows, labels].sum() > 2 * right + 1 for labels in ways.values())
    # A number that mostly lies on another class, and is what that class mostly gets.
    moved = wrong[2 * wrong > np.maximum(counts.sum(0), counts.sum(1, keepdims=True))]
    if shifted or (moved >= MANY).sum() > 1 or (len(moved) > 1 and 2 * moved.sum() > counts.sum()):
        row, label = divmod(int(wrong.argmax()), wrong.shape[1])
        raise UserError(
            f"{path} does not number the classes as {dataset.name} does: its class {numbers[row]} "
            f"would be {dataset.classes[ways[way][row]]!r}, but those detections lie on objects of "
            f"class {dataset.classes[label]!r}. Number the classes as the labels do, or give COCO "
            'results with the name of each detection\'s class as "category".'
        )
