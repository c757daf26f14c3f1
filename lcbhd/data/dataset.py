"""The one form that every reader gives."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lcbhd.data import arrays
from lcbhd.data.checks import LabelChecker
from lcbhd.data.problems import Problem
from lcbhd.data.sample import Sample
from lcbhd.data.splits import Rule, Splits, by_content
from lcbhd.runtime.errors import UserError, require_choice


@dataclass(eq=False, repr=False)
class Dataset:
    name: str
    format: str
    classes: list[str]
    class_ids: list[int]  # what the label files call each class; results files do the same
    samples: list[Sample]
    splits: Mapping[str, list[Sample]]  # train, tune, and val or test or both
    own_splits: bool = False  # whether its makers chose the test set
    overhead: bool = False  # seen from above, so that no side is up
    problems: list[Problem] = field(default_factory=list)  # what was left out
    protocol: str = "coco"  # how its makers score it
    suspects: list[Problem] = field(default_factory=list)  # what looks wrong but was kept
    others: int = 0  # labelled objects of no class, such as VisDrone's "others"

    @staticmethod
    def from_samples(
        samples: Iterable[Sample | tuple[Any, Any, Any]],
        classes: Sequence[str],
        splits: arrays.Splits | None = None,
        name: str = "samples",
    ) -> "Dataset":
        """A dataset from `Sample`s or (image, boxes, labels) tuples, checked and split as usual.

        image: a file's path, or an array or tensor of grey, RGB or RGBA pixels of any depth.
        boxes: (objects, 4), each left, top, right, bottom in pixels.
        labels: for each box, an index into `classes` or a name from it.
        splits: the split of each sample, or the samples of each split by index or name, such as
            {"val": range(80, 100)}. Without `train`, all other samples are trained on.
        """
        builder, names = DatasetBuilder(), arrays.class_names(classes)
        parts = arrays.parts(samples, names, splits, builder)
        return builder.dataset(Path(name), "samples", dict(enumerate(names, 1)), parts, name)

    @property
    def reported(self) -> str:
        """The split whose score is reported."""
        return "val" if "val" in self.splits else "test"

    def split(self, name: str) -> list[Sample]:
        require_choice("split", name, [*self.splits, "all"])
        if not (samples := self.samples if name == "all" else self.splits[name]):
            raise UserError(f"{self.name} has too few images ({len(self.samples)}) for '{name}'.")
        return samples

    def with_splits(self, rule: str) -> "Dataset":
        """The splits for a run: the dataset's `own`, or those that a paper used.

        `full` trains on the validation set too, as papers do. So does `test`, which reports the
        test split and validates on `val`. `trainval` also trains on `val`. `seen` trains on every
        image and reports the same ones, which measures memory and not detection.
        """
        require_choice("splits", rule, ["own", "full", "test", "trainval", "seen"])
        if rule == "seen":
            return replace(self, splits={"train": self.samples, "tune": [], "val": self.samples})
        splits = self.splits
        splits = replace(splits, for_a_run=True) if isinstance(splits, Splits) else splits
        if rule == "own":
            return replace(self, splits=splits)
        train, val = splits["train"] + splits["tune"], splits.get("val", [])
        if rule == "full":
            return replace(self, splits={**splits, "train": train, "tune": []})
        if not splits.get("test"):
            raise UserError(f"splits={rule} needs a labelled test split; {self.name} has none.")
        train, tune = (train + val, []) if rule == "trainval" else (train, val)
        return replace(self, splits={"train": train, "tune": tune, "test": splits["test"]})

    def with_named_splits(self, names: Mapping[str, list[str]]) -> "Dataset | None":
        """The splits that a run's run.json lists, or None if it lists images that are not here."""
        samples = {sample.name: sample for sample in self.samples}
        if any(name not in samples for part in names.values() for name in part):
            return None
        return replace(
            self, splits={key: [samples[n] for n in part] for key, part in names.items()}
        )

    def __repr__(self) -> str:
        sizes = ", ".join(f"{len(part)} {name}" for name, part in self.splits.items())
        boxes = sum(len(sample.boxes) for sample in self.samples)
        classes = f"{len(self.classes)} class{'es' * (len(self.classes) != 1)}"
        return f"{self.name}: {sizes} images; {boxes} boxes of {classes}"


class DatasetBuilder(LabelChecker):
    """Gathers a reader's samples into a dataset."""

    def dataset(
        self,
        path: Path,
        format: str,
        classes: dict[int, str],
        parts: list[tuple[str, Sample]],
        name: str = "",
        rule: Rule = by_content,
        **traits: Any,
    ) -> Dataset:
        """`classes` has names by id, and `parts` each sample with the split that its makers chose.

        A scored image is never trained on.
        """
        listed: dict[str, list[Sample]] = {}
        for split, sample in dict.fromkeys(parts):
            listed.setdefault(split, []).append(sample)
        if not any(len(s.boxes) + len(s.crowds) + len(s.ignored) for _, s in parts):
            cause = f" Left out {self.problems[0]}." if self.problems else ""
            raise UserError(f"{path} has no boxes in its {len(parts)} labelled images.{cause}")
        if len(listed) > 1 and "test" in listed and not any(len(s.boxes) for s in listed["test"]):
            self.report("unlabelled-test-set", path, len(listed.pop("test")))
        samples = list(dict.fromkeys(sample for split, sample in parts if split in listed))
        _name_apart(samples)
        splits = _split(listed, rule)
        uses, spellings = Counter(classes.values()), dict[str, str]()
        for text in uses:
            if (first := spellings.setdefault(text.casefold(), text)) != text:
                self.report("class-case", path, first, text)
        return Dataset(
            name or path.resolve().stem, format,
            [text if uses[text] == 1 else f"{text} ({key})" for key, text in classes.items()],
            list(classes), samples, splits,
            own_splits=bool(splits.own.keys() - {"tune"}),
            problems=self.problems, suspects=self.suspects, others=self.others, **traits,
        )  # fmt: skip


def _split(listed: dict[str, list[Sample]], rule: Rule) -> Splits:
    """The makers' splits, completed by automatic ones."""
    own = {str(split): listed[split] for split in ("tune", "val", "test") if split in listed}
    # Such as COCO128's val, which is its training set, or a folder that has nothing but val.
    pool = listed.get("train", []) + listed.get("trainval", []) or next(iter(own.values()))
    own = {split: part for split, part in own.items() if not set(pool) <= set(part)}
    scored = {sample for part in own.values() for sample in part}
    return Splits(own, [sample for sample in dict.fromkeys(pool) if sample not in scored], rule)


def _name_apart(samples: list[Sample]) -> None:
    """Images that share a file name are called by their paths."""
    uses = Counter(sample.name for sample in samples)
    if len(uses) < len(samples):
        paths = {s: s.source.absolute() for s in samples if isinstance(s.source, Path)}
        root = os.path.commonpath([path.parent for path in paths.values()])
        for sample, path in paths.items():
            if uses[sample.name] > 1:
                sample.name = path.relative_to(root).as_posix()


def image_ids(names: Sequence[str]) -> list[int]:
    """COCO ids: the files' own numbers if each has one, else their places, counted from 1."""
    numbers = [int(stem) for name in names if (stem := Path(name).stem).isdecimal()]
    return numbers if len(set(numbers)) == len(names) else list(range(1, len(names) + 1))
