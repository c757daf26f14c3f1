"""Generated scenes: aerial views, or shapes on public-domain photographs, with exact boxes."""

from functools import cache

import cv2
import numpy as np
import skimage.data
from numpy.typing import ArrayLike

from lcbhd.data import aerial
from lcbhd.data.aerial import FINE
from lcbhd.data.dataset import Dataset
from lcbhd.data.sample import Sample
from lcbhd.data.splits import Splits, by_name
from lcbhd.runtime.errors import UserError, require_choice

PHOTOGRAPHS = ("grass", "gravel", "brick", "coffee", "rocket", "chelsea")  # CC0 or public domain
CUE_HEIGHT = 8

# Outlines in the unit square, touching all four sides. Each class has its own shape and tint.
_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
OUTLINES = {
    "car": np.array([(0, 0), (10, 0), (10, 10), (0, 10)]) / 10,
    "tank": (1 + np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)) / 2,
    "plane": np.array(
        [(5, 0), (6, 3), (10, 5), (10, 6.5), (6, 5.5), (6, 8), (7.5, 10)]
        + [(2.5, 10), (4, 8), (4, 5.5), (0, 6.5), (0, 5), (4, 3)]
    )
    / 10,
}
TINTS = np.array([(235, 110, 30), (60, 150, 235), (245, 240, 170)])


def scenes(
    count: int = 600,
    size: int = 128,
    objects: tuple[int, int] = (3, 8),
    object_size: tuple[float, float] = (8, 20),
    clutter: int = 6,
    contrast: float = 0.9,
    label_noise: ArrayLike | None = None,
    far_cue: bool = False,
    seed: int = 0,
    look: str = "shapes",
) -> Dataset:
    """`count` square scenes of `size` pixels. Scene i is the same whatever the count.

    objects, object_size: the least and most objects in a scene, and pixels along a long side.
        Objects never overlap, so a scene too small for them holds fewer.
    clutter: unlabelled strokes in the objects' colours, or at most this many roof vents.
    contrast: how opaque objects are, from 0 to 1.
    label_noise: a 4×4 covariance, in pixels², of errors added to each label's (centre x,
        centre y, width, height). The images do not change, so the same call without it
        gives the exact boxes.
    far_cue: all objects look alike and lie in the lower half. A lamp in the top rows sets their
        class: orange for "east", blue for "west".
    look: `aerial` has cars, boats and planes among roads, water, roofs and trees. Only the ground
        tells a car from a boat or a roof vent. `shapes` has a colour and a shape for each class.
    """
    require_choice("look", look, ["shapes", "aerial"])
    room = size // 2 if far_cue else size
    if not (count >= 1 and 0 <= objects[0] <= objects[1] and 0 <= contrast <= 1):
        raise UserError("Scenes need count ≥ 1, 0 ≤ least ≤ most objects, and contrast in [0, 1].")
    if not 2 <= object_size[0] <= object_size[1] < room:
        raise UserError(f"object_size must be (least, most), from 2 to under {room} pixels.")
    samples = []
    for number in range(1, count + 1):
        rng = np.random.default_rng([seed, number])
        if look == "shapes":
            image = _background(rng, size, clutter)
        cue = int(rng.integers(2))
        left = rng.integers(size - 2 * CUE_HEIGHT) if far_cue else 0
        wanted = int(rng.integers(objects[0], objects[1] + 1))
        boxes = _place(rng, wanted, object_size, size, top=size - room)
        if look == "aerial":
            only = 2 if far_cue else None
            image, kinds = aerial.paint(rng, size, boxes, object_size, clutter, contrast, only)
        else:
            kinds = np.full(len(boxes), 2) if far_cue else rng.integers(3, size=len(boxes))
            for box, kind in zip(boxes, kinds, strict=True):
                _draw(rng, image, box, kind, contrast)
        if far_cue:
            image[:CUE_HEIGHT, left : left + 2 * CUE_HEIGHT] = TINTS[cue]
        if label_noise is not None:
            boxes = _blur_labels(rng, boxes, np.asarray(label_noise))
        labels = np.full(len(boxes), cue) if far_cue else kinds
        pixels = image.round().astype(np.uint8)
        samples.append(Sample(f"{number:04}.png", pixels, size, size, boxes, labels))
    names = aerial.CLASSES if look == "aerial" else OUTLINES
    classes = ["east", "west"] if far_cue else list(names)
    ids = list(range(1, len(classes) + 1))
    splits = Splits({}, samples, by_name)
    return Dataset("scenes", "scenes", classes, ids, samples, splits, True, overhead=not far_cue)


