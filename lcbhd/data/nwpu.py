"""NWPU VHR-10 (Cheng, Han, Zhou and Guo, 2014), as its makers ship it."""

from pathlib import Path

from lcbhd.data.dataset import Dataset, fixed_splits
from lcbhd.data.images import find_files, image_size
from lcbhd.data.labels import child, class_index, make_sample, number_lines
from lcbhd.errors import UserError

LAYOUT = "NWPU VHR-10 ('positive image set' and 'ground truth' folders)"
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
    return child(path, "positive image set").is_dir()


def read(folder: Path) -> Dataset:
    """The labelled images. 'negative image set' is no part of the benchmark, and is not read."""
    truth = {file.stem: file for file in find_files(child(folder, "ground truth"), (".txt",))}
    samples = []
    problems: list[str] = []
    for picture in find_files(child(folder, "positive image set")):
        if picture.stem not in truth:
            raise UserError(f"{picture} has no label file 'ground truth/{picture.stem}.txt'.")
        lines = number_lines(truth.pop(picture.stem), "(x1,y1),(x2,y2),class")
        rows = [(at, class_index(at, c, IDS), (x, y, x2, y2)) for at, (x, y, x2, y2, c) in lines]
        samples.append(make_sample(picture.name, picture, image_size(picture), rows, problems))
    if not samples:
        raise UserError(f"{child(folder, 'positive image set')} holds no pictures.")
    problems += [f"{file}: there is no picture of this name" for file in truth.values()]
    return Dataset(
        "NWPU VHR-10", "nwpu", CLASSES, list(IDS), samples, fixed_splits(samples),
        overhead=True, problems=problems,
    )  # fmt: skip
