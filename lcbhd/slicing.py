"""Detection in an image far larger than a network's input: cut it up, and mend the seams.

An object smaller than the overlap is whole in some slice. A larger one is found in pieces, which
are joined, or whole in a coarser slice: each level's are four times as wide, up to the image.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from math import ceil

import numpy as np

from lcbhd.detections import TO_CORNERS, Detections
from lcbhd.detections.boxes import area, nearby
from lcbhd.detections.boxes import overlap as iou_of
from lcbhd.metrics.matching import owners
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError

MIN_SIDE = 32
OVERLAP = 1 / 4  # of a slice's side, at least
MARGIN = 1 / 8  # of the overlap: a box this near a seam may have been cut by it
FITS = 1 - 2 * MARGIN  # of the overlap: an object up to this size is whole in some slice
GROWTH = 4
SAME = 0.3  # the IoU from which two slices' boxes can be one object; a pixel costs tiny boxes much
CREDIBLE = 0.1  # a view of an object is heeded if it has this share of the best view's score
_OUTWARDS = np.array([-1, -1, 1, 1])

Detect = Callable[[Iterable[np.ndarray]], Iterator[Detections]]


def require_side(side: int) -> None:
    if not isinstance(side, int | np.integer) or side < MIN_SIDE:
        raise UserError(f"slice must be a whole number of pixels, {MIN_SIDE} or more; got {side}.")


def sliced(detect: Detect, image: np.ndarray, side: int, overlap: float = OVERLAP) -> Detections:
    """What `detect` finds in overlapping squares of `side` pixels, in the image's own pixels."""
    require_side(side)
    height, width = image.shape[:2]
    if max(height, width) <= side:
        return next(detect([image]))
    levels = [side]
    while levels[-1] < max(height, width):
        levels.append(GROWTH * levels[-1])
    plan = [(own, window) for own in levels for window in windows(width, height, own, overlap)]
    corners, parts, cuts = np.array([window for _, window in plan]), [], []
    shown = progress.bar(corners, "Slices", unit="slice")
    views = detect(image[top:bottom, left:right] for left, top, right, bottom in shown)
    for (own, window), found in zip(plan, views, strict=True):
        found.boxes = found.boxes + window[[0, 1, 0, 1]]
        gaps, sides = (window - found.boxes) * _OUTWARDS, found.boxes[:, 2:] - found.boxes[:, :2]
        cut = (window != [0, 0, width, height]) & (gaps < MARGIN * overlap * own)
        # The next slice sees all of a short piece, and what lies beyond it.
        keep = ~(cut & (gaps + np.tile(sides, 2) < FITS * overlap * own)).any(1)
        if own > side:  # a coarse level is only for what the one before may have cut
            keep &= sides.max(1) > FITS * overlap * own / GROWTH
        parts.append(found[keep])
        cuts.append(cut[keep].any(1))
    found, cut = Detections.join(parts), np.concatenate(cuts)
    places = owners(parts)
    del parts
    return _merged(found, cut, _objects(_links(found, cut, places, corners), places))


def windows(width: int, height: int, side: int, overlap: float) -> np.ndarray:
    """(n, 4) corners: all of one size, and evenly spread."""

    def spans(length: int) -> list[tuple[int, int]]:
        spare = max(length - side, 0)
        starts = np.linspace(0, spare, ceil(spare / (side - ceil(overlap * side))) + 1).round()
        return [(int(start), min(int(start) + side, length)) for start in starts]

    return np.array([(x[0], y[0], x[1], y[1]) for y, x in product(spans(height), spans(width))])


def _clip(boxes: np.ndarray, window: np.ndarray) -> np.ndarray:
    return boxes.clip(window[[0, 1, 0, 1]], window[[2, 3, 2, 3]])


def _links(
    found: Detections, cut: np.ndarray, places: np.ndarray, windows: np.ndarray
) -> list[list[int]]:
    """Pairs of boxes from two slices that agree where both slices look, the surest pair first."""
    starts = places.searchsorted(np.arange(len(windows) + 1))

    def seen(place: int, part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        boxes = _clip(found.boxes[starts[place] : starts[place + 1]], part)
        rows = np.flatnonzero(area(boxes))
        return starts[place] + rows, boxes[rows]

    trust = np.sqrt(found.scores) / np.where(cut, 3, 1)  # pieces of two objects can look alike
    pairs, strengths = [np.zeros((0, 2), int)], [np.zeros(0)]
    for first, window in enumerate(windows):
        shared = _clip(windows[:first], window)
        for second in np.flatnonzero(area(shared)).tolist():
            (ours, a), (theirs, b) = (seen(place, shared[second]) for place in (first, second))
            m, n = nearby(a, found.labels[ours], b, found.labels[theirs])
            i, j = ours[m], theirs[n]
            whole = iou_of(found.boxes[i], found.boxes[j])
            iou = np.where(cut[i] | cut[j], iou_of(a[m], b[n]), whole)
            pairs.append(np.c_[i, j][iou >= SAME])
            strengths.append((iou * trust[i] * trust[j])[iou >= SAME])
    return np.vstack(pairs)[np.argsort(-np.concatenate(strengths), kind="stable")].tolist()


def _objects(links: list[list[int]], places: np.ndarray) -> set[tuple[int, ...]]:
    """Linked boxes in groups. Two boxes that one slice told apart are never in one group."""
    groups: dict[int, tuple[int, ...]] = {}
    for i, j in links:
        both = groups.get(i, (i,)) + groups.get(j, (j,))
        if len({places[box] for box in both}) == len(both):
            groups.update(dict.fromkeys(both, both))
    return set(groups.values())


def _merged(found: Detections, cut: np.ndarray, groups: set[tuple[int, ...]]) -> Detections:
    """A box for each group, with its best score: its best whole view, or else its pieces joined."""
    keep = np.ones(len(found), bool)
    for group in groups:
        best, *others = rows = sorted(group, key=lambda row: -found.scores[row])
        keep[others] = False
        rows = [row for row in rows if found.scores[row] >= CREDIBLE * found.scores[best]]
        rows = [row for row in rows if not cut[row]][:1] or rows
        if rows == [best]:
            continue
        donors = np.array(rows)[(found.boxes[rows] * _OUTWARDS).argmax(0)]  # one for each edge
        found.boxes[best] = found.boxes[donors, range(4)]
        if found.raw_covariance is not None:  # edges from different slices err independently
            edges = (TO_CORNERS @ found.raw_covariance[donors] @ TO_CORNERS.T)[range(4), range(4)]
            back = np.linalg.inv(TO_CORNERS)
            found.raw_covariance[best] = back @ (edges * (donors == donors[:, None])) @ back.T
    order = np.argsort(-found.scores, kind="stable")
    return found[order[keep[order]]]
