"""The aerial look of generated scenes: land is laid out around the boxes, and sets their classes.

A car and a boat are the same drawing, so only the ground under one tells its class. The same
drawing on a roof is a vent, which has no label.
"""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

CLASSES = ["car", "boat", "plane"]
FINE = 4  # objects are drawn this much finer than a pixel, so that edges fall between pixels
SHADOW = np.array([0.07, 0.09])  # how far one falls, in x and y, as a share of an object's length
GROUNDS = {
    "car park": (86, 87, 92),
    "water": (38, 82, 104),
    "apron": (150, 146, 134),
    "field": (104, 122, 70),
    "wood": (66, 92, 52),
    "roof": (150, 88, 66),
}
HOMES = ["car park", "water", "apron"]  # of each class
EMPTY = ["car park", "water", "field", *["wood"] * 2, *["roof"] * 3]  # plots with no object
PAINTS = np.array([(236, 236, 232), (205, 48, 42), (188, 196, 206), (232, 196, 60), (84, 146, 224)])


def _mirrored(*half: tuple[float, float]) -> np.ndarray:
    return np.array([*half, *((x, -y) for x, y in reversed(half))])


# Outlines along the x axis, each with its factor on the paint. Later ones cover earlier ones.
VEHICLE = [
    (_mirrored((-10, 3.2), (-9, 4.6), (6.5, 4.6), (9, 3.6), (10, 1.6)), 1.0),
    (_mirrored((-6.5, 3.2), (-4, 3.9), (2.5, 3.9), (5, 3)), 0.25),
    (_mirrored((-4.4, 3.2), (1.8, 3.2)), 1.08),
]
PLANE = [
    (_mirrored((-1.5, 1), (-3.8, 9.5), (-2, 9.5), (3.5, 1)), 0.86),
    (_mirrored((-9, 0.5), (-10, 4), (-8.8, 4), (-6, 0.5)), 0.86),
    (_mirrored((-9.5, 0.5), (-5, 1.5), (7.5, 1.5), (10, 0.4)), 1.05),
]


