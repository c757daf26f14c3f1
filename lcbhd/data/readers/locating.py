"""From the paths that label files write, often on another machine, to the images on this one."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path
from unicodedata import normalize

from lcbhd.data.checks import LabelChecker
from lcbhd.data.images import SUFFIXES, find_files
from lcbhd.data.readers.folders import (
    IMAGE_FOLDERS,
    LABEL_FOLDERS,
    MASKS,
    files_in,
    split_of,
    subfolders,
)

_UPLOAD = re.compile(r"\A[0-9a-f]{8}-")  # which Label Studio puts before an uploaded file's name


def _parts(path: str) -> list[str]:
    """As Windows and macOS compare names."""
    return normalize("NFC", path).casefold().replace("\\", "/").split("/")


def _shared(a: list[str], b: list[str]) -> int:
    """How many folders two paths have in common, counted from their files upwards."""
    return sum(takewhile(bool, map(eq, a[-2::-1], b[-2::-1])))


class Locator:
    """For the dataset in a folder, or for one label file."""

    def __init__(self, source: Path, checker: LabelChecker) -> None:
        folder = Path(os.path.normpath((source if source.is_dir() else source.parent).absolute()))
        self.root = folder.parent if folder.name.lower() in LABEL_FOLDERS else folder
        self.whole = source.is_dir() and self.root == folder  # all in the root is the dataset's
        self.checker = checker
        self._claims: dict[Path, dict[str, float]] = defaultdict(dict)  # how well each path fits
        self._above = cache(lambda folder: Path(os.path.relpath(folder, self.root)).parts)
        self._folders: dict[tuple[Path, str | None], list[Path]] = {}

    def split(self, file: Path, by_name: bool = True) -> str | None:
        """The split that a file's folders give, or else its name."""
        return split_of(*self._above(file.parent), file.stem if by_name else "")

    def locate(self, entries: Iterable[tuple[Path, str | None, str]]) -> list[Path]:
        """An image for each (label file, its split, the path as written). Not all may exist.

        A path that leads nowhere gets the file of its name that shares the most folders with it,
        if no other file fits as well, and no other path fits that file as well.
        """
        keys = [(file, split, written.replace("\\", "/")) for file, split, written in entries]
        found: dict[tuple[Path, str | None, str], Path] = {}
        claims, guesses = self._claims, {}
        for key in dict.fromkeys(keys):
            file, split, written = key
            folders = self._image_folders(file.parent, split)
            if image := next(filter(os.path.isfile, (f / written for f in folders)), None):
                found[key] = image = Path(os.path.normpath(image)) if ".." in written else image
                claims[image][written] = float("inf")
                continue
            found[key] = folders[0] / written
            if fits := self._fits(written, split, file):
                best = max(fits.values())
                guesses[key] = [image for image, shared in fits.items() if shared == best]
                for image in guesses[key]:
                    claims[image].setdefault(written, best)
        for key, (image, *rivals) in guesses.items():
            own = claims[image][key[2]]
            if not rivals and sum(fit >= own for fit in claims[image].values()) == 1:
                found[key] = image
            else:
                self.checker.report("ambiguous-image", key[0], key[2], image)
        return [found[key] for key in keys]

    def _fits(self, written: str, split: str | None, file: Path) -> dict[Path, int]:
        *folders, name = parts = _parts(written)
        named = self._images.get(name) or self._images.get(_UPLOAD.sub("", name), [])
        parent = folders[-1] if folders else ""
        # day2/1.jpg is not day1/1.jpg, where there is a day2. Nor is train/1.jpg ever val/1.jpg.
        known = parent in self._parents and parent not in IMAGE_FOLDERS
        split = split or split_of(*[f for f in folders if f not in IMAGE_FOLDERS][-1:])
        fits = {
            image: shared
            for image in named
            if ((shared := _shared(parts, _parts(str(image)))) or not known)
            and _may_hold(self.split(image, by_name=False), split)
        }
        beside = {image: n for image, n in fits.items() if image.parent == file.parent.absolute()}
        return beside if beside and len({*fits.values()}) == 1 else fits

    @cached_property
    def _images(self) -> dict[str, list[Path]]:
        """By name, with and without the suffix. Around a lone label file, anything may lie."""
        tops = subfolders(self.root) if self.whole else _usual_folders(self.root, None)
        images = defaultdict(list)
        for image in [*files_in(self.root, SUFFIXES), *(f for t in tops for f in find_files(t))]:
            if not any(map(MASKS.match, image.parts[len(self.root.parts) : -1])):
                for name in (image.name, image.stem):
                    images[_parts(name)[0]].append(image)
        return images

    @cached_property
    def _parents(self) -> set[str]:
        folders = {image.parent for images in self._images.values() for image in images}
        return {_parts(folder.name)[0] for folder in folders - {self.root}}

    def _image_folders(self, beside: Path, own: str | None) -> list[Path]:
        """Where a label file's images may be. Never in another split's folder: names repeat."""
        if (beside, own) not in self._folders:
            home = Path(os.path.normpath(beside.absolute()))
            tops = _usual_folders(self.root, own)
            folders = [*(f for top in tops for f in (*_usual_folders(top, own), top)), self.root]
            folders.sort(key=lambda f: split_of(*f.relative_to(self.root).parts[::-1]) != own)
            apart = home == self.root or home.name.lower() in LABEL_FOLDERS
            near = [] if apart else [*_usual_folders(home, own), home]
            self._folders[beside, own] = [*near, *folders, home]
        return self._folders[beside, own]


def _may_hold(folder_split: str | None, split: str | None) -> bool:
    pair = {folder_split, split}
    return None in pair or len(pair) == 1 or ("trainval" in pair and "test" not in pair)


def _usual_folders(folder: Path, own: str | None) -> list[Path]:
    named = ((split_of(each.name), each) for each in subfolders(folder))
    return [
        each
        for split, each in named
        if each.name.lower() in (*IMAGE_FOLDERS, "data", "default")
        or (split and _may_hold(split, own))
    ]
