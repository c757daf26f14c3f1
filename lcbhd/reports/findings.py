"""The figures behind a report, for one detector on one split."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np

from lcbhd import evaluation
from lcbhd.data import Dataset
from lcbhd.detections import Detections
from lcbhd.metrics import curves
from lcbhd.metrics.errors import Errors, Kind
from lcbhd.metrics.evaluator import Evaluator
from lcbhd.metrics.protocols import without_ignored

IMAGES = 1000  # whose errors are studied. The scores are for all
DETECTIONS = 500  # of an image, or three for each object if that is more
NOTHING = -1  # in the confusion matrix: no object, or no detection


class Findings:
    """`found` has the detections for each image of the split. `others` are further protocols."""

    def __init__(
        self,
        name: str,
        dataset: Dataset,
        split: str,
        found: Iterable[Detections],
        history: Sequence[dict[str, float]] = (),
        others: Iterable[str] = (),
    ) -> None:
        samples, kept = dataset.split(split), []
        step = ceil(len(samples) / IMAGES)
        first = next((i for i, sample in enumerate(samples) if len(sample.boxes)), 0) % step

        def noted() -> Iterator[Detections]:
            for index, (sample, each) in enumerate(zip(samples, found, strict=True)):
                if index % step == first:
                    best = np.argsort(-each.scores, kind="stable")
                    best = best[: max(DETECTIONS, 3 * len(sample.boxes))]
                    kept.append(Detections(each.boxes, each.scores, each.labels)[best])
                yield each

        self.name, self.classes, self.history = name, dataset.classes, history
        self.scores = evaluation.report(dataset, split, noted(), others=others)
        self.samples, self.found = without_ignored(samples[first::step], kept)

    @cached_property
    def errors(self) -> Errors:
        return Errors(self.samples, self.found)

    @cached_property
    def lost(self) -> dict[Kind, float]:
        return self.errors.lost()

    @cached_property
    def shown(self) -> np.ndarray:
        """Which detections reach the suggested threshold."""
        return self.errors.found.scores >= self.scores["score_threshold"]

    @cached_property
    def by_class(self) -> list[dict[str, Any]]:
        """The weakest class first. P and R are at the score that gives the class its best F1."""
        rows = []
        for label, (detections, right, objects) in self.errors.by_class().items():
            recall, precision = curves.curve(right, objects)
            row = {"name": self.classes[label], "objects": objects, "curve": (recall, precision)}
            row |= self.scores["classes"][self.classes[label]] | {"P": None, "R": 0, "score": None}
            if right.any():
                best = (recall * precision / (recall + precision + 1e-16)).argmax()
                row |= {"P": 100 * precision[best], "R": 100 * recall[best]}
                row |= {"score": self.errors.found.scores[detections[best]]}
            rows.append(row)
        return sorted(rows, key=lambda row: row["AP"])

    @cached_property
    def by_size(self) -> list[dict[str, Any]]:
        """For each doubling of √area that has objects: their AP, and the share that is found."""
        errors, truth = self.errors, self.errors.truth
        hit = np.zeros(len(truth.boxes), bool)
        hit[errors.target[self.shown & (errors.kind == Kind.RIGHT)]] = True
        every = self.samples, self.found, len(self.classes), curves.sampled_ap, True, False
        evaluator, sizes, rows = Evaluator(*every), np.sqrt(truth.areas), []
        for low, high in pairwise([0, *(2 ** np.arange(2, 17)).tolist()]):
            if (these := ~truth.crowd & (low <= sizes) & (sizes < high)).any():
                ap = np.nanmean(evaluator.tables(len(errors.found), low, high - 1e-6)[0])
                row = {"low": low, "high": high, "objects": int(these.sum())}
                rows.append(row | {"AP": 100 * ap, "recall": 100 * hit[these].mean()})
        return rows

    @cached_property
    def confusion(self) -> Counter[tuple[int, int]]:
        """(labelled class, detected class) at the suggested threshold. Each object counts once."""
        errors, truth = self.errors, self.errors.truth
        right, wrong = (
            np.flatnonzero(self.shown & (errors.kind == kind)) for kind in (Kind.RIGHT, Kind.CLASS)
        )
        rows = np.r_[right, wrong]
        objects, firsts = np.unique(errors.target[rows], return_index=True)
        labelled = np.full(len(errors.found), NOTHING)
        labelled[rows[firsts]] = truth.labels[objects]
        counted = self.shown & (errors.kind != Kind.IN_CROWD)
        pairs = np.c_[labelled, errors.found.labels][counted].tolist()
        left = np.delete(truth.labels, np.r_[objects, np.flatnonzero(truth.crowd)]).tolist()
        return Counter([*map(tuple, pairs), *((label, NOTHING) for label in left)])
