"""COCO's JSON, which AI-TOD and HIT-UAV use too: one file, or one for each split."""

import re
from collections import defaultdict
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from lcbhd.data.checks import IGNORED, LARGEST, Labels
from lcbhd.data.dataset import Dataset, DatasetBuilder
from lcbhd.data.problems import Place
from lcbhd.data.readers import label_studio, labelme
from lcbhd.data.readers.folders import label_files, opening
from lcbhd.data.readers.locating import Locator
from lcbhd.data.readers.shapes import FAULTS, is_ignored, recorded_size, rectangle
from lcbhd.data.sample import Sample
from lcbhd.files import read_json
from lcbhd.runtime.errors import UserError

AI_TOD = {"airplane", "bridge", "storage-tank", "ship", "swimming-pool", "vehicle", "person"}
AI_TOD |= {"wind-mill"}
_OPENING = re.compile(r'"(info|licenses|images|annotations?|categories)"\s*:\s*[\[{]')
_OTHER_TASKS = ("captions_", "image_info_", "panoptic_", "person_keypoints_", "stuff_")
_FORM = '"images" (id, file_name), "categories" (id, name) and "annotations"'


def recognises(path: Path) -> bool:
    if path.is_file():  # any JSON file that no other reader takes gets this reader's message
        other = label_studio.recognises(path) or labelme.recognises(path)
        return path.suffix.lower() == ".json" and not other
    return any(map(_is_coco, label_files(path, ".json", sampled=True)))


def _is_coco(file: Path) -> bool:
    return bool(_OPENING.search(opening(file))) and not label_studio.is_export(file)


def read(path: Path) -> Dataset:
    builder = DatasetBuilder()
    locator = Locator(path, builder)
    found = [(locator.split(file), file) for file in filter(_is_coco, label_files(path, ".json"))]
    files = {"train": path} if path.is_file() else _choose(found, builder)
    categories: dict[int, str] = {}
    parts: list[tuple[str, Sample]] = []
    for split, file in files.items():
        content = read_json(file)
        try:
            if "annotation" in content:  # HIT-UAV's spelling
                content.setdefault("annotations", content["annotation"])
            if split == "test" and len(files) > 1 and not content.get("annotations"):
                builder.report("unlabelled-test-set", file, len(content["images"]))
                continue
            own = {int(each["id"]): str(each["name"]).strip() for each in content["categories"]}
            if own != (categories := categories or dict(sorted(own.items()))):
                first = next(iter(files.values()))
                raise UserError(f"{file} and {first} differ in their categories. Make them agree.")
            samples = _samples(file, content, categories, locator, builder)
        except UserError:
            raise
        except FAULTS:
            raise UserError(f"{file} is not a COCO label file: it needs {_FORM}.") from None
        if split == "trainval":  # it repeats train and val, often from a folder of copies
            seen = {sample.name for other, sample in parts if other != "test"}
            samples = [sample for sample in samples if sample.name not in seen]
        by_folder = not locator.split(file)  # the file is of no split, but an image's folder may be
        for sample in samples:
            there = by_folder and sample.has_image
            folder = locator.split(Path(str(sample.source)), by_name=False) if there else None
            parts.append((folder or split, sample))
    classes = {key: name for key, name in categories.items() if not is_ignored(name)}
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


def _choose(found: list[tuple[str | None, Path]], builder: DatasetBuilder) -> dict[str, Path]:
    """One file a split. COCO ships captions beside its boxes, and AI-TOD has two editions."""
    chosen = [pair for pair in found if not pair[1].name.lower().startswith(_OTHER_TASKS)] or found
    chosen = [pair for pair in chosen if "aitodv2" in pair[1].name.lower()] or chosen
    if any(split in ("train", "trainval") for split, _ in chosen):
        chosen = [pair for pair in chosen if pair[0]]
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


def _samples(
    file: Path, content: Any, categories: dict[int, str], locator: Locator, builder: DatasetBuilder
) -> list[Sample]:
    rows = _rows(file, content["annotations"], categories, builder)
    images = sorted(content["images"], key=lambda image: image["id"])
    if len({image["id"] for image in images}) < len(images):
        raise UserError(f"{file}: two images have the same id. Give each its own.")
    names = (image.get("file_name") or image.get("filename") or image["id"] for image in images)
    samples, split = [], locator.split(file)
    paths = locator.locate((file, split, str(name)) for name in names)
    for image, path in zip(images, paths, strict=True):
        size = recorded_size(image.get("width"), image.get("height"))
        samples.append(builder.measured(path, _labels(file, rows.pop(image["id"], []), size)))
        samples[-1].id = image["id"]
    builder.report_missing(paths)
    for number in sorted(row[-1] for part in rows.values() for row in part):
        builder.report("unknown-image-id", Place(file, annotation=number))
    return samples


def _rows(
    file: Path, annotations: Any, categories: dict[int, str], builder: DatasetBuilder
) -> dict[Any, list[Any]]:
    """(left, top, right, bottom, class, crowd, area, the annotation's number), by image id."""
    ids = [key for key, name in categories.items() if not is_ignored(name)]
    index = dict.fromkeys(categories, IGNORED) | {key: place for place, key in enumerate(ids)}
    rows = defaultdict(list)
    for number, entry in enumerate(annotations, 1):
        try:
            x, y, w, h = map(float, entry["bbox"])
            box, label = (x, y, x + w, y + h), index.get(int(entry["category_id"]))
            if isinstance(more := entry.get("attributes"), dict) and more.get("rotation"):  # CVAT's
                box = rectangle(box, more["rotation"])
            area = float(entry.get("area") or w * h)
            # An area is that of a mask: at most its box, and at least a thin line across it.
            if not (w + h) / 8 <= area <= (w + 2) * (h + 2) and w > 0 < h and area != w * h:
                builder.report("wrong-area", Place(file, annotation=number), area)
                area = w * h
            crowd = int(entry.get("iscrowd") or 0) or int(entry.get("ignore") or 0)
            rows[entry["image_id"]].append((*box, label, bool(crowd), area, number))
        except FAULTS:
            raise UserError(
                f"{file}, annotation {number}: expected image_id, category_id and "
                "bbox [left, top, width, height]."
            ) from None
        if label is None:
            raise UserError(
                f"{file}, annotation {number}: category_id {entry['category_id']!r} is not in "
                f"its categories, which run from {min(categories)} to {max(categories)}."
            )
    return rows


def _labels(file: Path, rows: list[Any], size: tuple[int, int]) -> Labels:
    table = np.fromiter(chain.from_iterable(rows), np.float64).reshape(-1, 8)

    def where(row: int) -> Place:
        return Place(file, annotation=int(table[row, 7]))

    if not (finite := abs(table[:, :4]) < LARGEST).all():
        raise UserError(f"{where(int(finite.all(1).argmin()))}: its bbox is not finite.")
    return Labels(
        table[:, :4], table[:, 4].astype(np.int64), where, table[:, 5] != 0, table[:, 6], size
    )
