"""What every reader shares: lines of numbers, checks on the boxes, and the dataset they make."""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lcbhd.data.dataset import Dataset
from lcbhd.data.images import header, turn_boxes
from lcbhd.data.sample import Sample
from lcbhd.data.splits import fixed_splits
from lcbhd.runtime.errors import UserError

IGNORED, OTHER = -1, -2  # in place of a class index: a region for every class; an object of none
SEPARATORS = str.maketrans(dict.fromkeys(',;()"\x1a', " "))  # \x1a ends a file that DOS has copied
LARGEST = 1e9  # no label holds such a number, and NaN is not below it either
Where = Callable[[int], str]  # names a row's file and line; worked out only for a row at fault


def number_table(path: Path, text: str, form: str, count: int) -> tuple[np.ndarray, Where]:
    """A row of `count` numbers for each line of a file's `text` that is not blank."""
    lines = text.translate(SEPARATORS).splitlines()
    kind = float if any(sign in text for sign in ".eEnN") else int  # which parses thrice as fast

    def filled() -> list[int]:
        return [index for index, line in enumerate(lines) if line.strip()]

    def parse(rows: list[str]) -> np.ndarray | None:
        with suppress(ValueError):
            table = np.loadtxt(rows, kind, comments=None, ndmin=2) if rows else np.zeros((0, count))
            return (
                table if table.shape[1] == count and abs(table).max(initial=0) < LARGEST else None
            )
        return None

    if (table := parse(lines if any(map(str.strip, lines)) else [])) is None:
        index = next(index for index in filled() if parse([lines[index]]) is None)
        found = text.splitlines()[index].strip()[:80]
        raise UserError(f"{path}, line {index + 1}: expected {form}; found {found!r}.")
    return table, lambda row: f"{path}, line {filled()[row] + 1}"


def class_indices(values: np.ndarray, ids: range, where: Where) -> np.ndarray:
    if not all(value % 1 == 0 and int(value) in ids for value in set(values.tolist())):
        row = int(np.isin(values, ids).argmin())
        raise UserError(f"{where(row)}: class {values[row]:g} is not one of {ids[0]} to {ids[-1]}.")
    return values.astype(np.int64) - ids[0]


@dataclass
class Labels:
    """One image's labels, as its file has them."""

    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))  # corners, in pixels
    kinds: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    where: Where = str
    crowd: np.ndarray | None = None
    areas: np.ndarray | None = None
    size: tuple[int, int] = (0, 0)  # of the image, where the file records it


class DatasetBuilder:
    """Gathers a dataset, and what is wrong with it."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self.suspects: list[str] = []
        self.others = 0

    def measured(self, picture: Path, labels: Labels) -> Sample:
        """A sample whose size is its image's, or else the recorded one."""
        if not picture.is_file():
            return self.sample(picture, labels.size, labels)
        size, tag = header(picture)
        if all(labels.size) and labels.size != size:
            fault = "its labels are for {} × {} pixels, but it has {} × {}"
            if tag > 4 and labels.size == size[::-1]:  # from a tool that heeds no rotation tag
                labels.boxes = turn_boxes(labels.boxes, size, tag)
                fault += " when upright, so they were turned with it"
            self.suspects.append(f"{picture}: {fault.format(*labels.size, *size)}")
        return self.sample(picture, size, labels)

    def sample(self, picture: Path, size: tuple[int, int], labels: Labels) -> Sample:
        """Boxes are never clipped, and repeated ones stay: official scores count them so."""
        boxes, kinds, where = labels.boxes.astype(np.float32), labels.kinds, labels.where
        limit, ignored = size if all(size) else (np.inf, np.inf), kinds == IGNORED
        left, top, right, bottom = boxes.T
        solid = (right > left) & (bottom > top)
        if any(map(np.count_nonzero, (boxes < 0, right > limit[0], bottom > limit[1]))):
            solid &= (boxes[:, :2] < limit).all(1) & (boxes[:, 2:] > 0).all(1)
            beyond = np.maximum(boxes[:, 2:] - limit, -boxes[:, :2]).max(1) > 1
            for row in (beyond & solid).nonzero()[0]:
                self.suspects.append(f"{where(row)}: the box reaches beyond the image")
        for row in (~solid).nonzero()[0]:
            if ignored[row]:  # VisDrone's toolkit gives it a row of pixels
                self.suspects.append(f"{where(row)}: the ignored region has no area")
            else:
                self.problems.append(f"{where(row)}: the box has no area inside the image")
        places = boxes.reshape(-1).view("V16").tolist()  # each box as bytes, which a set can hold
        if len(set(places)) < len(places):
            first: dict[tuple[bytes, int], int] = {}
            keys = enumerate(zip(places, kinds, strict=True))
            repeats = (row for row, key in keys if first.setdefault(key, row) != row)
            self.suspects += [f"{where(row)}: the box repeats an earlier one" for row in repeats]
        self.others += int(np.count_nonzero(kinds == OTHER))
        keep = solid & (kinds >= 0)
        crowd = keep & (False if labels.crowd is None else labels.crowd)
        keep ^= crowd
        objects, regions, crowds = (boxes.compress(rows, 0) for rows in (keep, ignored, crowd))
        areas = None if labels.areas is None else labels.areas[keep]
        return Sample(
            picture.name, picture, *size, objects, kinds[keep], regions, crowds, kinds[crowd], areas
        )

    def dataset(
        self,
        path: Path,
        format: str,
        classes: dict[int, str],
        parts: list[tuple[str, Sample]],
        name: str = "",
        group: Callable[[str], str] | None = None,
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
            self.problems.append(f"{path}: the {len(listed.pop('test'))} test images have no boxes")
        samples = list(dict.fromkeys(sample for split, sample in parts if split in listed))
        _name_apart(samples)
        held_out = {split: listed[split] for split in ("val", "test") if split in listed}
        # Such as COCO128's val, which is its training set, or a folder that has nothing but val.
        pool = listed.get("train", []) + listed.get("trainval", []) or next(iter(held_out.values()))
        held_out = {split: part for split, part in held_out.items() if not set(pool) <= set(part)}
        scored = {sample for part in held_out.values() for sample in part}
        rest = [sample for sample in dict.fromkeys(pool) if sample not in scored]
        uses, spellings = Counter(classes.values()), dict[str, str]()
        for text in uses:
            if (first := spellings.setdefault(text.casefold(), text)) != text:
                self.suspects.append(f"{path}: classes {first!r} and {text!r} differ only in case")
        return Dataset(
            name or path.resolve().stem, format,
            [text if uses[text] == 1 else f"{text} ({key})" for key, text in classes.items()],
            list(classes), samples, fixed_splits(rest, not held_out, group) | held_out,
            own_splits=bool(held_out), problems=self.problems, suspects=self.suspects,
            others=self.others, **traits,
        )  # fmt: skip


def _name_apart(samples: list[Sample]) -> None:
    """Images that share a file name are called by their paths."""
    uses = Counter(sample.name for sample in samples)
    if len(uses) < len(samples):
        paths = [Path(str(sample.source)).absolute() for sample in samples]
        root = os.path.commonpath([path.parent for path in paths])
        for sample, path in zip(samples, paths, strict=True):
            if uses[sample.name] > 1:
                sample.name = path.relative_to(root).as_posix()
