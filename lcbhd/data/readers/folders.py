"""Finding a dataset's parts: split folders, split lists, class names, and each image's labels."""

import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path

from lcbhd.data.images import SUFFIXES, find_files
from lcbhd.files import read_text
from lcbhd.runtime.errors import UserError

_NAMES = {
    "train": "train training",
    "val": "val vali valid validate validating validation",
    "test": "test tests testing holdout heldout",
    "trainval": "trainval",
}
SPLITS = {name: split for split, names in _NAMES.items() for name in names.split()}
_WEAK = dict.fromkeys(["dev", "development", "eval", "evaluation"], "val")  # test-dev is a test set
_JOINED = re.compile(r"(?<=train)[-_](?=val)|(?<=h[eo]ld)[-_ ](?=out)")
_WORD = re.compile(r"([a-z]+?)(?:set|data|dataset|images|imgs|split)?(?![a-z])")
IMAGE_FOLDERS = ("images", "jpegimages", "img", "imgs")
LABEL_FOLDERS = ("annotations", "labels", "labeltxt", "ann", "json", "jsons")
MASKS = re.compile("segmentation|mask", re.IGNORECASE)
CLASS_LISTS = ("classes.txt", "predefined_classes.txt", "_darknet.labels", ".names")


def entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    """What lies directly in a folder, if there is one, without hidden things or macOS's litter."""
    if folder.is_dir():
        with os.scandir(folder) as found:
            yield from (entry for entry in found if not entry.name.startswith((".", "__MACOSX")))


def files_in(folder: Path, suffixes: str | tuple[str, ...]) -> Iterator[Path]:
    named = (entry for entry in entries(folder) if entry.name.lower().endswith(suffixes))
    return (folder / entry.name for entry in named if not entry.is_dir())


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
        words = _WORD.findall(_JOINED.sub("", name.lower()))
        for table in (SPLITS, _WEAK):
            if splits := [table[word] for word in words if word in table]:
                return splits[-1]
    return None


def named_split(name: str) -> str | None:
    """The split that a list or a YAML key is called after, with nothing else in its name."""
    return (SPLITS | _WEAK).get(_JOINED.sub("", name.lower()))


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


def places(root: Path, test: Callable[[Path], bool]) -> list[tuple[str, Path]]:
    """Those of a folder and its split folders that pass the test, each with its split."""
    return [(split, f) for split, f in [("train", root), *split_folders(root)] if test(f)]


def label_files(path: Path, suffixes: str | tuple[str, ...], sampled: bool = False) -> list[Path]:
    """The file itself, or those in a folder, its split folders and their folders of labels.

    sampled: only a few of each folder, which are enough to tell their format.
    """
    if path.is_file():
        return [path] if path.name.lower().endswith(suffixes) else []
    tops = [path, *(folder for _, folder in split_folders(path))]
    inner = [f for top in tops for f in subfolders(top) if f.name.lower() in LABEL_FOLDERS]
    folders = [*tops, *inner, *(f for folder in inner for _, f in split_folders(folder))]
    files = {f for at in folders for f in islice(files_in(at, suffixes), sampled * 20 or None)}
    for file in () if sampled else files:  # no reader would take it, and its split would be lost
        if (split_of(file.stem) or file.parent in tops[1:]) and not file.stat().st_size:
            raise UserError(f"{file} is empty. Export these labels again, or remove the file.")
    return sorted(files)


def opening(file: Path) -> str:
    """The start of a file, in any encoding, to tell its format by. Its reader names a wrong one."""
    with file.open("rb") as stream:
        return stream.read(4096).decode("ascii", "ignore").replace("\0", "")


def words(file: Path) -> list[str]:
    """A list of one item a line, without what a spreadsheet puts around it."""
    lines = (line.strip().strip(',;"\x1a \t') for line in read_text(file).splitlines())
    return [line for line in lines if line]


def listed_stems(folder: Path) -> dict[str, list[str]]:
    """The splits that list each image, from train.txt, val.txt and the like."""
    splits: dict[str, list[str]] = {}
    for file in sorted(file for file in files_in(folder, ".txt") if named_split(file.stem)):
        if not any(file.with_suffix(suffix).exists() for suffix in SUFFIXES):
            for line in words(file):
                stem = line.replace("\\", "/").rpartition("/")[2]
                stem = stem.rpartition(".")[0] if stem.lower().endswith(SUFFIXES) else stem
                splits.setdefault(stem, []).append(str(named_split(file.stem)))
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
