"""Our samples, fed to Ultralytics' augmentation. It never touches the dataset's folder."""

from collections import deque
from typing import Any

import cv2
import numpy as np
from ultralytics.data import YOLODataset
from ultralytics.data.augment import RandomPerspective

from lcbhd.data import Sample
from lcbhd.data.crops import CropDataset
from lcbhd.recipes import Recipe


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
        # Ultralytics zooms about a crop's middle, cuts `crop` pixels out and clips the labels.
        # Ours is twice that wide, so that zooming out shows more image.
        self.samples, self.crops = samples, CropDataset(samples, recipe, reach=2)
        super().__init__("", imgsz=args.imgsz, batch_size=args.batch, hyp=args, data=data)
        # A mosaic finds its other three images in `buffer`. Where the cache cannot hold them all,
        # those are the latest ones, as in Ultralytics. Half a cache of them is never evicted.
        self.latest: deque[int] = deque(maxlen=max(self.crops.capacity // 2, 1))
        self.buffer = self.latest if self.crops.streamed else range(len(samples))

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
        return len(self.crops)

    def __getitem__(self, index: int) -> dict[str, Any]:
        self.latest.append(index)
        return super().__getitem__(index)

    def get_image_and_label(self, index: int) -> dict[str, Any]:
        sample, image, boxes = self.crops[index]
        label = {
            "im_file": sample.name,
            "img": cv2.cvtColor(image, cv2.COLOR_RGB2BGR),
            "ori_shape": image.shape[:2],
            "resized_shape": image.shape[:2],
            "cls": sample.labels[:, None].astype(np.float32),
            "bboxes": boxes,
            "bbox_format": "xyxy",
            "normalized": False,
        }
        return self.update_labels_info(label)
