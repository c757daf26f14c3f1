"""What a trainer draws: resized images, or windows around their objects."""

import random
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from lcbhd.data import Sample
from lcbhd.data.images import GREY, resize
from lcbhd.recipes import TrainingConfig

ANYWHERE = 0.1  # the share of windows aimed at no object, so that empty ground is learnt too
CACHE_BYTES = 2**29  # of resized images, for each loader process


class CropDataset:
    """`crops[i]` is (a sample, RGB pixels of it, all its boxes in those pixels, unclipped).

    A window is `reach` times the recipe's `crop` wide, for a trainer that zooms and then cuts.
    """

    def __init__(self, samples: list[Sample], recipe: TrainingConfig, reach: int = 1) -> None:
        self.samples, self.recipe, self.reach = samples, recipe, reach
        self.objects = [(i, box) for i, sample in enumerate(samples) for box in sample.boxes]
        # AP counts every class alike. Drawing by 1/√frequency goes half way to that, without
        # showing a rare class's few objects over and over.
        labels = np.concatenate([sample.labels for sample in samples])
        self.cumulative = np.cumsum(np.bincount(labels)[labels] ** -0.5).tolist()
        self._resized = lru_cache(CACHE_BYTES // (3 * recipe.imgsz**2))(self._read)

    def __reduce__(self) -> tuple[Any, ...]:
        return CropDataset, (
            self.samples,
            self.recipe,
            self.reach,
        )  # a loader process gets its own cache

    def __len__(self) -> int:
        windows = self.recipe.steps * self.recipe.batch if self.recipe.crop else 0
        return windows or len(self.samples)

    def __getitem__(self, index: int) -> tuple[Sample, np.ndarray, np.ndarray]:
        if self.recipe.crop:
            index, target = self._aim()
        sample, image = self.samples[index], self._resized(index)
        ratio = np.tile(np.divide(image.shape[1::-1], (sample.width, sample.height)), 2)
        boxes = sample.boxes * ratio
        if self.recipe.crop:
            image, corner = self._window(image, target * ratio)
            boxes -= np.tile(corner, 2)
        if random.random() < self.recipe.transpose:
            image, boxes = image.transpose(1, 0, 2), boxes[:, [1, 0, 3, 2]]
        return sample, image, boxes.astype(np.float32)

    def _read(self, index: int) -> np.ndarray:
        return resize(self.samples[index].training_image(), self.recipe.imgsz)

    def _aim(self) -> tuple[int, np.ndarray]:
        """The image and box that the next window is to show."""
        if random.random() >= ANYWHERE:
            return random.choices(self.objects, cum_weights=self.cumulative)[0]
        index = random.randrange(len(self.samples))
        sample = self.samples[index]
        return index, np.tile([random.random() * sample.width, random.random() * sample.height], 2)

    def _window(self, image: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A square whose middle `crop` pixels hold the box's centre, and its top left corner."""
        crop, size = self.recipe.crop, np.array(image.shape[1::-1])
        centre = (box[:2] + box[2:]) / 2 + [random.uniform(-0.4, 0.4) * crop for _ in "xy"]
        half, side = np.minimum(crop, size) // 2, self.reach * crop
        corner = centre.astype(int).clip(half, size - half) - side // 2
        shift = np.column_stack([np.eye(2), -corner])
        options = {"flags": cv2.INTER_NEAREST, "borderValue": (GREY,) * 3}
        return cv2.warpAffine(image, shift, (side, side), **options), corner
