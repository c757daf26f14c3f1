"""A bound on an image's detections. A weak model gives over 100,000, nearly all of them noise."""

import numpy as np

from lcbhd.detections.detections import Detections

ALWAYS, PER_CLASS = 100, 1500  # COCO's cap, and AI-TOD's, which is the largest of any protocol
PER_IMAGE = 10 * PER_CLASS
SPARE = 10  # detections for each object that the model expects
OBJECT_PIXELS = 8 * 8  # in a large image, objects are no denser than one in this area


def pruned(found: Detections, pixels: int) -> Detections:
    """What any protocol's cap would count, and more where the model sees many objects.

    The scores add up to the number of objects that the model expects. So the second part grows in
    a crowded or a large image, and holds every detection that scores 1 / SPARE or more.
    """
    if len(found) <= PER_CLASS:
        return found
    by_class = np.argsort(found.labels, kind="stable")  # and within a class, still best first
    rank, labels = np.empty(len(found), int), found.labels[by_class]
    rank[by_class] = np.arange(len(found)) - labels.searchsorted(labels)
    keep = rank < ALWAYS
    keep[np.flatnonzero(rank < PER_CLASS)[:PER_IMAGE]] = True
    room = max(PER_IMAGE, pixels // OBJECT_PIXELS)
    keep[: min(round(SPARE * found.scores.sum(dtype=float)), room)] = True
    return found[keep]
