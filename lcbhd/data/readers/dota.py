"""DOTA's text files: the four corners of a rotated box, a class's name, and a difficulty."""

import re
from itertools import islice
from pathlib import Path

from lcbhd.data.dataset import Dataset, DatasetBuilder
from lcbhd.data.images import find_files
from lcbhd.data.problems import Place
from lcbhd.data.readers import shapes
from lcbhd.data.readers.folders import files_in, is_class_list, opening, split_folders, subfolders
from lcbhd.data.readers.locating import Locator
from lcbhd.data.readers.shapes import Entry, Shape, expecting
from lcbhd.files import read_text

_FOLDERS = ("labeltxt", "annfiles", "annotations", "labels")
_GAPS = re.compile(r'[\s,;"\x1a]+')
_HEADER = re.compile(r"(imagesource|gsd|acquisition dates?) ?:", re.IGNORECASE)
_OBJECT = re.compile(r"\A((?:[-+\d.eE]+ ){8})([^\W\d].*?)(?: (\d)(?:\.0*)?)?\Z")
_FORM = "'x1 y1 x2 y2 x3 y3 x4 y4 class difficult'"


def recognises(path: Path) -> bool:
    return bool(_label_folders(path))


def read(path: Path) -> Dataset:
    """Of several editions of the labels, such as labelTxt-v1.0 and -v1.5, the first is read."""
    builder, entries, sources = DatasetBuilder(), [], dict[tuple[str | None, str], Path]()
    locator, superseded = Locator(path, builder), set()
    for folder in _label_folders(path):
        files = sorted(files_in(path, ".txt")) if folder == path else find_files(folder, (".txt",))
        for file in files:
            split = locator.split(file, by_name=False)
            if sources.setdefault((split, file.stem), file) != file:
                superseded.add(file.parent)
            elif not is_class_list(file) and not file.name.lower().startswith("readme"):
                entries.append(Entry(file, file.stem, split, _shapes(file)))
    for folder in sorted(superseded):
        builder.report("superseded", folder)
    return shapes.assemble(path, "dota", entries, locator, builder, overhead=True)


def _label_folders(root: Path) -> list[Path]:
    tops = [root, *(folder for _, folder in split_folders(root))]
    named = [f for top in tops for f in subfolders(top) if f.name.lower().startswith(_FOLDERS)]
    found = [f for f in named if any(map(_holds_labels, [f, *subfolders(f)]))]
    return found or list(filter(_holds_labels, tops))


def _holds_labels(folder: Path) -> bool:
    texts = map(opening, islice(files_in(folder, ".txt"), 20))
    lines = (line for text in texts for line in _lines(text)[:5])
    return any(_HEADER.match(line) or _OBJECT.match(line) for line in lines)


def _lines(text: str) -> list[str]:
    return [_GAPS.sub(" ", line).strip() for line in text.splitlines()]


def _shapes(file: Path) -> list[Shape]:
    found = []
    for number, line in enumerate(_lines(read_text(file)), 1):
        if line and not _HEADER.match(line):
            with expecting(place := Place(file, number), f"{_FORM}; found {line[:80]!r}"):
                ((corners, name, difficult),) = _OBJECT.findall(line)
                numbers = corners.split()
                box = shapes.enclosing(zip(numbers[::2], numbers[1::2], strict=True))
                found.append(Shape(shapes.class_name(name), box, place, difficult not in "0"))
    return found