def paint(
    rng: Generator, size: int, boxes: np.ndarray, object_size: tuple[float, float],
    clutter: int, contrast: float, kind: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """An image with an object in each box, and their classes. `kind` gives all one class."""
    image, kinds, roofs = np.zeros((size, size, 3), np.uint8), np.zeros(len(boxes), int), []
    length = float(np.sqrt(np.prod(object_size)))  # of a typical object: the scale of everything
    for plot in _plots(rng, np.array([0, 0, size, size]), boxes, max(3.2 * length, 20)):
        inside = ((boxes[:, :2] >= plot[:2]) & (boxes[:, :2] < plot[2:])).all(1)
        kinds[inside] = own = rng.integers(3) if kind is None else kind
        ground = HOMES[own] if inside.any() else EMPTY[rng.integers(len(EMPTY))]
        _ground(rng, image[plot[1] : plot[3], plot[0] : plot[2]], ground, length)
        roofs += [plot + np.array([3, 3, -4, -4])] * (ground == "roof")
    patches = cv2.resize(rng.normal(1, 0.05, (size // 8 + 2,) * 2), (size, size))
    canvas = (image * patches[..., None]).astype(np.float32)
    vents = np.empty((0, 4))
    for roof in (roofs[i] for i in rng.integers(len(roofs) or 1, size=clutter * bool(roofs))):
        sides = rng.permutation([1, rng.uniform(0.65, 1)]) * rng.uniform(object_size[0], length)
        if (sides < roof[2:] - roof[:2]).all():
            corner = rng.uniform(roof[:2], roof[2:] - sides)
            if not ((corner < vents[:, 2:]) & (corner + sides > vents[:, :2])).all(1).any():
                vents = np.vstack([vents, [*corner, *corner + sides]])
                _object(rng, canvas, vents[-1], VEHICLE, 0.9)
    for box, own in zip(boxes, kinds, strict=True):
        _object(rng, canvas, box, PLANE if CLASSES[own] == "plane" else VEHICLE, contrast)
    canvas = cv2.GaussianBlur(canvas, (3, 3), rng.uniform(0.35, 0.55)) * rng.uniform(0.85, 1.1)
    return (canvas + rng.normal(0, 3, (size, size, 1))).clip(0, 255), kinds


def _plots(rng: Generator, plot: np.ndarray, boxes: np.ndarray, side: float) -> Iterator[Any]:
    """Cut the land in two until each plot is about `side` long. No cut comes near a box."""
    extent = plot[2:] - plot[:2]
    near = boxes[((boxes[:, :2] >= plot[:2]) & (boxes[:, :2] < plot[2:])).all(1)]
    for axis in np.argsort(-extent):
        cuts = np.arange(plot[axis] + int(side / 2.5), plot[axis + 2] - int(side / 2.5))[:, None]
        free = cuts[~((near[:, axis] - 3 < cuts) & (cuts < near[:, axis + 2] + 3)).any(1), 0]
        if len(free) and extent[axis] > side * rng.uniform(1, 1.8):
            first, second = plot.copy(), plot.copy()
            first[axis + 2] = second[axis] = rng.choice(free)
            yield from _plots(rng, first, near, side)
            yield from _plots(rng, second, near, side)
            return
    yield plot


def _ground(rng: Generator, plot: np.ndarray, ground: str, length: float) -> None:
    """Fill one plot, in place."""
    colour = np.array(GROUNDS[ground]) * rng.uniform(0.88, 1.12) + rng.normal(0, 3, 3)
    plot = plot if plot.shape[1] >= plot.shape[0] else plot.swapaxes(0, 1)  # so that x is longer
    (height, width), pitch = plot.shape[:2], max(round(0.8 * length), 5)
    land = np.full((height, width, 3), colour, np.float32)
    if ground == "car park" and height < 2.4 * length:  # a road
        land[height // 2, np.arange(width) % pitch < pitch / 2] += 70
    elif ground == "car park":
        land[np.ix_(np.arange(height) % (3 * pitch) < 1.4 * pitch, range(2, width, pitch))] += 38
    elif ground == "apron":
        land[:: 2 * pitch] -= 10
        land[:, :: 2 * pitch] -= 10
        land[rng.integers(height)] += (30, 18, -45)  # a taxi line
    elif ground == "water":
        land += cv2.resize(rng.normal(0, 4, (height, width // 4 + 1)), (width, height))[..., None]
    elif ground == "field":
        land[::3] += (12, 4, 0)
    elif ground == "roof":
        land[:] = GROUNDS["field"]
        land[3:-1, 3:-1] *= 0.45  # its shadow
        land[2:-3, 2:-3] = colour
        land[height // 2 : -3, 2:-3] *= 0.8  # the slope that faces away from the sun
    else:
        trees = int(2 * height * width / pitch**2), 4
        least, most = (0, 0, 0.35 * pitch, 0.8), (width, height, 0.65 * pitch, 1.25)
        for x, y, radius, tone in rng.uniform(least, most, trees).tolist():
            for shift, share, light in [(1, 1, 0.5), (0, 1, 1), (-1, 0.55, 1.25)]:
                place, leaves = (int(x) + shift, int(y) + shift), colour * (tone * light)
                cv2.circle(land, place, round(radius * share), leaves.tolist(), -1)
    if ground in HOMES:  # a kerb, or a quay
        land[0] = land[:, 0] = (140, 138, 128)
    plot[:] = land.clip(0, 255)


def _object(rng: Generator, image: np.ndarray, box: np.ndarray, parts: Any, opacity: float) -> None:
    """Turn the drawing until it has about the box's shape, and fit it to the box exactly."""
    sides, angles = box[2:] - box[:2], rng.uniform(0, 2 * np.pi, 16)
    turned = np.vstack([part for part, _ in parts]) @ [1, 1j] * np.exp(1j * angles)[:, None]
    shapes = np.ptp(turned.real, axis=1) / np.ptp(turned.imag, axis=1)
    best = np.abs(np.log(shapes * sides[1] / sides[0])).argmin()
    points = np.stack([turned[best].real, turned[best].imag], axis=1)
    points = (points - points.min(0)) / np.ptp(points, axis=0)
    fall = SHADOW * sides.max()
    left, top = corner = np.floor(box[:2]).astype(int)
    patch = image[top : int(box[3] + fall[1]) + 1, left : int(box[2] + fall[0]) + 1]
    points = (box[:2] - corner) * FINE + points * (sides * FINE - 1)  # fillPoly includes its edge
    outlines = np.split(points, np.cumsum([len(part) for part, _ in parts]))[:-1]
    colour = PAINTS[0 if parts is PLANE else rng.integers(len(PAINTS))] + rng.normal(0, 6, 3)
    layer = np.zeros((len(patch) * FINE, patch.shape[1] * FINE, 4), np.float32)  # premultiplied
    for outline in outlines:
        cv2.fillPoly(layer, [(outline + fall * FINE).round().astype(np.int32)], (0, 0, 0, 0.5))
    for outline, (_, light) in zip(outlines, parts, strict=True):
        cv2.fillPoly(layer, [outline.round().astype(np.int32)], (*(colour * light).tolist(), 1))
    layer = opacity * cv2.resize(layer, patch.shape[1::-1], interpolation=cv2.INTER_AREA)
    patch[:] = patch * (1 - layer[..., 3:]) + layer[..., :3]
