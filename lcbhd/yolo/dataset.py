"""Our samples, fed to Ultralytics' augmentation. It never touches the dataset's folder."""

import random
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from ultralytics.data import YOLODataset
from ultralytics.data.augment import RandomPerspective

from lcbhd.data import Sample
from lcbhd.data.images import GREY, resize
from lcbhd.recipes import Recipe

ANYWHERE = 0.1  # the share of windows aimed at no object, so that empty ground is learnt too
CACHE_BYTES = 2**29  # of resized pictures, for each loader process


def _still_visible(box1: np.ndarray, box2: np.ndarray, area_thr: float) -> np.ndarray:
    """Which boxes (4, n) outlive a cut, from before (box1) and after it (box2).

    Ultralytics drops every box of 2 pixels or less. That is meant for slivers, so a tiny object
    stays if more than half of each side is left.
    """
    before, after = box1[2:] - box1[:2], box2[2:] - box2[:2]
    thick = (after > np.minimum(2, before / 2)).all(0)
    return thick & RandomPerspective.box_candidates(box1, box2, wh_thr=0, area_thr=area_thr)


class TrainingSet(YOLODataset):
    def __init__(self, samples: list[Sample], recipe: Recipe, args: Any, data: Any) -> None:
        self.samples, self.recipe = samples, recipe
        self._start_cache()
        super().__init__("", imgsz=args.imgsz, batch_size=args.batch, hyp=args, data=data)
        self.buffer = range(len(samples))  # where mosaics find their other three pictures
        self.objects = [(i, box) for i, sample in enumerate(samples) for box in sample.boxes]
        # AP counts every class alike. Drawing by 1/√frequency goes half way to that, without
        # showing a rare class's few objects over and over.
        labels = np.concatenate([sample.labels for sample in samples])
        self.cumulative = np.cumsum(np.bincount(labels)[labels] ** -0.5).tolist()

    def _start_cache(self) -> None:
        self._resized = lru_cache(CACHE_BYTES // (3 * self.recipe.imgsz**2))(self._read)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_resized"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._start_cache()

    def _read(self, index: int) -> np.ndarray:
        return resize(self.samples[index].image(), self.recipe.imgsz)[..., ::-1].copy()  # BGR

    def get_img_files(self, _: str) -> list[str]:
        return [sample.name for sample in self.samples]

    def get_labels(self) -> list[dict[str, Any]]:
        return [{"cls": s.labels[:, None], "bboxes": s.boxes} for s in self.samples]

    def build_transforms(self, hyp: Any) -> Any:
        transforms = super().build_transforms(hyp)
        for step in transforms[0].transforms:
            if isinstance(step, RandomPerspective):
                step.box_candidates = _still_visible
        return transforms

    def __len__(self) -> int:
        windows = self.recipe.steps * self.recipe.batch if self.recipe.crop else 0
        return windows or len(self.samples)

    def get_image_and_label(self, index: int) -> dict[str, Any]:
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
        label = {
            "im_file": sample.name,
            "img": image.copy(),
            "ori_shape": image.shape[:2],
            "resized_shape": image.shape[:2],
            "cls": sample.labels[:, None].astype(np.float32),
            "bboxes": boxes.astype(np.float32),
            "bbox_format": "xyxy",
            "normalized": False,
        }
        return self.update_labels_info(label)

    def _aim(self) -> tuple[int, np.ndarray]:
        """The picture and box that the next window is to show."""
        if random.random() >= ANYWHERE:
            return random.choices(self.objects, cum_weights=self.cumulative)[0]
        index = random.randrange(len(self.samples))
        sample = self.samples[index]
        return index, np.tile([random.random() * sample.width, random.random() * sample.height], 2)

    def _window(self, image: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A square whose middle half holds the box's centre, and its top left corner.

        Ultralytics then zooms about the middle, cuts `crop` pixels out and clips the labels. The
        square is twice that wide, so that zooming out shows more picture.
        """
        crop, size = self.recipe.crop, np.array(image.shape[1::-1])
        centre = (box[:2] + box[2:]) / 2 + [random.uniform(-0.4, 0.4) * crop for _ in "xy"]
        half = np.minimum(crop, size) // 2
        corner = centre.astype(int).clip(half, size - half) - crop
        shift = np.column_stack([np.eye(2), -corner])
        options = {"flags": cv2.INTER_NEAREST, "borderValue": (GREY,) * 3}
        return cv2.warpAffine(image, shift, (2 * crop, 2 * crop), **options), corner
