"""NWPU VHR-10 (Cheng, Han, Zhou and Guo, 2014), as its makers ship it."""

from pathlib import Path

from lcbhd.data.checks import Labels
from lcbhd.data.dataset import Dataset, DatasetBuilder
from lcbhd.data.images import find_files
from lcbhd.data.readers.folders import child, places
from lcbhd.data.readers.labels import class_indices, number_table
from lcbhd.data.splits import by_name
from lcbhd.files import read_text
from lcbhd.runtime.errors import UserError

CLASSES = [
    "airplane",
    "ship",
    "storage tank",
    "baseball diamond",
    "tennis court",
    "basketball court",
    "ground track field",
    "harbor",
    "bridge",
    "vehicle",
]
IDS = range(1, 11)


def recognises(path: Path) -> bool:
    return bool(places(path, _has_images))


def _has_images(folder: Path) -> bool:
    return child(folder, "positive image set").is_dir()


def read(path: Path) -> Dataset:
    """The labelled images. 'negative image set' is no part of the benchmark, and is not read."""
    builder, parts = DatasetBuilder(), []
    for split, folder in places(path, _has_images):
        files = {file.stem: file for file in find_files(child(folder, "ground truth"), (".txt",))}
        for image in find_files(child(folder, "positive image set")):
            if (file := files.pop(image.stem, None)) is None:
                raise UserError(f"{image} has no label file 'ground truth/{image.stem}.txt'.")
            table, where = number_table(file, read_text(file), "(x1,y1),(x2,y2),class", 5)
            labels = Labels(table[:, :4], class_indices(table[:, 4], IDS, where), where)
            parts.append((split, builder.measured(image, labels)))
        for file in files.values():
            builder.report("no-image", file)
    classes = dict(zip(IDS, CLASSES, strict=True))
    return builder.dataset(path, "nwpu", classes, parts, "NWPU VHR-10", by_name, overhead=True)
