"""Label Studio's JSON and JSON-MIN exports: tasks, with shapes in percent of the image."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from lcbhd.data.dataset import Dataset, DatasetBuilder
from lcbhd.data.images import SUFFIXES
from lcbhd.data.problems import Place
from lcbhd.data.readers import shapes
from lcbhd.data.readers.folders import label_files, opening
from lcbhd.data.readers.locating import Locator
from lcbhd.data.readers.shapes import Box, Entry, Shape, expecting
from lcbhd.files import read_json

_TASKS = re.compile(r'\A\s*\[.*"(result|original_width|annotation_id|drafts|data)"\s*:', re.DOTALL)
_FORM = "a Label Studio task: an image's path, and shapes with one label each"


def recognises(path: Path) -> bool:
    return any(map(is_export, label_files(path, ".json", sampled=True)))


def is_export(file: Path) -> bool:
    return bool(_TASKS.search(opening(file)))


def read(path: Path) -> Dataset:
    builder, entries = DatasetBuilder(), []
    locator = Locator(path, builder)
    for file in filter(is_export, label_files(path, ".json")):
        for number, task in enumerate(read_json(file), 1):
            with expecting(place := Place(file, annotation=number), _FORM):
                if (regions := _regions(task, place, builder)) is None:
                    builder.report("unfinished-task", place)
                    continue
                entry = Entry(file, _image(task.get("data", task)), locator.split(file), [])
                for region in regions:
                    _add(region, entry, place, builder)
                entries.append(entry)
    return shapes.assemble(path, "label-studio", entries, locator, builder)


def _image(fields: dict[str, Any]) -> str:
    """From an upload's path, /data/local-files/?d=PATH, or a cloud address."""
    texts = [value for value in [fields.get("image"), *fields.values()] if isinstance(value, str)]
    paths = [unquote(re.split("[?&]", text.rpartition("?d=")[2])[0]) for text in texts]
    return [path for path in paths if path.lower().endswith(SUFFIXES)][0]


def _regions(task: Any, place: Place, builder: DatasetBuilder) -> list[dict[str, Any]] | None:
    """The shapes of a task's final annotation, as JSON-MIN has them. A prediction is no label."""
    if "data" not in task:
        lists = [value for value in task.values() if isinstance(value, list)]
        regions = [r for rs in lists for r in rs if isinstance(r, dict) and "original_width" in r]
        return regions if regions or task.get("annotation_id") else None
    done = [each for each in task.get("annotations", []) if not each.get("was_cancelled")]
    done = [each for each in done if each.get("ground_truth")] or done
    if len(done) > 1:
        builder.report("several-annotations", place, len(done))
    joined: dict[object, dict[str, Any]] = {}  # a shape and its label may be results of one id
    for number, result in enumerate(done[-1]["result"] if done else []):
        if "original_width" in result or "x" in result.get("value", ()):
            joined.setdefault(result.get("id") or number, {}).update(result | result["value"])
    return list(joined.values()) if done else None


def _add(region: dict[str, Any], entry: Entry, place: Place, builder: DatasetBuilder) -> None:
    entry.size = shapes.recorded_size(region["original_width"], region["original_height"])
    if (box := _box(region, *(side / 100 for side in entry.size))) is None:
        builder.report("not-a-box", place, "key point or brush stroke")
    else:
        (name,) = [name for key in region if key.endswith("labels") for name in region[key]]
        entry.shapes.append(Shape(shapes.class_name(name), box, place))


def _box(region: dict[str, Any], across: float, down: float) -> Box | None:
    """`across` and `down` are the pixels in one percent."""
    if "points" in region:
        return shapes.enclosing([(x * across, y * down) for x, y in region["points"]])
    if "height" not in region and "radiusX" not in region:
        return None
    x, y, degrees = region["x"] * across, region["y"] * down, region.get("rotation")
    if "radiusX" in region:
        return shapes.ellipse(x, y, region["radiusX"] * across, region["radiusY"] * down, degrees)
    corners = (x, y, x + region["width"] * across, y + region["height"] * down)
    return shapes.rectangle(corners, degrees, pivot=(x, y))
