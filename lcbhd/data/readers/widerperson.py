"""WiderPerson (Zhang and colleagues, 2020), as its makers ship it."""

import re
from pathlib import Path

import numpy as np

from lcbhd.data.dataset import Dataset
from lcbhd.data.readers.folders import by_stem, child, files_in, listed_stems, pictures_of
from lcbhd.data.readers.labels import IGNORED, DatasetBuilder, Labels, class_indices, number_table
from lcbhd.data.sample import Sample
from lcbhd.files import read_text

LAYOUT = "WiderPerson ('Images' beside 'Annotations', which holds NAME.jpg.txt)"
CLASSES = {1: "pedestrians", 2: "riders", 3: "partially-visible persons"}
_KINDS = np.array([0, 1, 2, IGNORED, IGNORED])  # then "ignore regions" and "crowd"
_COUNT = re.compile(r'\A[\s,;"]*?(\d+)(?:\.0*)?[ \t,;"]*(?=[\r\n]|\Z)')


def recognises(path: Path) -> bool:
    return any(files_in(child(path, "annotations"), ".jpg.txt"))


def read(path: Path) -> Dataset:
    reading, pictures, lists = DatasetBuilder(), pictures_of(path), listed_stems(path)
    found = by_stem(child(path, "annotations"), (".jpg.txt",))
    files = {name[: -len(".jpg")]: file for name, file in found.items()}
    parts: list[tuple[str, Sample]] = []
    for stem, file in files.items():
        if pictures and stem not in pictures:
            reading.problems.append(f"{file}: there is no image of this name")
        elif lists and stem not in lists:
            reading.problems.append(f"{file}: no split lists it")
        else:
            picture = pictures.get(stem) or path / "Images" / f"{stem}.jpg"
            sample = reading.measured(picture, _labels(file, reading))
            parts += [(split, sample) for split in lists.get(stem, ["train"])]
    for stem in sorted({*pictures, *lists} - set(files)):
        if lists.get(stem) != ["test"]:  # the makers keep the test labels
            reading.problems.append(f"{pictures.get(stem, path / stem)}: it has no label file")
    return reading.dataset(path, "widerperson", CLASSES, parts, "WiderPerson")


def _labels(file: Path, reading: DatasetBuilder) -> Labels:
    text = read_text(file)
    if count := _COUNT.match(text):
        text = text[: count.start(1)] + text[count.end() :]
    table, where = number_table(file, text, "'class x1 y1 x2 y2'", 5)
    if count and int(count[1]) != len(table):
        reading.suspects.append(f"{file}, line 1: it counts {count[1]} boxes of {len(table)}")
    return Labels(table[:, 1:], _KINDS[class_indices(table[:, 0], range(1, 6), where)], where)
