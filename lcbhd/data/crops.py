"""What a trainer draws: resized images, or crops around their objects."""

import random
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from lcbhd.data import Sample
from lcbhd.data.images import GREY, header, resize
from lcbhd.recipes import TrainingConfig

CACHE_BYTES = 2**29  # of resized images, for each loader process; twice that for crops
POOL = 256  # crops that wait their turn, where the cache cannot hold every image

Item = tuple[Sample, np.ndarray, np.ndarray]


class CropDataset:
    """`crops[i]` is (a sample, RGB pixels of it, all its boxes in those pixels, unclipped).

    A crop is `reach` times the recipe's `crop` wide, for a trainer that zooms and then cuts.
    """

    def __init__(self, samples: list[Sample], recipe: TrainingConfig, reach: int = 1) -> None:
        self.samples, self.recipe, self.reach = samples, recipe, reach
        self.starts = np.cumsum([0, *(len(sample.boxes) for sample in samples)])  # in all boxes
        # AP counts every class alike. Drawing by 1/√frequency goes half way to that, without
        # showing a rare class's few objects over and over.
        labels = np.concatenate([sample.labels for sample in samples])
        self.cumulative = np.cumsum(np.bincount(labels)[labels] ** -0.5)
        self.capacity = CACHE_BYTES // (3 * recipe.imgsz**2)  # the images that the cache holds
        if recipe.crop:
            shapes = np.sort([(s.width, s.height) for s in samples])
            pixels = np.mean([recipe.long_side(long) ** 2 * short / long for short, long in shapes])
            self.capacity = max(int(2 * CACHE_BYTES / (3 * pixels)), 1)
        self.overflows = len(samples) > self.capacity
        self.streamed = self.overflows and not recipe.crop  # read anew every epoch
        self.waiting: list[Item] = []
        self._resized = lru_cache(self.capacity)(self._read)

    def __reduce__(self) -> tuple[Any, ...]:
        """A loader process gets its own cache."""
        return CropDataset, (self.samples, self.recipe, self.reach)

    def __len__(self) -> int:
        crops = self.recipe.steps * self.recipe.batch if self.recipe.crop else 0
        return crops or len(self.samples)

    def __getitem__(self, index: int) -> Item:
        if not self.recipe.crop:
            return self._item(index)
        return self._from_pool() if self.overflows else self._item(*self._aim())

    def _item(self, index: int, target: np.ndarray | None = None) -> Item:
        sample, (image, ratio) = self.samples[index], self._resized(index)
        boxes = sample.boxes * ratio
        if target is not None:
            image, corner = self._crop(image, target * ratio)
            boxes -= np.tile(corner, 2)
        if random.random() < self.recipe.transpose:
            image, boxes = image.transpose(1, 0, 2), boxes[:, [1, 0, 3, 2]]
        return sample, image, boxes.astype(np.float32)

    def _read(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The resized image, and the four factors that take a box of the sample's to it."""
        sample = self.samples[index]
        imgsz = self.recipe.long_side(max(sample.width, sample.height))
        zoomed = self.reach > 1
        if self.streamed and zoomed and (quick := _resized_jpeg(sample, imgsz)):
            return quick
        image = resize(sample.training_image(), imgsz)
        return image, np.tile(np.divide(image.shape[1::-1], (sample.width, sample.height)), 2)

    def _aim(self) -> tuple[int, np.ndarray]:
        """The image and box that the next crop is to show."""
        if random.random() >= self.recipe.background:
            drawn = self.cumulative[:-1].searchsorted(
                random.random() * self.cumulative[-1], "right"
            )
            index = int(self.starts.searchsorted(drawn, "right")) - 1
            return index, self.samples[index].boxes[drawn - self.starts[index]]
        index = random.randrange(len(self.samples))
        return index, _anywhere(self.samples[index])

    def _from_pool(self) -> Item:
        """Reading an image costs more than a crop does, so each one that is read gives several."""
        while len(self.waiting) < min(POOL, len(self) // 8 + 1):
            index, box = self._aim()
            sample = self.samples[index]
            more = min(max(sample.width * sample.height // 2**19, 3), POOL // 2)
            objects = random.choices(list(sample.boxes), k=more) if len(sample.boxes) else []
            share = self.recipe.background
            others = [_anywhere(sample) if random.random() < share else each for each in objects]
            self.waiting += [self._item(index, each) for each in (box, *others)]
        return self.waiting.pop(random.randrange(len(self.waiting)))

    def _crop(self, image: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A square whose middle `crop` pixels hold the box's centre, and its top left corner."""
        crop, size = self.recipe.crop, np.array(image.shape[1::-1])
        centre = (box[:2] + box[2:]) / 2 + [random.uniform(-0.4, 0.4) * crop for _ in "xy"]
        half, side = np.minimum(crop, size) // 2, self.reach * crop
        corner = centre.astype(int).clip(half, size - half) - side // 2
        shift = np.column_stack([np.eye(2), -corner])
        options = {"flags": cv2.INTER_NEAREST, "borderValue": (GREY,) * 3}
        return cv2.warpAffine(image, shift, (side, side), **options), corner


def _anywhere(sample: Sample) -> np.ndarray:
    """A box of no size at a random place."""
    return np.tile([random.random() * sample.width, random.random() * sample.height], 2)


def _resized_jpeg(sample: Sample, long_side: int) -> tuple[np.ndarray, np.ndarray] | None:
    """`CropDataset._read` in a quarter of the time, or None unless this is an upright colour JPEG.

    The decoder averages blocks of 2, 4 or 8 pixels, and interpolation does the rest, which is less
    than a halving. Every pixel counts, as in `resize`. The result is a little smoother, which is
    lost in the trainer's random zoom.
    """
    ratio = long_side / max(sample.width, sample.height)
    if not isinstance(sample.source, Path) or header(sample.source)[1] != 1 or ratio <= 1 / 16:
        return None
    with Image.open(sample.source) as file:
        if (file.format, file.mode, file.size) != ("JPEG", "RGB", (sample.width, sample.height)):
            return None
        width, height = (max(int(side * ratio), 1) for side in file.size)
        drafted: Any = file.draft("RGB", (width, height))  # (mode, the box that the image fills)
        block, pixels = round(sample.width / drafted[1][2]), np.asarray(file)
    regions = {name: getattr(sample, name) / block for name in ("boxes", "ignored", "crowds")}
    painted = replace(sample, source=pixels, **regions).training_image()
    image = cv2.resize(painted, None, fx=ratio * block, fy=ratio * block)
    return image[:long_side, :long_side], np.full(4, ratio)
