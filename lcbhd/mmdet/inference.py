"""From images to detections, by mmdet's own test step."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample

from lcbhd.data.images import resize
from lcbhd.detections import LOWEST_SCORE, Detections
from lcbhd.runtime.errors import DIVERGED, UserError


def detect(
    model: Any,
    images: Iterable[np.ndarray],
    imgsz: int,
    iou: float | None = None,
    lowest: float = LOWEST_SCORE,
) -> Iterator[Detections]:
    """Run a model in eval mode on RGB images, one by one: PMFM would see a batch's padding."""
    usual = model.roi_head.test_cfg
    asked = deepcopy(usual)
    asked.score_thr = lowest
    asked.nms.iou_threshold = usual.nms.iou_threshold if iou is None else iou
    for image in images:
        small = resize(image, imgsz)
        ratio = np.divide(small.shape[1::-1], image.shape[1::-1]).tolist()
        about = DetDataSample(metainfo={"img_shape": small.shape[:2], "scale_factor": ratio})
        batch = {"inputs": [torch.from_numpy(small).permute(2, 0, 1)], "data_samples": [about]}
        try:
            model.roi_head.test_cfg = asked
            with torch.no_grad(), model.rpn_head.register_forward_hook(_require_finite):
                found = model.test_step(batch)[0].pred_instances.numpy()
        finally:
            model.roi_head.test_cfg = usual
        boxes = np.clip(found.bboxes, 0, np.array(image.shape[1::-1] * 2, np.float32))
        inside = (boxes[:, 2:] > boxes[:, :2]).all(1)  # not wholly in the padding
        yield Detections(boxes[inside], found.scores[inside], found.labels[inside])


def _require_finite(head: Any, inputs: Any, outputs: Any) -> None:
    """mmdet would drop such proposals, and the image would seem empty."""
    if not all(level.isfinite().all() for part in outputs for level in part):
        raise UserError(f"The model's boxes or scores are not finite. {DIVERGED}")


def first_stage(model: Any) -> tuple[Any, Any]:
    """A module, and a function of its inputs and outputs that gives a `figures.stages.Pyramid`."""
    return model.rpn_head, lambda inputs, outputs: (inputs[0], outputs[0], 4, 0)
