"""COCO's JSON, which AI-TOD uses too: one file, or one for each split, with or without images."""

import os
import re
from collections import defaultdict
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from lcbhd.data.checks import LARGEST, Labels
from lcbhd.data.dataset import Dataset, DatasetBuilder
from lcbhd.data.problems import Place
from lcbhd.data.readers.folders import (
    IMAGE_FOLDERS,
    child,
    files_in,
    split_folders,
    split_of,
    subfolders,
)
from lcbhd.data.sample import Sample
from lcbhd.files import read_json
from lcbhd.runtime.errors import UserError

LAYOUT = "COCO or AI-TOD (a JSON file, or such files in 'annotations' or in split folders)"
AI_TOD = {"airplane", "bridge", "storage-tank", "ship", "swimming-pool", "vehicle", "person"}
AI_TOD |= {"wind-mill"}
_OPENING = re.compile(rb'"(info|licenses|images|annotations|categories)"\s*:\s*[\[{]')
_OTHER_TASKS = ("captions_", "image_info_", "panoptic_", "person_keypoints_", "stuff_")
_FAULTS = (ArithmeticError, AttributeError, KeyError, TypeError, ValueError)
_FORM = '"images" (id, file_name), "categories" (id, name) and "annotations"'


def recognises(path: Path) -> bool:
    return path.suffix.lower() == ".json" if path.is_file() else bool(_candidates(path))


def read(path: Path) -> Dataset:
    builder = DatasetBuilder()
    files = {"train": path} if path.is_file() else _choose(_candidates(path), builder)
    root = Path(os.path.normpath((path.parent if path.is_file() else path).absolute()))
    root = root.parent if root.name.lower() == "annotations" else root
    classes: dict[int, str] = {}
    parts: list[tuple[str, Sample]] = []
    for split, file in files.items():
        content = read_json(file)
        try:
            if split == "test" and len(files) > 1 and not content.get("annotations"):
                builder.report("unlabelled-test-set", file, len(content["images"]))
                continue
            own = dict(
                sorted((int(c["id"]), str(c["name"]).strip()) for c in content["categories"])
            )
            if own != (classes := classes or own):
                first = next(iter(files.values()))
                raise UserError(f"{file} and {first} differ in their categories. Make them agree.")
            samples = _samples(file, content, list(classes), _image_folders(file, root), builder)
        except UserError:
            raise
        except _FAULTS:
            raise UserError(f"{file} is not a COCO label file: it needs {_FORM}.") from None
        if split == "trainval":  # it repeats train and val, often from a folder of copies
            seen = {sample.name for other, sample in parts if other != "test"}
            samples = [sample for sample in samples if sample.name not in seen]
        parts += [(split, sample) for sample in samples]
    if len(files) > 1:  # an image that two of them list is one sample, with the scored labels
        same = {str(s.source): s for _, s in parts if Path(str(s.source)).is_file()}
        parts = [(split, same.get(str(sample.source), sample)) for split, sample in parts]
    if list(classes.values()).count(classes.get(0, "")) > 1:  # Roboflow's 0 is the project's name
        first_used = any(0 in s.labels or 0 in s.crowd_labels for _, s in parts)
        classes[0] += "" if first_used else " (0)"
    names = re.sub("[-_]", "", " ".join(file.name.lower() for file in files.values()))
    if "aitod" in names or set(classes.values()) == AI_TOD:
        name = "AI-TOD-v2" if "aitodv2" in names else "AI-TOD"
        return builder.dataset(path, "aitod", classes, parts, name, overhead=True, protocol="aitod")
    return builder.dataset(path, "coco", classes, parts)


def _candidates(root: Path) -> list[tuple[str | None, Path]]:
    """The JSON files that open as COCO's do, each with the split that its name or folder gives."""
    found = []
    for split, folder in [(None, root), *split_folders(root)]:
        for file in [*files_in(folder, ".json"), *files_in(child(folder, "annotations"), ".json")]:
            with file.open("rb") as stream:
                if _OPENING.search(stream.read(4096).replace(b"\0", b"")):
                    found.append((split or split_of(file.stem), file))
    return sorted(found, key=lambda pair: pair[1])


