"""Detections in files: COCO results, or a folder of VisDrone's result files."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from lcbhd import progress
from lcbhd.data import Dataset, Sample
from lcbhd.data.dataset import image_ids
from lcbhd.data.images import find_files
from lcbhd.data.labels import number_table
from lcbhd.detections import Detections
from lcbhd.errors import UserError
from lcbhd.files import read_json, read_text

FILE_NAME = "detections.json"
_VISDRONE = "left,top,width,height,score,category,truncation,occlusion"
Pictures = dict[int | str, list[Sample]]


def write(path: Path, batches: Iterable[list[dict[str, Any]]]) -> None:
    """One JSON list, written as it comes, since a large picture's would not fit in memory."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("w", encoding="utf-8") as file:
        file.write("[")
        for index, rows in enumerate(filter(None, batches)):
            file.write(",\n" * bool(index) + json.dumps(rows, ensure_ascii=False)[1:-1])
        file.write("]\n")
    partial.replace(path)


def read(path: Path, dataset: Dataset, samples: list[Sample]) -> list[Detections]:
    """The detections of each of `samples`. Those of the dataset's other images are passed over."""
    if (path / FILE_NAME).is_file():
        path = path / FILE_NAME
    reader = _read_visdrone if path.is_dir() or path.suffix.lower() == ".txt" else _read_coco
    found = reader(path, dataset, _ways_to_name(dataset, samples))
    if missing := sum(sample not in found for sample in samples):
        progress.note(
            f"{path} has nothing for {missing} of the {len(samples)} images to score, "
            "so their objects count as missed."
        )
    nothing = _detections(np.zeros((0, 6)))
    return [found.get(sample, nothing) for sample in samples]


def _read_coco(path: Path, dataset: Dataset, pictures: Pictures) -> dict[Sample, Detections]:
    entries = read_json(path)
    if not isinstance(entries, list):
        raise UserError(f"{path} must hold a list of detections, as COCO results do.")
    labels = {class_id: index for index, class_id in enumerate(dataset.class_ids)}
    rows, by_sample = [], defaultdict(list)
    for number, entry in enumerate(entries):
        try:
            row = [*map(float, entry["bbox"]), float(entry["score"])]
            if len(row) != 5 or not math.isfinite(sum(row)) or min(row[2:4]) < 0:
                raise ValueError
            image, label = entry.get("file_name") or entry["image_id"], entry["category_id"]
            matches, index = pictures.get(image, []), labels.get(label)
        except (KeyError, TypeError, ValueError):
            raise UserError(
                f"{path}, detection {number + 1}: expected image_id or file_name, category_id, "
                "bbox [left, top, width, height] and score."
            ) from None
        if len(matches) != 1 or index is None:
            fault = (
                _no_class(dataset, repr(label))
                if index is None
                else _no_image(dataset, image, matches)
            )
            raise UserError(f"{path}, detection {number + 1}: {fault}")
        rows.append([*row, index])
        by_sample[matches[0]].append(number)
    found = _detections(np.array(rows).reshape(-1, 6))
    found.covariance = _optional(path, entries, "covariance", (4, 4))
    found.calibration = _optional(path, entries, "calibration", (2,))
    scores = found.scores.tolist()
    return {
        sample: found[np.array(sorted(numbers, key=scores.__getitem__, reverse=True))]
        for sample, numbers in by_sample.items()
    }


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


def _read_visdrone(path: Path, dataset: Dataset, pictures: Pictures) -> dict[Sample, Detections]:
    """Rows keep their order, since the toolkit's cap goes by it."""
    if not (files := find_files(path, (".txt",)) if path.is_dir() else [path]):
        raise UserError(f"{path} holds no {FILE_NAME}, and no VisDrone result files (NAME.txt).")
    ids, found = np.array(dataset.class_ids), {}
    for file in files:
        if len(matches := pictures.get(file.stem, [])) != 1:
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


def _ways_to_name(dataset: Dataset, scored: list[Sample]) -> Pictures:
    """Images by id, by stem, and by each ending of their path, which is how `predict` names them.

    Where splits share a name or an id, it means the image in the split being scored.
    """
    ids = image_ids([sample.name for sample in dataset.samples])
    inside: Pictures = defaultdict(list)
    outside: Pictures = defaultdict(list)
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
