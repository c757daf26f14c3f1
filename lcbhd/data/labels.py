"""What every reader shares: lines of numbers, checks on the boxes, and the dataset they make."""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lcbhd.data.dataset import Dataset, Sample, fixed_splits
from lcbhd.data.images import header, turn_boxes
from lcbhd.errors import UserError

IGNORED, OTHER = -1, -2  # in place of a class index: a region for every class; an object of none
SEPARATORS = str.maketrans(dict.fromkeys(',;()"\x1a', " "))  # \x1a ends a file that DOS has copied
Where = Callable[[int], str]  # names a row's file and line; worked out only for a row at fault


def number_table(path: Path, text: str, form: str, count: int) -> tuple[np.ndarray, Where]:
    """A row of `count` numbers for each line of a file's `text` that is not blank."""
    lines = text.translate(SEPARATORS).splitlines()
    filled = [index for index, line in enumerate(lines) if line.strip()]

    def parse(rows: list[str]) -> np.ndarray | None:
        with suppress(ValueError):
            table = np.loadtxt(rows, comments=None, ndmin=2) if rows else np.zeros((0, count))
            return table if table.shape[1] == count and np.isfinite(table).all() else None
        return None

    if (table := parse(lines if filled else [])) is None:
        index = next(index for index in filled if parse([lines[index]]) is None)
        found = text.splitlines()[index].strip()[:80]
        raise UserError(f"{path}, line {index + 1}: expected {form}; found {found!r}.")
    return table, lambda row: f"{path}, line {filled[row] + 1}"


def class_indices(values: np.ndarray, ids: range, where: Where) -> np.ndarray:
    wrong = (values < ids[0]) | (values > ids[-1]) | (values != values.round())
    if wrong.any():
        row = int(wrong.argmax())
        raise UserError(f"{where(row)}: class {values[row]:g} is not one of {ids[0]} to {ids[-1]}.")
    return values.astype(np.int64) - ids[0]


@dataclass
class Labels:
    """One picture's labels, as its file has them."""

    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))  # corners, in pixels
    kinds: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    where: Where = str
    crowd: np.ndarray | None = None
    areas: np.ndarray | None = None
    size: tuple[int, int] = (0, 0)  # of the picture, where the file records it


class Reading:
    """Gathers a dataset, and what is wrong with it."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self.suspects: list[str] = []
        self.others = 0

    def measured(self, picture: Path, labels: Labels) -> Sample:
        """A sample whose size is its picture's, or else the recorded one."""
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
        limit = np.array(size if all(size) else (np.inf, np.inf), np.float32)
        sides = np.minimum(boxes[:, 2:], limit) - np.maximum(boxes[:, :2], 0)
        solid, ignored = np.minimum(sides[:, 0], sides[:, 1]) > 0, kinds == IGNORED
        for row in (~solid).nonzero()[0]:
            if ignored[row]:  # VisDrone's toolkit gives it a row of pixels
                self.suspects.append(f"{where(row)}: the ignored region has no area")
            else:
                self.problems.append(f"{where(row)}: the box has no area inside the picture")
        beyond = np.maximum(boxes[:, 2:] - limit, -boxes[:, :2]) > 1
        for row in ((beyond[:, 0] | beyond[:, 1]) & solid).nonzero()[0]:
            self.suspects.append(f"{where(row)}: the box reaches beyond the picture")
        rows = list(zip(boxes.reshape(-1).view("V16").tolist(), kinds.tolist(), strict=True))
        if len(set(rows)) < len(rows):
            first: dict[tuple[bytes, int], int] = {}
            repeats = (row for row, key in enumerate(rows) if first.setdefault(key, row) != row)
            self.suspects += [f"{where(row)}: the box repeats an earlier one" for row in repeats]
        self.others += int(np.count_nonzero(kinds == OTHER))
        keep = solid & (kinds >= 0)
        crowd = keep & (False if labels.crowd is None else labels.crowd)
        keep ^= crowd
        return Sample(
            picture.name, picture, *size, boxes[keep], kinds[keep], boxes[ignored], boxes[crowd],
            kinds[crowd], None if labels.areas is None else labels.areas[keep],
        )  # fmt: skip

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

        A scored picture is never trained on.
        """
        listed: dict[str, list[Sample]] = {}
        for split, sample in dict.fromkeys(parts):
            listed.setdefault(split, []).append(sample)
        if not listed:
            raise UserError(f"{path} holds no labelled pictures.")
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
        uses = Counter(classes.values())
        return Dataset(
            name or path.resolve().stem, format,
            [text if uses[text] == 1 else f"{text} ({key})" for key, text in classes.items()],
            list(classes), samples, fixed_splits(rest, not held_out, group) | held_out,
            own_splits=bool(held_out), problems=self.problems, suspects=self.suspects,
            others=self.others, **traits,
        )  # fmt: skip


def _name_apart(samples: list[Sample]) -> None:
    """Pictures that share a file name are called by their paths."""
    uses = Counter(sample.name for sample in samples)
    if len(uses) < len(samples):
        paths = [Path(str(sample.source)).absolute() for sample in samples]
        root = os.path.commonpath([path.parent for path in paths])
        for sample, path in zip(samples, paths, strict=True):
            if uses[sample.name] > 1:
                sample.name = path.relative_to(root).as_posix()
