"""Detections in files: COCO results, or a folder of VisDrone's result files."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from lcbhd.data import Dataset, Sample
from lcbhd.data.dataset import image_ids
from lcbhd.data.images import find_files
from lcbhd.data.readers.labels import number_table
from lcbhd.detections.detections import Detections
from lcbhd.files import read_json, read_text, write_atomically
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError

FILE_NAME = "detections.json"
_VISDRONE = "left,top,width,height,score,category,truncation,occlusion"
ImageIndex = dict[int | str, list[Sample]]


def write(path: Path, batches: Iterable[list[dict[str, Any]]]) -> None:
    """One JSON list, written as it comes, since a large image's would not fit in memory."""
    parts = (
        ",\n" * bool(index) + json.dumps(rows, ensure_ascii=False)[1:-1]
        for index, rows in enumerate(filter(None, batches))
    )
    write_atomically(path, map(str.encode, chain(["["], parts, ["]\n"])))


def read(
    path: Path, dataset: Dataset, samples: list[Sample], root: Path | None = None
) -> list[Detections]:
    """The detections of each of `samples`.

    Those of the dataset's other images are passed over, as are those of other images in `root`.
    """
    if (path / FILE_NAME).is_file():
        path = path / FILE_NAME
    lookup = _ways_to_name(dataset, samples)
    if path.is_dir() or path.suffix.lower() == ".txt":
        found = _read_visdrone(path, dataset, lookup)
    else:
        found = _read_coco(path, dataset, lookup, root)
    if found and found.keys().isdisjoint(samples):
        homes = (name for name, part in dataset.splits.items() if not found.keys().isdisjoint(part))
        raise UserError(f"{path} is for other images. Add --split {next(homes, 'all')}.")
    if missing := sum(sample not in found for sample in samples):
        progress.note(
            f"{path} has nothing for {missing} of the {len(samples)} images to score, "
            "so their objects count as missed."
        )
    return [found.get(sample, Detections.none()) for sample in samples]


def _read_coco(
    path: Path, dataset: Dataset, lookup: ImageIndex, root: Path | None
) -> dict[Sample, Detections]:
    entries = read_json(path)
    if not isinstance(entries, list):
        raise UserError(f"{path} must hold a list of detections, as COCO results do.")
    rows, by_image, by_class = [], defaultdict(list), defaultdict(list)
    for number, entry in enumerate(entries):
        try:
            row = [*map(float, entry["bbox"]), float(entry["score"])]
            if len(row) != 5 or not math.isfinite(sum(row)) or min(row[2:4]) < 0:
                raise ValueError
            by_image[entry.get("file_name") or entry["image_id"], entry.get("folder")].append(
                number
            )
            by_class[entry["category_id"], entry.get("category")].append(number)
        except (KeyError, TypeError, ValueError):
            raise UserError(
                f"{path}, detection {number + 1}: expected image_id or file_name, category_id, "
                "bbox [left, top, width, height] and score."
            ) from None
        rows.append(row)
    labels = _labels(path, dataset, by_class, len(rows))
    by_sample: dict[Sample, list[int]] = defaultdict(list)
    for (image, folder), numbers in by_image.items():
        matches = lookup.get(f"{folder}/{image}") or lookup.get(image, [])
        if len(matches) == 1:
            by_sample[matches[0]] += [number for number in numbers if labels[number] >= 0]
        elif matches or not (root and (root / str(image)).is_file()):
            fault = _no_image(dataset, image, matches)
            raise UserError(f"{path}, detection {numbers[0] + 1}: {fault}")
    _require_known_order(path, dataset, [image for image, _ in by_image])
    found = _detections(np.c_[np.array(rows).reshape(-1, 5), labels])
    found.raw_covariance = _optional(path, entries, "covariance", (4, 4))
    found.calibration = _optional(path, entries, "calibration", (2,))
    if found.raw_covariance is not None and found.calibration is not None:
        found.raw_covariance /= found.calibration[:, 1, None, None]  # files include this factor
    scores = found.scores.tolist()
    return {
        sample: found[np.array(sorted(numbers, key=scores.__getitem__, reverse=True), int)]
        for sample, numbers in by_sample.items()
    }


def _labels(path: Path, dataset: Dataset, by_class: dict[Any, list[int]], count: int) -> np.ndarray:
    """Class indices, or -1. Names come first: two datasets seldom number their classes alike."""
    labels, strangers = np.full(count, -1), []
    named = any(name in dataset.classes for _, name in by_class)
    for (class_id, name), numbers in by_class.items():
        if name in dataset.classes:
            labels[numbers] = dataset.classes.index(name)
        elif named and name is not None:
            strangers.append(repr(name))
        elif class_id in dataset.class_ids:
            labels[numbers] = dataset.class_ids.index(class_id)
        else:
            fault = _no_class(dataset, repr(class_id))
            raise UserError(f"{path}, detection {numbers[0] + 1}: {fault}")
    if strangers:
        progress.note(f"Left out classes that {dataset.name} lacks: {', '.join(strangers)}.")
    elif not named and any(name is not None for _, name in by_class):
        progress.note(f"{path} and {dataset.name} share no class name, so numbers are matched.")
    return labels


