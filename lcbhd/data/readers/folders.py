"""Finding a dataset's parts: split folders, split lists, class names, and each image's labels."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from lcbhd.data.images import SUFFIXES, find_files
from lcbhd.files import read_text
from lcbhd.runtime.errors import UserError

SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val"}
SPLITS |= {"test": "test", "testing": "test", "training": "train", "trainval": "trainval"}
IMAGE_FOLDERS = ("images", "jpegimages", "img", "imgs")
CLASS_LISTS = ("classes.txt", "predefined_classes.txt", "_darknet.labels", ".names")


def entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    """What lies directly in a folder, if there is one, without hidden things or macOS's litter."""
    if folder.is_dir():
        with os.scandir(folder) as found:
            yield from (entry for entry in found if not entry.name.startswith((".", "__MACOSX")))


def files_in(folder: Path, suffixes: str | tuple[str, ...]) -> Iterator[Path]:
    return (folder / e.name for e in entries(folder) if e.name.lower().endswith(suffixes))


def subfolders(folder: Path) -> list[Path]:
    return sorted(folder / entry.name for entry in entries(folder) if entry.is_dir())


def child(folder: Path, *names: str) -> Path:
    """The first of these names that the folder holds, in whatever letter case it has on disk."""
    found = {entry.name.lower(): entry.name for entry in entries(folder)}
    return folder / next((found[name] for name in names if name in found), names[0])


@lru_cache(1024)
def split_of(*names: str) -> str | None:
    """The split in the first name that has one: val2017, VisDrone2019-DET-test-dev, ..."""
    for name in names:
        words = re.findall("[a-z]+", re.sub("train[-_]val", "trainval", name.lower()))
        if splits := [SPLITS[word] for word in words if word in SPLITS]:
            return splits[-1]
    return None


def split_below(root: Path, file: Path) -> str | None:
    """By the folders between the two: neither the root's name nor the file's says anything."""
    return split_of(*file.parts[len(root.parts) : -1])


def is_flat(folder: Path, suffix: str) -> bool:
    """Whether a label file lies beside its image."""
    stems = {file.stem for file in files_in(folder, suffix)}
    return bool(stems) and any(file.stem in stems for file in files_in(folder, SUFFIXES))


def split_folders(root: Path) -> list[tuple[str, Path]]:
    """Windows unpacks train.zip to train/train, so a folder that repeats its name is entered."""
    found = ((split_of(folder.name), folder) for folder in subfolders(root))
    return [(split, f / f.name if (f / f.name).is_dir() else f) for split, f in found if split]


def words(file: Path) -> list[str]:
    """A list of one item a line, without what a spreadsheet puts around it."""
    lines = (line.strip().strip(',;"\x1a \t') for line in read_text(file).splitlines())
    return [line for line in lines if line]


def listed_stems(folder: Path) -> dict[str, list[str]]:
    """The splits that list each image, from train.txt, val.txt and the like."""
    splits: dict[str, list[str]] = {}
    for file in sorted(files_in(folder, tuple(f"{name}.txt" for name in SPLITS))):
        if file.stem.lower() in SPLITS and not any(file.with_suffix(s).exists() for s in SUFFIXES):
            for line in words(file):
                stem = line.replace("\\", "/").rpartition("/")[2]
                stem = stem.rpartition(".")[0] if stem.lower().endswith(SUFFIXES) else stem
                splits.setdefault(stem, []).append(SPLITS[file.stem.lower()])
    return splits


def class_names(*folders: Path) -> list[str] | None:
    """From the first of these folders that has a classes.txt or a .names file."""
    for folder in folders:
        files = sorted(filter(is_class_list, files_in(folder, CLASS_LISTS)))
        if len({tuple(words(file)) for file in files}) > 1:
            raise UserError(f"{' and '.join(map(str, files))} name different classes. Keep one.")
        if files:
            return words(files[0]) or None
    return None


def is_class_list(file: Path) -> bool:
    return file.name.lower() in CLASS_LISTS or file.suffix.lower() == ".names"


def by_stem(folder: Path, suffixes: tuple[str, ...], below: bool = True) -> dict[str, Path]:
    """Files by their path from the folder, less the suffix: an image and its labels share it."""
    files = find_files(folder, suffixes) if below else sorted(files_in(folder, suffixes), key=str)
    depth, found = len(folder.parts), dict[str, Path]()
    for file in files:
        stem = "/".join(file.parts[depth:]).rpartition(".")[0]
        if found.setdefault(stem, file) is not file:
            raise UserError(f"{found[stem]} and {file.name} share a name. Rename or remove one.")
    return found


def images_of(folder: Path) -> dict[str, Path]:
    """Those in its folder of images, or else those that lie in it."""
    inner = child(folder, *IMAGE_FOLDERS)
    return by_stem(inner, SUFFIXES) if inner.is_dir() else by_stem(folder, SUFFIXES, below=False)
