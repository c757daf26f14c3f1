"""Which detection found which object: the one matcher under every protocol.

Boxes are (left, top, right, bottom). Only boxes of one group, such as an image and class, can pair.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lcbhd.data import Sample
from lcbhd.detections import Detections
from lcbhd.detections.boxes import area, coco_boxes, nearby, overlap


def in_ignored(boxes: np.ndarray, sample: Sample) -> np.ndarray:
    """Which boxes lie half or more in the ignored regions, taken together.

    Counted in whole pixels from 1, as the VisDrone toolkit does, which widens a region by one.
    """
    if not len(sample.ignored):
        return np.zeros(len(boxes), bool)
    size = [sample.width or np.inf, sample.height or np.inf]
    regions, boxes = (np.floor(coco_boxes(b) + 0.500001).clip(1) for b in (sample.ignored, boxes))
    low, high = regions[:, :2] - 1, np.minimum(regions[:, :2] + regions[:, 2:], size)
    # The regions' edges cut the image into a few cells, each wholly ignored or not at all.
    spans, lengths = [], []
    for axis in (0, 1):
        edges = np.union1d(low[:, axis], high[:, axis])
        spans.append((low[:, [axis]] <= edges[:-1]) & (edges[1:] <= high[:, [axis]]))
        start = boxes[:, [axis]]
        lengths.append(np.diff(edges.clip(start, start + boxes[:, [axis + 2]])))
    covered = (lengths[0] @ (spans[0].T @ spans[1]) * lengths[1]).sum(1)
    return covered >= boxes[:, 2] * boxes[:, 3] / 2


@dataclass(eq=False)
class GroundTruth:
    """The objects and crowds of many images, end to end."""

    boxes: np.ndarray
    labels: np.ndarray
    areas: np.ndarray
    crowd: np.ndarray
    images: np.ndarray

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> "GroundTruth":
        rows = [(s.boxes, s.labels, area(s.boxes) if s.areas is None else s.areas) for s in samples]
        rows += [(s.crowds, s.crowd_labels, area(s.crowds)) for s in samples]
        boxes, labels, areas = map(np.concatenate, zip(*rows, strict=True))
        crowd, images = np.divmod(owners([row[0] for row in rows]), len(samples))
        return cls(boxes.astype(float), labels.astype(int), areas, crowd > 0, images)

    def candidates(self, found: Detections, images: np.ndarray) -> tuple[np.ndarray, ...]:
        """(detection, ground-truth box, overlap) for every pair that could match at IoU 0.5."""
        boxes, step = found.boxes.astype(float), images.max(initial=self.images.max(initial=0)) + 1
        ours, theirs = found.labels * step + images, self.labels * step + self.images
        objects, crowds = np.flatnonzero(~self.crowd), np.flatnonzero(self.crowd)
        i, j = nearby(boxes, ours, self.boxes[objects], theirs[objects])
        k, within = nearby(self.boxes[crowds], theirs[crowds], boxes, ours)
        i, j = np.r_[i, within], np.r_[objects[j], crowds[k]]
        overlaps = overlap(boxes[i], self.boxes[j], self.crowd[j])
        return tuple(column[overlaps >= 0.5] for column in (i, j, overlaps))


def owners(parts: Sequence[np.ndarray] | Sequence[Detections]) -> np.ndarray:
    """For each row of the parts joined end to end, which part it came from."""
    return np.arange(len(parts)).repeat([len(part) for part in parts])


def match(
    pairs: tuple[np.ndarray, ...], threshold: float, crowd: np.ndarray, optional: np.ndarray
) -> dict[int, int]:
    """{detection: ground-truth box}. Detections are numbered best first, and choose in that order.

    Each takes the free ground-truth box that it overlaps most, by `threshold` at least. It takes an
    `optional` one only if there is no other, and a crowd stays free for the next.
    """
    i, j, overlaps = (column[pairs[2] >= threshold] for column in pairs)
    order = np.lexsort((-j, -overlaps, optional[j], i))  # a tie goes to the later box, as in COCO
    matches, taken = {}, set()
    for detection, box, shared in zip(*(c[order].tolist() for c in (i, j, crowd[j])), strict=True):
        if detection not in matches and (shared or box not in taken):
            matches[detection] = box
            taken.add(box)
    return matches
