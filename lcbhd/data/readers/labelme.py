"""LabelMe's JSON, which X-AnyLabeling writes too: one file for each image."""

import math
import re
from pathlib import Path
from typing import Any

from lcbhd.data.dataset import Dataset, DatasetBuilder
from lcbhd.data.images import SUFFIXES, find_files
from lcbhd.data.problems import Place
from lcbhd.data.readers import shapes
from lcbhd.data.readers.folders import label_files, opening, subfolders
from lcbhd.data.readers.locating import Locator
from lcbhd.data.readers.shapes import Entry, Shape, expecting
from lcbhd.files import read_json

_KEYS = re.compile(r'"(shapes|imagePath|imageData)"\s*:')
_AREAS = ("rectangle", "polygon", "circle", "mask", "rotation", "oriented_rectangle")


def recognises(path: Path) -> bool:
    """A lone subfolder of labels is left to be found as a dataset one folder down."""
    return _holds_labels(path) or sum(map(_holds_labels, subfolders(path))) > 1


def _holds_labels(path: Path) -> bool:
    return any(map(_is_labelme, label_files(path, ".json", sampled=True)))


def _is_labelme(file: Path) -> bool:
    return bool(_KEYS.search(opening(file)))


def read(path: Path) -> Dataset:
    builder, entries = DatasetBuilder(), []
    locator = Locator(path, builder)
    for file in [path] if path.is_file() else find_files(path, (".json",)):
        beside = (file.with_suffix(s) for suffix in SUFFIXES for s in (suffix, suffix.upper()))
        image = next(filter(Path.is_file, beside), None)
        if image or _is_labelme(file):
            content = read_json(file)
            with expecting(file, "LabelMe's imagePath, and its list of shapes"):
                # A pair of files that was renamed or copied still holds the old imagePath.
                written = str(image.absolute()) if image else content["imagePath"].strip()
                size = shapes.recorded_size(content.get("imageWidth"), content.get("imageHeight"))
                found = _shapes(file, content["shapes"], builder)
            entries.append(Entry(file, written, locator.split(file, by_name=False), found, size))
    return shapes.assemble(path, "labelme", entries, locator, builder)


def _shapes(file: Path, listed: Any, builder: DatasetBuilder) -> list[Shape]:
    found: dict[object, Shape] = {}
    for number, shape in enumerate(listed, 1):
        with expecting(place := Place(file, annotation=number), "a label, and (x, y) points"):
            if (kind := (shape.get("shape_type") or "polygon").strip().lower()) not in _AREAS:
                builder.report("not-a-box", place, kind)
                continue
            name, points = shapes.class_name(shape["label"]), shape["points"]
            if kind == "circle":
                (x, y), radius = points[0], math.dist(*points)
                points = [(x - radius, y - radius), (x + radius, y + radius)]
            # Polygons of one group are the visible parts of one object.
            grouped = kind == "polygon" and shape.get("group_id") is not None
            if (key := (name, shape["group_id"]) if grouped else number) in found:
                points = [*points, found[key].box[:2], found[key].box[2:]]
            found[key] = Shape(name, shapes.enclosing(points), place, bool(shape.get("difficult")))
    return list(found.values())
