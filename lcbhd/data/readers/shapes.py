"""From shapes to a dataset, for formats that name each image by a path and a class by a word."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from lcbhd.data.checks import IGNORED, LARGEST, Labels
from lcbhd.data.dataset import Dataset, DatasetBuilder
from lcbhd.data.images import SUFFIXES
from lcbhd.data.problems import Place
from lcbhd.data.readers.folders import class_names, files_in, listed_stems
from lcbhd.data.readers.locating import Locator
from lcbhd.runtime.errors import UserError

Box = tuple[float, float, float, float]
FAULTS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class Shape(NamedTuple):
    name: str
    box: Box
    place: Place
    crowd: bool = False


@dataclass
class Entry:
    """What one label file says about one image."""

    file: Path
    image: str  # its path, as written
    split: str | None
    shapes: list[Shape]
    size: tuple[int, int] = (0, 0)


@contextmanager
def expecting(place: Place | Path, form: str) -> Iterator[None]:
    """A missing key or a value of the wrong type, in a user's file, becomes a message."""
    try:
        yield
    except UserError:
        raise
    except FAULTS:
        raise UserError(f"{place}: expected {form}.") from None


def is_ignored(name: str) -> bool:
    """HIT-UAV's and LabelMe's names for a region in which nothing is learnt or scored."""
    return name.lower() in ("dontcare", "__ignore__")


def class_name(text: Any) -> str:
    if not isinstance(text, str | int) or not str(text).strip():
        raise ValueError(text)
    return normalize("NFC", str(text).strip())


def recorded_size(*sides: Any) -> tuple[int, int]:
    width, height = (float(side or 0) for side in sides)
    return (round(width), round(height)) if 0 < width < LARGEST > height > 0 else (0, 0)


def enclosing(points: Any) -> Box:
    """The box around (x, y) points."""
    xs, ys = zip(*((float(x), float(y)) for x, y in points), strict=True)
    if not sum(map(abs, xs + ys)) < LARGEST:
        raise ValueError(points)
    return min(xs), min(ys), max(xs), max(ys)


def rectangle(box: Sequence[float], degrees: Any = 0, pivot: Any = None) -> Box:
    """The box around a rectangle that is turned clockwise about `pivot`, or else its centre."""
    left, top, right, bottom = upright = enclosing([box[:2], box[2:]])
    if not (angle := math.radians(float(degrees or 0))):
        return upright
    corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    pivot, cos, sin = corners.mean(0) if pivot is None else pivot, math.cos(angle), math.sin(angle)
    return enclosing(((corners - pivot) @ [[cos, sin], [-sin, cos]] + pivot).round(6))


def ellipse(x: float, y: float, rx: float, ry: float, degrees: Any = 0) -> Box:
    cos, sin = (turn(math.radians(float(degrees or 0))) for turn in (math.cos, math.sin))
    across, down = (round(math.hypot(rx * a, ry * b), 6) for a, b in ((cos, sin), (sin, cos)))
    return enclosing([(x - across, y - down), (x + across, y + down)])


def assemble(
    path: Path,
    format: str,
    entries: list[Entry],
    locator: Locator,
    builder: DatasetBuilder,
    declared: Sequence[str] = (),
    **traits: Any,
) -> Dataset:
    """Classes are in the order of a class list, or else as `declared`, or else of the alphabet."""
    images = locator.locate((entry.file, entry.split, entry.image) for entry in entries)
    by_image: dict[Path, list[Entry]] = {}
    for image, entry in zip(images, entries, strict=True):
        by_image.setdefault(image, []).append(entry)
    shapes = [shape for entry in entries for shape in entry.shapes]
    classes = _classes(shapes, class_names(locator.root), declared)
    index = {name: place for place, name in enumerate(classes.values())}
    parts, lists = [], listed_stems(locator.root) if locator.whole else {}
    for image, group in by_image.items():
        sample = builder.measured(image, _labels(_joined(group), index, group[0].size))
        # Where the label file is of no split, a list or the image's folder may give one.
        others = lists.get(image.stem) or [locator.split(image, by_name=False) or "train"]
        parts += [
            (s, sample) for entry in group for s in ([entry.split] if entry.split else others)
        ]
    builder.report_missing(list(by_image))
    for folder in sorted({image.parent for image in by_image}) if locator.whole else []:
        for image in sorted(set(files_in(folder, SUFFIXES)) - by_image.keys()):
            builder.report("unlabelled", image)
    return builder.dataset(path, format, classes, parts, **traits)


def _classes(
    shapes: list[Shape], listed: list[str] | None, declared: Sequence[str]
) -> dict[int, str]:
    given = list(map(class_name, listed or declared))
    for shape in shapes if listed else []:
        if shape.name not in given and not is_ignored(shape.name):
            raise UserError(
                f"{shape.place}: {shape.name!r} is not in the list of classes. Add it there."
            )
    names = dict.fromkeys([*given, *sorted({shape.name for shape in shapes})])
    kept = [name for name in names if not is_ignored(name)]
    numbers = {int(name): name for name in kept if name.isdecimal() and len(name) < 9}
    return dict(sorted(numbers.items()) if len(numbers) == len(kept) else enumerate(kept, 1))


def _joined(entries: list[Entry]) -> list[Shape]:
    """A table that was split by its rows has part of an image's boxes in each split."""
    shapes, seen = list(entries[0].shapes), {entries[0].split: entries[0]}
    for entry in entries[1:]:
        known = {shape[:2] for shape in shapes}
        new = [shape for shape in entry.shapes if shape[:2] not in known]
        if (first := seen.setdefault(entry.split, entry)) is not entry and new:
            raise UserError(
                f"{entry.image} is labelled twice, and differently: in {first.file} and at "
                f"{new[0].place}. Keep one, or give one label file in place of the folder."
            )
        shapes += new
    return shapes


def _labels(shapes: list[Shape], index: dict[str, int], size: tuple[int, int]) -> Labels:
    boxes = np.array([shape.box for shape in shapes], np.float64).reshape(-1, 4)
    kinds = np.array([index.get(shape.name, IGNORED) for shape in shapes], np.int64)
    crowd = np.array([shape.crowd for shape in shapes], bool)
    return Labels(boxes, kinds, lambda row: shapes[row].place, crowd, size=size)