def _choose(found: list[tuple[str | None, Path]], builder: DatasetBuilder) -> dict[str, Path]:
    """One file a split. COCO ships captions beside its boxes, and AI-TOD has two editions."""
    chosen = [pair for pair in found if not pair[1].name.lower().startswith(_OTHER_TASKS)] or found
    chosen = [pair for pair in chosen if "aitodv2" in pair[1].name.lower()] or chosen
    chosen = [pair for pair in chosen if pair[0]] or chosen
    files: dict[str, Path] = {}
    for split in ("train", "val", "test", "trainval"):
        rivals = [file for own, file in chosen if (own or "train") == split]
        if len(rivals) > 1:
            listing = ", ".join(map(str, rivals))
            raise UserError(
                f"Several files label the same split. Name one, or keep one: {listing}."
            )
        if rivals and not (split == "trainval" and {"train", "val"} <= set(files)):
            files[split] = rivals[0]
    for own, file in found:
        if (own, file) not in chosen:
            builder.report("superseded", file)
    return files


def _image_folders(file: Path, root: Path) -> list[Path]:
    """Where a file's images may be. Never in another split's folder: names can repeat there."""
    own = split_of(file.stem, *Path(os.path.relpath(file.parent, root)).parts[::-1])
    shared = {"train", "val", "trainval"} if own == "trainval" else {own, "trainval"}

    def inside(folder: Path) -> list[Path]:
        named = ((split_of(each.name), each) for each in subfolders(folder))
        return [
            each
            for split, each in named
            if each.name.lower() in (*IMAGE_FOLDERS, "data", "default")
            or (split and (not own or split in shared))
        ]

    folders = [*(f for top in inside(root) for f in (*inside(top), top)), root]
    return sorted(folders, key=lambda f: split_of(*f.relative_to(root).parts[::-1]) != own)


def _samples(
    file: Path, content: Any, ids: list[int], folders: list[Path], builder: DatasetBuilder
) -> list[Sample]:
    index, rows = {key: place for place, key in enumerate(ids)}, defaultdict(list)
    for number, entry in enumerate(content["annotations"], 1):
        try:
            x, y, w, h = map(float, entry["bbox"])
            area, label = entry.get("area") or w * h, index.get(int(entry["category_id"]), -1)
            row = (x, y, x + w, y + h, label, int(entry.get("iscrowd") or 0), float(area), number)
            rows[entry["image_id"]].append(row)
        except _FAULTS:
            raise UserError(
                f"{file}, annotation {number}: expected image_id, category_id and "
                "bbox [left, top, width, height]."
            ) from None
        if label < 0:
            raise UserError(
                f"{file}, annotation {number}: category_id {entry['category_id']!r} is not in "
                f"its categories, which run from {min(ids)} to {max(ids)}."
            )
    images = sorted(content["images"], key=lambda image: image["id"])
    if len({image["id"] for image in images}) < len(images):
        raise UserError(f"{file}: two images have the same id. Give each its own.")
    samples, missing = [], []
    for image in images:
        name = str(image.get("file_name") or image["id"]).replace("\\", "/")
        places = (f / n for n in dict.fromkeys((name, name.rpartition("/")[2])) for f in folders)
        if (path := next(filter(Path.is_file, places), None)) is None:
            missing.append(path := folders[0] / name)
        size = (round(float(image.get("width") or 0)), round(float(image.get("height") or 0)))
        samples.append(builder.measured(path, _labels(file, rows.pop(image["id"], []), size)))
        samples[-1].id = image["id"]
    for path in missing if len(missing) < len(images) else []:
        builder.report("missing-image", path)
    for number in sorted(row[-1] for part in rows.values() for row in part):
        builder.report("unknown-image-id", Place(file, annotation=number))
    return samples


def _labels(file: Path, rows: list[Any], size: tuple[int, int]) -> Labels:
    table = np.fromiter(chain.from_iterable(rows), np.float64).reshape(-1, 8)

    def where(row: int) -> Place:
        return Place(file, annotation=int(table[row, 7]))

    if not (finite := abs(table[:, :4]) < LARGEST).all():
        raise UserError(f"{where(int(finite.all(1).argmin()))}: its bbox is not finite.")
    return Labels(
        table[:, :4], table[:, 4].astype(np.int64), where, table[:, 5] != 0, table[:, 6], size
    )
