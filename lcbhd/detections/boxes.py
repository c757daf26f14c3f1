"""Box operations. Boxes are (n, 4) arrays of (left, top, right, bottom)."""

import numpy as np

# (left, top, right, bottom) = TO_CORNERS @ (centre x, centre y, width, height)
TO_CORNERS = np.kron([[1, -0.5], [1, 0.5]], np.eye(2))


def coco_boxes(corners: np.ndarray) -> np.ndarray:
    """(left, top, width, height) for each box."""
    corners = corners.astype(np.float64)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])


def centre_form(corners: np.ndarray) -> np.ndarray:
    """(centre x, centre y, width, height) for each box."""
    return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def overlap(a: np.ndarray, b: np.ndarray, crowd: np.ndarray | bool = False) -> np.ndarray:
    """Row by row: the IoU, or where b is a crowd, the share of a that lies in it."""
    sides = (np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])).clip(0)
    both = sides[:, 0] * sides[:, 1]
    return both / np.where(crowd, area(a), area(a) + area(b) - both).clip(1e-30)


def nearby(
    a: np.ndarray, a_groups: np.ndarray, b: np.ndarray, b_groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs (i, j) in which a[i] holds the centre of b[j], as it must to cover half of it."""
    x, y = (b[:, :2] + b[:, 2:]).T / 2
    a = a + [-1e-6, -1e-6, 1e-6, 1e-6]  # rounding must not lose a centre that is on an edge
    keys = b_groups + 1j * x  # complex numbers sort by their real part first
    order = keys.argsort()
    first, last = (keys[order].searchsorted(a_groups + 1j * a[:, side]) for side in (0, 2))
    counts = (last - first).clip(0)  # a box that is inside out holds nothing
    i = np.arange(len(a)).repeat(counts)
    j = order[np.arange(len(i)) + (last - counts.cumsum()).repeat(counts)]
    inside = (a[i, 1] <= y[j]) & (y[j] <= a[i, 3])
    return i[inside], j[inside]
