"""WiderPerson (Zhang and colleagues, 2020), as its makers ship it."""

import re
from pathlib import Path

import numpy as np

from lcbhd.data.checks import IGNORED, Labels
from lcbhd.data.dataset import Dataset, DatasetBuilder
from lcbhd.data.problems import Place
from lcbhd.data.readers.folders import by_stem, child, files_in, images_of, listed_stems, places
from lcbhd.data.readers.labels import class_indices, number_table
from lcbhd.data.sample import Sample
from lcbhd.files import read_text

CLASSES = {1: "pedestrians", 2: "riders", 3: "partially-visible persons"}
_KINDS = np.array([0, 1, 2, IGNORED, IGNORED])  # then "ignore regions" and "crowd"
_COUNT = re.compile(r'\A[\s,;"]*?(\d+)(?:\.0*)?[ \t,;"]*(?=[\r\n]|\Z)')


def recognises(path: Path) -> bool:
    return bool(places(path, _has_labels))


def _has_labels(folder: Path) -> bool:
    return any(files_in(child(folder, "annotations"), ".jpg.txt"))


def read(path: Path) -> Dataset:
    builder = DatasetBuilder()
    parts = [p for split, f in places(path, _has_labels) for p in _parts(f, split, builder)]
    return builder.dataset(path, "widerperson", CLASSES, parts, "WiderPerson")


def _parts(path: Path, own: str, builder: DatasetBuilder) -> list[tuple[str, Sample]]:
    images, lists = images_of(path), listed_stems(path)
    found = by_stem(child(path, "annotations"), (".jpg.txt",))
    files = {name[: -len(".jpg")]: file for name, file in found.items()}
    parts: list[tuple[str, Sample]] = []
    for stem, file in files.items():
        if images and stem not in images:
            builder.report("no-image", file)
        elif lists and stem not in lists:
            builder.report("unlisted", file)
        else:
            image = images.get(stem) or path / "Images" / f"{stem}.jpg"
            sample = builder.measured(image, _labels(file, builder))
            parts += [(split, sample) for split in lists.get(stem, [own])]
    for stem in sorted({*images, *lists} - set(files)):
        if lists.get(stem) != ["test"]:  # the makers keep the test labels
            builder.report("no-label-file", images.get(stem, path / stem))
    return parts


def _labels(file: Path, builder: DatasetBuilder) -> Labels:
    text = read_text(file)
    if count := _COUNT.match(text):
        text = text[: count.start(1)] + text[count.end() :]
    table, where = number_table(file, text, "'class x1 y1 x2 y2'", 5)
    if count and int(count[1]) != len(table):
        builder.report("wrong-count", Place(file, 1), count[1], len(table))
    return Labels(table[:, 1:], _KINDS[class_indices(table[:, 0], range(1, 6), where)], where)
