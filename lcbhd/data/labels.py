"""What every reader of label text shares: lines of numbers, and checks on the boxes."""

import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from lcbhd.data.dataset import Sample
from lcbhd.errors import UserError
from lcbhd.files import read_text

Row = tuple[str, int, tuple[float, float, float, float]]  # where, class index, corners in pixels


def child(folder: Path, name: str) -> Path:
    """folder/name, in whatever letter case it has on disk."""
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return next((entry for entry in entries if entry.name.lower() == name), folder / name)


def number_lines(path: Path, form: str, count: int = 5) -> Iterator[tuple[str, list[float]]]:
    """("file, line N", its numbers) for each line that is not blank."""
    for index, line in enumerate(read_text(path).splitlines(), 1):
        if not (fields := re.findall(r'[^\s,;()"]+', line)):
            continue
        where = f"{path}, line {index}"
        try:
            numbers = [float(text) for text in fields]
        except ValueError:
            numbers = []
        if len(numbers) != count or not all(map(math.isfinite, numbers)):
            raise UserError(f"{where}: expected {form}; found {line.strip()[:80]!r}.")
        yield where, numbers


def class_index(where: str, value: float, ids: range) -> int:
    if not value.is_integer() or int(value) not in ids:
        raise UserError(f"{where}: class {value:g} is not one of {ids[0]} to {ids[-1]}.")
    return int(value) - ids[0]


def make_sample(
    name: str, picture: Path, size: tuple[int, int], rows: Iterable[Row], problems: list[str]
) -> Sample:
    """Clip boxes to the picture. Those left with no area are dropped and put in `problems`."""
    width, height = size
    boxes, labels = [], []
    for where, label, (left, top, right, bottom) in rows:
        box = (max(left, 0), max(top, 0), min(right, width), min(bottom, height))
        if box[2] > box[0] and box[3] > box[1]:
            boxes.append(box)
            labels.append(label)
        else:
            problems.append(f"{where}: the box has no area inside the picture")
    corners = np.array(boxes, np.float32).reshape(-1, 4)
    return Sample(name, picture, width, height, corners, np.array(labels, np.int64))
