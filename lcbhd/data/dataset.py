"""The one form that every reader gives, and the rules that split it."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lcbhd.data.images import read_image
from lcbhd.errors import UserError, require_choice


def _no_boxes() -> np.ndarray:
    return np.zeros((0, 4), np.float32)


@dataclass(eq=False)
class Sample:
    """One picture and its objects."""

    name: str  # unique in its dataset; the file's name, where there is a file
    source: Path | np.ndarray = field(repr=False)
    width: int
    height: int
    boxes: np.ndarray  # (objects, 4): left, top, right, bottom, in pixels
    labels: np.ndarray  # (objects,): indices into the dataset's classes
    # Places where nothing is to be learnt, and no detection is a mistake.
    ignored: np.ndarray = field(default_factory=_no_boxes)  # for every class
    crowds: np.ndarray = field(default_factory=_no_boxes)  # each for one class
    crowd_labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    areas: np.ndarray | None = None  # of each object, where its label gives one, as COCO's do
    id: int | None = None  # where its label file gives one

    def image(self) -> np.ndarray:
        """(height, width, 3) RGB bytes."""
        return read_image(self.source) if isinstance(self.source, Path) else self.source


@dataclass(eq=False, repr=False)
class Dataset:
    name: str
    format: str
    classes: list[str]
    class_ids: list[int]  # what the label files call each class; results files do the same
    samples: list[Sample]
    splits: dict[str, list[Sample]]  # train, tune, and val or test or both
    own_splits: bool = False  # whether its makers chose what is held out
    overhead: bool = False  # seen from above, so that no side is up
    problems: list[str] = field(default_factory=list)  # what was left out, with file and line
    protocol: str = "coco"  # how its makers score it

    @property
    def reported(self) -> str:
        """The split whose score is reported."""
        return "val" if "val" in self.splits else "test"

    def split(self, name: str) -> list[Sample]:
        splits = self.splits | {"all": self.samples}
        require_choice("split", name, splits)
        if not splits[name]:
            raise UserError(f"{self.name} has too few images ({len(self.samples)}) for '{name}'.")
        return splits[name]

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(part)} {name}" for name, part in self.splits.items())
        boxes = sum(len(sample.boxes) for sample in self.samples)
        return f"{self.name}: {sizes} images; {boxes} boxes of {len(self.classes)} classes"


def image_ids(names: Sequence[str]) -> list[int]:
    """COCO ids: the files' own numbers if each has one, else their places, counted from 1."""
    numbers = [int(stem) for name in names if (stem := Path(name).stem).isdecimal()]
    return numbers if len(set(numbers)) == len(names) else list(range(1, len(names) + 1))


def fixed_splits(samples: list[Sample], hold_out: bool = True) -> dict[str, list[Sample]]:
    """Numbers that divide by 5 go to `val` (if `hold_out`), and those ending in 3 to `tune`.

    An image's number is its name, or a checksum of it, so adding images moves no other image.
    Only a set so small that this leaves a split empty is numbered by position instead.
    """
    stems = [Path(sample.name).stem for sample in samples]
    by_name = [int(stem) if stem.isdecimal() else zlib.crc32(stem.encode()) for stem in stems]
    names = ("train", "tune", "val") if hold_out else ("train", "tune")
    for numbers in (by_name, range(1, len(samples) + 1)):
        splits: dict[str, list[Sample]] = {name: [] for name in names}
        for sample, n in zip(samples, numbers, strict=True):
            name = "val" if hold_out and n % 5 == 0 else "tune" if n % 10 == 3 else "train"
            splits[name].append(sample)
        if all(splits.values()):
            break
    return splits
