"""COCO results: a JSON list of detections, as `predict`, SAHI, Ultralytics and mmdet write it."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from lcbhd.data import Dataset, Sample
from lcbhd.data.checks import LARGEST
from lcbhd.data.classes import by_name
from lcbhd.detections import numbering
from lcbhd.detections.detections import Detections
from lcbhd.detections.image_index import ImageIndex, no_image
from lcbhd.files import read_json
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError

Found = dict[Sample, Detections]


def read(path: Path, dataset: Dataset, index: ImageIndex, root: Path | None) -> Found:
    entries = read_json(path)
    if not isinstance(entries, list):
        raise UserError(f"{path} must hold a list of detections, as COCO results do.")
    rows, by_image, kinds = [], defaultdict(list), dict[tuple[Any, Any], int]()
    for place, entry in enumerate(entries):
        try:
            x, y, width, height = map(float, entry["bbox"] + [])  # a list, not text
            score, image = float(entry["score"]), entry.get("file_name") or entry["image_id"]
            size = abs(x) + abs(y) + width + height + abs(score)
            if width < 0 or height < 0 or not size < LARGEST:
                raise ValueError
            by_image[image, entry.get("folder")].append(place)
            kind = entry["category_id"], entry.get("category", entry.get("category_name"))
            rows.append((x, y, width, height, score, kinds.setdefault(kind, len(kinds))))
        except (KeyError, TypeError, ValueError, OverflowError):
            raise UserError(
                f"{path}, detection {place + 1}: expected image_id or file_name, category_id, "
                "bbox [left, top, width, height] and score."
            ) from None
    every = Detections.from_table(np.array(rows).reshape(-1, 6))
    every.raw_covariance = _optional(path, entries, "covariance", (4, 4))
    every.calibration = _optional(path, entries, "calibration", (2,))
    if every.raw_covariance is not None and every.calibration is not None:
        every.raw_covariance /= every.calibration[:, 1, None, None]  # files include this factor
    found = {
        sample: every[np.array(places)[np.argsort(-every.scores[places], kind="stable")]]
        for sample, places in _by_sample(path, dataset, index, root, by_image).items()
    }
    labels = _labels(path, dataset, entries, [*kinds], found)
    return {sample: each.relabelled(labels) for sample, each in found.items()}


def _by_sample(
    path: Path, dataset: Dataset, index: ImageIndex, root: Path | None, by_image: dict[Any, Any]
) -> dict[Sample, list[int]]:
    by_sample: dict[Sample, list[int]] = defaultdict(list)
    for (image, folder), places in by_image.items():
        matches = index.get(f"{folder}/{image}") or index.get(image, [])
        if len(matches) == 1:
            by_sample[matches[0]] += places
        elif matches or not (root and os.path.isfile(root / str(image))):  # noqa: PTH113 (any name)
            fault = no_image(dataset, image, matches)
            raise UserError(f"{path}, detection {places[0] + 1}: {fault}")
    # Where ids can only be places in the folder, those of a much shorter list mean other images.
    samples, ids = dataset.samples, [image for image, _ in by_image if isinstance(image, int)]
    by_place = samples[0].id is None and not all(Path(s.name).stem.isdecimal() for s in samples)
    if by_place and ids and max(ids) < 0.75 * len(samples):
        raise UserError(
            f"{path} numbers its images up to {max(ids)}, but {dataset.name} has {len(samples)} "
            "images and gives them no ids, so the numbers probably belong to a different list of "
            "images. Add a file_name to each detection, or give as --data the COCO file that the "
            "ids come from."
        )
    return by_sample


def _labels(
    path: Path, dataset: Dataset, entries: list[Any], kinds: list[tuple[Any, Any]], found: Found
) -> np.ndarray:
    """The class index of each (number, name), or -1. Names come first: numbers vary by tool."""
    numbers, names = [number for number, _ in kinds], [name for _, name in kinds]
    has_name = np.array([name is not None for name in names], bool)
    named = np.where(has_name, by_name(names, dataset.classes), -1)
    own = np.array([dataset.class_ids.index(n) if n in dataset.class_ids else -1 for n in numbers])
    strangers = ", ".join(repr(names[i]) for i in np.flatnonzero(has_name & (named < 0)))
    # SAHI's names are the model's. If its numbers are the labels', other names are only synonyms.
    synonyms = ((own >= 0) & ((named == own) | (named < 0))).all()
    synonyms = synonyms and not any("category" in entry for entry in entries)
    labels: np.ndarray | None
    if (named >= 0).any() and not (strangers and synonyms):
        labels, unknown = np.where(has_name, named, own), ~has_name & (own < 0)
        note = f"Left out classes that {dataset.name} lacks: {strangers}."
    else:
        labels = numbering.infer(path, dataset, numbers, found, _by_ultralytics(entries))
        unknown = (own < 0) & (labels is None)
        note = f"{dataset.name} has no class named {strangers}, so class numbers are matched."
    for number in (numbers[i] for i in np.flatnonzero(unknown)):
        place = next(i for i, entry in enumerate(entries, 1) if entry["category_id"] == number)
        fault = numbering.no_class(dataset, repr(number))
        raise UserError(f'{path}, detection {place}: {fault} A name as "category" also serves.')
    if strangers:
        progress.note(note)
    return np.asarray(labels)


def _by_ultralytics(entries: list[Any]) -> bool:
    """Its predictions.json names no class, but has a file's stem as its id, and rounded scores."""
    return all(
        Path(str(entry.get("file_name"))).stem.lstrip("0") == str(entry.get("image_id")).lstrip("0")
        and "file_name" in entry
        and round(float(entry["score"]), 5) == entry["score"]
        for entry in entries[:100]
    )


def _optional(path: Path, entries: list[Any], key: str, shape: tuple[int, ...]) -> Any:
    """A key that `predict` adds. AP needs none of them, so a bad one is no reason to stop."""
    if not any(key in entry for entry in entries):
        return None
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        column = np.array([entry[key] for entry in entries], float)
        if column.shape[1:] == shape and abs(column).max() < 1e100:
            if key == "calibration" and column.min() > 1e-100:
                return column
            symmetric = key == "covariance" and np.allclose(column, column.swapaxes(1, 2), 1e-3)
            if symmetric and np.linalg.eigvalsh(column).min() > 0:
                return column
    progress.note(f"Left out every {key} in {path}: some are missing, misshapen or not positive.")
    return None