@cache
def _photograph(name: str) -> np.ndarray:
    photo = getattr(skimage.data, name)()
    return photo if photo.ndim == 3 else (photo[..., None] * [0.8, 0.9, 0.7]).astype(np.uint8)


def _background(rng: np.random.Generator, size: int, clutter: int) -> np.ndarray:
    photo = _photograph(PHOTOGRAPHS[rng.integers(len(PHOTOGRAPHS))])
    side = rng.integers(160, min(photo.shape[:2]))
    top, left = (rng.integers(extent - side + 1) for extent in photo.shape[:2])
    crop = photo[top : top + side, left : left + side]
    image = cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA)
    image = (image * rng.uniform(0.5, 0.8)).astype(np.uint8)
    for _ in range(clutter):
        start = rng.integers(size, size=2)
        end = start + rng.integers(-8, 9, size=2)
        tint = (TINTS[rng.integers(3)] * rng.uniform(0.6, 1)).tolist()
        cv2.line(image, start.tolist(), end.tolist(), tint, 1, cv2.LINE_AA)
    return image.astype(np.float32)


def _place(
    rng: np.random.Generator, wanted: int, object_size: tuple[float, float], size: int, top: int
) -> np.ndarray:
    boxes = np.empty((0, 4), np.float32)
    for _ in range(20 * wanted):
        long_side = np.exp(rng.uniform(*np.log(object_size)))
        sides = rng.permutation([long_side, long_side * rng.uniform(0.65, 1)])
        corner = rng.uniform([0, top], size - sides)
        box = np.round(np.concatenate([corner, corner + sides]) * FINE) / FINE
        touches = (box[:2] < boxes[:, 2:] + 1).all(1) & (box[2:] > boxes[:, :2] - 1).all(1)
        if not touches.any():
            boxes = np.vstack([boxes, box], dtype=np.float32)
        if len(boxes) == wanted:
            break
    return boxes


def _draw(
    rng: np.random.Generator, image: np.ndarray, box: np.ndarray, kind: int, contrast: float
) -> None:
    outline = list(OUTLINES.values())[kind]
    for _ in range(rng.integers(4)):  # quarter turns
        outline = np.stack([outline[:, 1], 1 - outline[:, 0]], axis=1)
    (left, top), (right, bottom) = np.floor(box[:2]).astype(int), np.ceil(box[2:]).astype(int)
    mask = np.zeros(((bottom - top) * FINE, (right - left) * FINE), np.float32)
    # fillPoly includes its far edge, hence the - 1.
    points = (box[:2] - (left, top)) * FINE + outline * ((box[2:] - box[:2]) * FINE - 1)
    cv2.fillPoly(mask, [points.round().astype(np.int32)], 1)
    cover = contrast * mask.reshape(bottom - top, FINE, right - left, FINE).mean((1, 3))[..., None]
    colour = np.clip(TINTS[kind] + rng.normal(0, 20, size=3), 0, 255)
    patch = image[top:bottom, left:right]
    patch += cover * (colour - patch)


def _blur_labels(rng: np.random.Generator, boxes: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    noise = rng.multivariate_normal(np.zeros(4), covariance, len(boxes), check_valid="raise")
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2 + noise[:, :2]
    sides = np.maximum(boxes[:, 2:] - boxes[:, :2] + noise[:, 2:], 1)
    return np.hstack([centres - sides / 2, centres + sides / 2], dtype=np.float32)