def _require_known_order(path: Path, dataset: Dataset, images: list[Any]) -> None:
    """Where ids can only be places in the folder, those of a much shorter list are another's."""
    samples, ids = dataset.samples, [image for image in images if isinstance(image, int)]
    by_place = samples[0].id is None and not all(Path(s.name).stem.isdecimal() for s in samples)
    if by_place and ids and max(ids) < 0.75 * len(samples):
        raise UserError(
            f"{path} numbers its images up to {max(ids)}, but {dataset.name} has {len(samples)} "
            "and gives them no ids. Add a file_name to each detection, or give as --data the "
            "COCO file that the ids come from."
        )


def _optional(path: Path, entries: list[Any], key: str, shape: tuple[int, ...]) -> Any:
    """A key that `predict` adds. AP needs none of them, so a bad one is no reason to stop."""
    if not any(key in entry for entry in entries):
        return None
    with suppress(KeyError, TypeError, ValueError):
        column = np.array([entry[key] for entry in entries], float)
        if column.shape[1:] == shape and np.isfinite(column).all():  # noqa: SIM102
            if (np.linalg.eigvalsh(column) if key == "covariance" else column).min() > 0:
                return column
    progress.note(f"Left out every {key} in {path}: some are missing, misshapen or not positive.")
    return None


def _read_visdrone(path: Path, dataset: Dataset, lookup: ImageIndex) -> dict[Sample, Detections]:
    """Rows keep their order, since the toolkit's cap goes by it."""
    if not (files := find_files(path, (".txt",)) if path.is_dir() else [path]):
        raise UserError(f"{path} holds no {FILE_NAME}, and no VisDrone result files (NAME.txt).")
    ids, found = np.array(dataset.class_ids), {}
    for file in files:
        if len(matches := lookup.get(file.stem, [])) != 1:
            raise UserError(f"{file}: {_no_image(dataset, file.stem, matches)}")
        if matches[0] in found:
            raise UserError(f"{file} is a second result file for its image. Give one folder.")
        table, where = number_table(file, read_text(file), _VISDRONE, 8)
        known = table[:, [5]] == ids
        # A label file's ignored regions and "others", so that truth can be given as results.
        unscored = (table[:, 4] == 0) & np.isin(table[:, 5], (0, 11)) & ~known.any(1)
        for row in np.flatnonzero(~known.any(1) & ~unscored).tolist():
            raise UserError(f"{where(row)}: {_no_class(dataset, f'{table[row, 5]:g}')}")
        for row in np.flatnonzero((table[:, 2:4] < 0).any(1)).tolist():
            raise UserError(f"{where(row)}: a negative width or height. Expected {_VISDRONE}.")
        found[matches[0]] = _detections(np.c_[table[:, :5], known.argmax(1)][~unscored])
    if unsorted := sum((np.diff(each.scores) > 0).any() for each in found.values()):
        progress.note(
            f"{unsorted} of the files in {path} are not in order of score. "
            "The visdrone protocol's caps keep the first rows, not the best."
        )
    return found


def _no_image(dataset: Dataset, image: object, matches: list[Sample]) -> str:
    return f"{dataset.name} has {'several images' if matches else 'no image'} {image!r}."


def _no_class(dataset: Dataset, label: object) -> str:
    ids = sorted(dataset.class_ids)
    gaps = " (there are gaps)" * (len(ids) <= ids[-1] - ids[0])
    return (
        f"category_id {label} is not one of {ids[0]} to {ids[-1]}{gaps}. "
        "Number the classes as the labels do."
    )


def _ways_to_name(dataset: Dataset, scored: list[Sample]) -> ImageIndex:
    """Images by id, by stem, and by each ending of their path, which is how `predict` names them.

    Where splits share a name or an id, it means the image in the split being scored.
    """
    ids = image_ids([sample.name for sample in dataset.samples])
    inside: ImageIndex = defaultdict(list)
    outside: ImageIndex = defaultdict(list)
    wanted = set(scored)
    for image_id, sample in zip(ids, dataset.samples, strict=True):
        source = sample.source if isinstance(sample.source, Path) else Path(sample.name)
        parts = source.absolute().parts
        names = {"/".join(parts[start:]) for start in range(len(parts))}
        for key in {image_id if sample.id is None else sample.id, source.stem, *names}:
            (inside if sample in wanted else outside)[key].append(sample)
    return {key: samples[:1] for key, samples in outside.items()} | inside


def _detections(table: np.ndarray) -> Detections:
    """From rows of (left, top, width, height, score, class index)."""
    corners = np.c_[table[:, :2], table[:, :2] + table[:, 2:4]]
    return Detections(corners, table[:, 4], table[:, 5].astype(np.int64))
