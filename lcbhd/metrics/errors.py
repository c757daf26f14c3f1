"""Why AP50 is not 100: the kinds of error of TIDE (Bolya et al., ECCV 2020) and their costs."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from lcbhd.data import Sample
from lcbhd.detections import Detections
from lcbhd.detections.boxes import nearby, overlap
from lcbhd.metrics import curves
from lcbhd.metrics.matching import GroundTruth, match, owners

FOUND, NEAR = 0.5, 0.1  # IoUs: from the first a box is on an object, and below the second on none


class Kind(IntEnum):
    """A detection is of the first kind that fits it."""

    RIGHT = 0
    IN_CROWD = 1  # neither right nor wrong
    LOCALISATION = 2  # near an object of its class
    CLASS = 3  # on an object of another class
    DUPLICATE = 4  # on an object that a better detection has found
    BOTH = 5  # near an object of another class
    BACKGROUND = 6
    MISSED = 7  # an object that no error of class or of localisation explains


ERRORS = [kind for kind in Kind if kind > Kind.IN_CROWD]


class Errors:
    """Every image's detections in one list, best first, each with its `kind` and its `target`.

    The target is the row of `truth` that the detection is about, or -1.
    """

    def __init__(self, samples: Sequence[Sample], found: Sequence[Detections]) -> None:
        joined, truth = Detections.join(found), GroundTruth.of(samples)
        order = np.argsort(-joined.scores, kind="stable")
        self.found, self.images, self.truth = joined[order], owners(found)[order], truth
        self.kind, self.target = np.full(len(order), Kind.BACKGROUND), np.full(len(order), -1)
        self._assign()
        self.unfound = ~truth.crowd
        self.unfound[self.target[self.kind == Kind.RIGHT]] = False
        rows = np.flatnonzero(np.isin(self.kind, [Kind.CLASS, Kind.LOCALISATION]))
        rows = rows[self.unfound[self.target[rows]]]
        self.nearly = rows[np.unique(self.target[rows], return_index=True)[1]]  # best for an object
        self.missed = self.unfound.copy()
        self.missed[self.target[self.nearly]] = False

    def _assign(self) -> None:
        truth = self.truth
        i, j, iou = self._pairs()
        same = self.found.labels[i] == truth.labels[j]
        own = np.zeros(len(self.found))
        np.maximum.at(own, i[same], iou[same])
        for kind, fits in (  # a later one replaces an earlier one
            (Kind.BOTH, iou > NEAR),
            (Kind.DUPLICATE, same & (iou >= FOUND)),
            (Kind.CLASS, ~same & (iou >= FOUND)),
            (Kind.LOCALISATION, same & (own[i] < FOUND)),
        ):
            closest = np.flatnonzero(fits)[np.unique(i[fits], return_index=True)[1]]
            self.kind[i[closest]], self.target[i[closest]] = kind, j[closest]
        matches = match(truth.candidates(self.found, self.images), FOUND, truth.crowd, truth.crowd)
        rows, targets = np.array([*matches.items()], int).reshape(-1, 2).T
        self.kind[rows] = np.where(truth.crowd[targets], Kind.IN_CROWD, Kind.RIGHT)
        self.target[rows] = targets

    def _pairs(self) -> tuple[np.ndarray, ...]:
        """(detection, object, IoU) for each pair that is near, the closest first."""

        def widened(boxes: np.ndarray) -> np.ndarray:  # to the centre of any smaller neighbour
            return boxes + np.outer((boxes[:, 2:] - boxes[:, :2]).max(1) / 2, [-1, -1, 1, 1])

        boxes, truth = self.found.boxes.astype(float), self.truth
        i, j = np.hstack(
            [
                nearby(widened(boxes), self.images, truth.boxes, truth.images),
                nearby(widened(truth.boxes), truth.images, boxes, self.images)[::-1],
            ]
        )
        iou = overlap(boxes[i], truth.boxes[j]) * ~truth.crowd[j]
        order = np.argsort(-iou, kind="stable")[: np.count_nonzero(iou >= NEAR)]
        return i[order], j[order], iou[order]

    def by_class(self, mended: Kind | None = None) -> dict[int, tuple[np.ndarray, np.ndarray, int]]:
        """For each class with objects: its detections' rows, which are right, and its objects.

        Mending turns an error into a right detection if its object is free, and else removes it.
        """
        labels, right = self.found.labels.copy(), self.kind == Kind.RIGHT
        saved = self.nearly[self.kind[self.nearly] == mended]
        labels[saved], right[saved] = self.truth.labels[self.target[saved]], True
        rows = np.flatnonzero(right | ((self.kind != mended) & (self.kind != Kind.IN_CROWD)))
        rows = rows[labels[rows].argsort(kind="stable")]
        absent = self.truth.crowd | (self.missed & (mended == Kind.MISSED))
        objects = np.bincount(self.truth.labels[~absent])
        parts = np.split(rows, labels[rows].searchsorted(np.arange(1, len(objects) + 1)))
        return {
            label: (parts[label], right[parts[label]], int(objects[label]))
            for label in np.flatnonzero(objects).tolist()
        }

    def ap50(self, mended: Kind | None = None) -> float:
        """In percent, as COCO counts it. With no object left to find, nothing is lacking."""
        classes = self.by_class(mended).values()
        each = [curves.sampled_ap(*curves.curve(right, objects)) for _, right, objects in classes]
        return 100 * float(np.mean(each or [1]))

    def lost(self) -> dict[Kind, float]:
        """The points of AP50 that mending each kind alone would gain."""
        now = self.ap50()
        return {kind: max(self.ap50(kind) - now, 0) for kind in ERRORS}
