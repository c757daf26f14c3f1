"""VisDrone2019-DET (Zhu and colleagues, 2022), with or without its images."""

import re
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from lcbhd.data.checks import IGNORED, OTHER, Labels
from lcbhd.data.dataset import Dataset, DatasetBuilder
from lcbhd.data.readers.folders import (
    by_stem,
    child,
    files_in,
    images_of,
    opening,
    places,
    split_folders,
    words,
)
from lcbhd.data.readers.labels import SEPARATORS, class_indices, number_table
from lcbhd.data.sample import Sample
from lcbhd.data.splits import by_name
from lcbhd.files import read_text
from lcbhd.runtime.errors import UserError

CLASSES = ["pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle"]
CLASSES += ["awning-tricycle", "bus", "motor"]
_KINDS = np.array([IGNORED, *range(10), OTHER])  # by category
_FORM = "left,top,width,height,score,category,truncation,occlusion"
_LINE = re.compile(r"[-+\d.eE]+( [-+\d.eE]+){7}")
_FRACTIONS = re.compile(r"\d+( 0\.\d+){4} ")  # a YOLO row with one key point has eight numbers too
_STEM = re.compile(r"(\d{7})_\d+_d_\d+")


def recognises(path: Path) -> bool:
    return bool(_label_folders(path))


def read(path: Path) -> Dataset:
    builder = DatasetBuilder()
    folders = _label_folders(path)
    parts = [(split, s) for split, folder in folders for s in _samples(folder, path, builder)]
    classes = dict(enumerate(CLASSES, 1))
    return builder.dataset(
        path,
        "visdrone",
        classes,
        parts,
        "VisDrone",
        partial(by_name, group=_sequence),
        protocol="visdrone",
    )


def _sequence(stem: str) -> str:
    """Frames of one sequence look alike, so a split takes all of them or none."""
    return match[1] if (match := _STEM.fullmatch(stem)) else stem


def _label_folders(root: Path) -> list[tuple[str, Path]]:
    folders = [(split, child(f, "annotations")) for split, f in places(root, Path.is_dir)]
    folders += split_folders(child(root, "annotations"))
    if found := [(split, folder) for split, folder in folders if _has_labels(folder)]:
        return found
    return places(root, _has_labels)


def _has_labels(folder: Path) -> bool:
    """Whether most opening lines of a few files hold eight numbers; a fault is named later."""
    lines: list[str] = []
    for file in islice(files_in(folder, ".txt"), 20):
        lines += filter(None, map(_spaced, opening(file).splitlines()[:20]))
    return 2 * sum(bool(_LINE.fullmatch(s)) and not _FRACTIONS.match(s) for s in lines) > len(lines)


def _samples(folder: Path, root: Path, builder: DatasetBuilder) -> list[Sample]:
    """The label files say which images count, as in the toolkit: none of the set is empty."""
    files = by_stem(folder, (".txt",), below=False)
    files.pop("classes", None)
    above = folder.resolve().parent if folder.name in ("", "..") else folder.parent
    image_folder = child(above, "images")
    if above.name.lower() == "annotations":
        image_folder = child(child(above.parent, "images"), folder.name.lower())
    images = images_of(folder) or images_of(image_folder)
    if folder != root:
        for stem in sorted(images.keys() - files.keys()):
            builder.report("no-label-file", images[stem])
    sizes, samples = _sizes(child(above, "sizes.csv")), []
    for stem, file in files.items():
        if images and folder != root and stem not in images:
            builder.report("no-image", file)
            continue
        table, where = number_table(file, read_text(file), _FORM, 8)
        kinds, unscored = _KINDS[class_indices(table[:, 5], range(12), where)], table[:, 4] == 0
        if (wrong := ~unscored & (table[:, 4] != 1)).any():
            place = where(int(wrong.argmax()))
            raise UserError(f"{place}: a label's score is 0 or 1. Detections go to --pred.")
        table[:, 2:4] += table[:, :2]
        labels = Labels(table[:, :4], kinds, where, unscored, size=sizes.get(stem, (0, 0)))
        samples.append(builder.measured(images.get(stem) or image_folder / f"{stem}.jpg", labels))
    return samples


def _sizes(file: Path) -> dict[str, tuple[int, int]]:
    """`stem,width,height` under a header, in place of the images."""
    sizes = {}
    for line in words(file) if file.is_file() else []:
        if match := re.fullmatch(r"(\S+?)(?:\.jpg)? +(\d+) +(\d+)", _spaced(line)):
            sizes[match[1]] = (int(match[2]), int(match[3]))
        elif sizes:
            raise UserError(f"{file}: expected stem,width,height; found {line[:80]!r}.")
    return sizes


def _spaced(line: str) -> str:
    return " ".join(line.translate(SEPARATORS).split())
