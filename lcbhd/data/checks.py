"""The checks that every image's labels pass, whichever format or array they came from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lcbhd.data.images import header, turn_boxes
from lcbhd.data.problems import Place, Problem
from lcbhd.data.sample import Sample

IGNORED, OTHER = -1, -2  # in place of a class index: a region for every class; an object of none
LARGEST = 1e9  # no label holds such a number, and NaN is not below it either
Where = Callable[[int], Place]  # a row's file and line; worked out only for a row at fault


@dataclass
class Labels:
    """One image's labels, as its file has them."""

    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))  # corners, in pixels
    kinds: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    where: Where = lambda row: Place("", row + 1)
    crowd: np.ndarray | None = None
    areas: np.ndarray | None = None
    size: tuple[int, int] = (0, 0)  # of the image, where the file records it


class LabelChecker:
    """Makes samples from labels, and gathers what is wrong with them."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.suspects: list[Problem] = []
        self.others = 0

    def report(self, kind: str, place: Place | Path | str, *details: object) -> Problem:
        problem = Problem.of(kind, place, *details)
        (self.problems if problem.dropped else self.suspects).append(problem)
        return problem

    def report_missing(self, images: list[Path]) -> None:
        """Labels without any of their images are meant so: they can still be scored."""
        missing = [image for image in images if not image.is_file()]
        for image in missing if len(missing) < len(images) else []:
            self.report("missing-image", image)

    def header(self, image: Path) -> tuple[tuple[int, int], int]:
        """An image's upright size and rotation tag. Bands that go unused are reported once."""
        size, tag, unused = header(image)
        if unused and not any(suspect.kind == "unused-bands" for suspect in self.suspects):
            self.report("unused-bands", image, unused)
        return size, tag

    def measured(self, image: Path, labels: Labels) -> Sample:
        """A sample whose size is its image's, or else the recorded one."""
        if not image.is_file():
            return self.sample(image, labels.size, labels)
        size, tag = self.header(image)
        if all(labels.size) and labels.size != size:
            if turned := tag > 4 and labels.size == size[::-1]:  # its tool heeds no rotation tag
                labels.boxes = turn_boxes(labels.boxes, size, tag)
            self.report("turned-labels" if turned else "wrong-size", image, *labels.size, *size)
        return self.sample(image, size, labels)

    def sample(self, image: Path, size: tuple[int, int], labels: Labels) -> Sample:
        """Boxes are never clipped, and repeated ones stay: official scores count them so."""
        boxes, kinds, where = labels.boxes.astype(np.float32), labels.kinds, labels.where
        limit, ignored = size if all(size) else (np.inf, np.inf), kinds == IGNORED
        left, top, right, bottom = boxes.T
        solid = (right > left) & (bottom > top)
        if any(map(np.count_nonzero, (boxes < 0, right > limit[0], bottom > limit[1]))):
            solid &= (boxes[:, :2] < limit).all(1) & (boxes[:, 2:] > 0).all(1)
            beyond = np.maximum(boxes[:, 2:] - limit, -boxes[:, :2]).max(1) > 1
            for row in (beyond & solid).nonzero()[0]:
                self.report("box-beyond-image", where(row))
        for row in (~solid).nonzero()[0]:  # VisDrone's toolkit gives such a region a row of pixels
            self.report("empty-region" if ignored[row] else "empty-box", where(row))
        places = boxes.reshape(-1).view("V16").tolist()  # each box as bytes, which a set can hold
        if len(set(places)) < len(places):
            first: dict[tuple[bytes, int], int] = {}
            for row, key in enumerate(zip(places, kinds, strict=True)):
                if first.setdefault(key, row) != row:
                    self.report("repeated-box", where(row))
        self.others += int(np.count_nonzero(kinds == OTHER))
        keep = solid & (kinds >= 0)
        crowd = keep & (False if labels.crowd is None else labels.crowd)
        keep ^= crowd
        objects, regions, crowds = (boxes.compress(rows, 0) for rows in (keep, ignored, crowd))
        areas = None if labels.areas is None else labels.areas[keep]
        return Sample(
            image.name, image, *size, objects, kinds[keep], regions, crowds, kinds[crowd], areas
        )
