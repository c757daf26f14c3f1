"""The one form that every reader gives, and the rules that split it."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from lcbhd.data.images import GREY, read_image
from lcbhd.runtime.errors import UserError, require_choice


def _no_boxes() -> np.ndarray:
    return np.zeros((0, 4), np.float32)


@dataclass(eq=False)
class Sample:
    """One image and its objects."""

    name: str  # unique in its dataset; the file's name, where there is a file
    source: Path | np.ndarray = field(repr=False)
    width: int  # 0 if there is no image, and the labels do not say
    height: int
    boxes: np.ndarray  # (objects, 4): left, top, right, bottom, in pixels
    labels: np.ndarray  # (objects,): indices into the dataset's classes
    # Places where nothing is to be learnt, and no detection is a mistake.
    ignored: np.ndarray = field(default_factory=_no_boxes)  # for every class
    crowds: np.ndarray = field(default_factory=_no_boxes)  # each for one class
    crowd_labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    areas: np.ndarray | None = None  # of each object, where its label gives one, as COCO's do
    id: int | str | None = None  # where its label file gives one

    def image(self) -> np.ndarray:
        """(height, width, 3) RGB bytes."""
        return read_image(self.source) if isinstance(self.source, Path) else self.source

    def training_image(self) -> np.ndarray:
        """With ignored regions and crowds painted out, so that none is learnt as background."""
        image, regions = self.image(), np.vstack([self.ignored, self.crowds])
        if not len(regions):
            return image
        painted = image.copy()
        for window in _windows(regions):
            painted[window] = GREY
        for window in _windows(self.boxes):
            painted[window] = image[window]
        return painted


def _windows(boxes: np.ndarray) -> list[tuple[slice, slice]]:
    """The rows and columns that each box touches."""
    corners = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).clip(0).astype(int)
    return [np.s_[top:bottom, left:right] for left, top, right, bottom in corners]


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
    suspects: list[str] = field(default_factory=list)  # what looks wrong but was kept, likewise
    others: int = 0  # labelled objects of no class, such as VisDrone's "others"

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

    def with_splits(self, rule: str) -> "Dataset":
        """The splits that a paper used, where they are not the dataset's `own`.

        `test` reports the test split, and `trainval` also trains on `val`. `seen` trains on every
        image and reports the same ones, which measures memory and not detection.
        """
        require_choice("splits", rule, ["own", "test", "trainval", "seen"])
        if rule == "own":
            return self
        train, tune = self.splits["train"], self.splits["tune"]
        if rule == "seen":
            return replace(self, splits={"train": self.samples, "tune": tune, "val": self.samples})
        if not self.splits.get("test"):
            raise UserError(f"splits={rule} needs a labelled test split; {self.name} has none.")
        if rule == "trainval":
            train = train + self.splits.get("val", [])
        return replace(self, splits={"train": train, "tune": tune, "test": self.splits["test"]})

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(part)} {name}" for name, part in self.splits.items())
        boxes = sum(len(sample.boxes) for sample in self.samples)
        return f"{self.name}: {sizes} images; {boxes} boxes of {len(self.classes)} classes"


def image_ids(names: Sequence[str]) -> list[int]:
    """COCO ids: the files' own numbers if each has one, else their places, counted from 1."""
    numbers = [int(stem) for name in names if (stem := Path(name).stem).isdecimal()]
    return numbers if len(set(numbers)) == len(names) else list(range(1, len(names) + 1))


def fixed_splits(
    samples: list[Sample], hold_out: bool = True, group: Callable[[str], str] | None = None
) -> dict[str, list[Sample]]:
    """Numbers that divide by 5 go to `val` (if `hold_out`), and those ending in 3 to `tune`.

    An image's number is its name, or a checksum of it, so adding images moves no other image.
    Only a set so small that this leaves a split empty is numbered by position instead.
    `group` turns a name into the one that it shares with images that must stay together.
    """
    stems = [Path(sample.name).stem for sample in samples]
    by_place = list(range(1, len(samples) + 1))
    if group:
        stems, places = [group(stem) for stem in stems], dict[str, int]()
        by_place = [places.setdefault(stem, len(places) + 1) for stem in stems]
    by_name = [int(stem) if stem.isdecimal() else zlib.crc32(stem.encode()) for stem in stems]
    names = ("train", "tune", "val") if hold_out else ("train", "tune")
    for numbers in (by_name, by_place):
        splits: dict[str, list[Sample]] = {name: [] for name in names}
        for sample, n in zip(samples, numbers, strict=True):
            name = "val" if hold_out and n % 5 == 0 else "tune" if n % 10 == 3 else "train"
            splits[name].append(sample)
        if all(splits.values()):
            break
    return splits
