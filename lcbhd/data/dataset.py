"""The one form that every reader gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from lcbhd.data.sample import Sample
from lcbhd.runtime.errors import UserError, require_choice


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
