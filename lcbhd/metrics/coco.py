"""The COCO protocol, computed by faster-coco-eval."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from lcbhd.data import Sample
from lcbhd.detections import Detections, coco_boxes
from lcbhd.errors import UserError

CAP = 100  # detections counted for each image and class
FIGURES = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100")


def coco_scores(
    samples: Sequence[Sample], found: Sequence[Detections], classes: Sequence[str]
) -> dict[str, Any]:
    """Figures in percent. A size range or class with no true object gets None, never a number."""
    if not any(len(sample.boxes) for sample in samples):
        raise UserError(f"None of the {len(samples)} images to score has a labelled object.")
    truth, results = [], []
    for image, (sample, detections) in enumerate(zip(samples, found, strict=True), 1):
        truth += _annotations(image, sample.boxes, sample.labels, np.ones(len(sample.boxes)))
        results += _annotations(image, detections.boxes, detections.labels, detections.scores)
    sets = (_coco(rows, len(samples), len(classes)) for rows in (truth, results))
    evaluator = COCOeval_faster(*sets, "bbox", print_function=lambda *_: None)
    evaluator.run()
    precision = evaluator.eval["precision"][..., 0, -1]  # (IoU, recall, class): all sizes, CAP
    return {
        "protocol": "coco",
        "cap": CAP,
        "images": len(samples),
        **{name: _percent(value) for name, value in zip(FIGURES, evaluator.stats, strict=False)},
        "classes": {
            name: {
                "AP": _percent(precision[:, :, index].mean()),
                "AP50": _percent(precision[0, :, index].mean()),
            }
            for index, name in enumerate(classes)
        },
    }


def _percent(value: float) -> float | None:
    return None if value < 0 else round(100 * float(value), 4)


def _annotations(
    image: int, boxes: np.ndarray, labels: np.ndarray, scores: np.ndarray
) -> list[dict[str, Any]]:
    return [
        {"image_id": image, "category_id": c + 1, "bbox": b, "area": b[2] * b[3], "score": s}
        for b, c, s in zip(coco_boxes(boxes), labels.tolist(), scores.tolist(), strict=True)
    ]


def _coco(rows: list[dict[str, Any]], images: int, classes: int) -> COCO:
    for index, row in enumerate(rows, 1):
        row.update(id=index, iscrowd=0)
    return COCO(
        {
            "images": [{"id": index + 1} for index in range(images)],
            "categories": [{"id": index + 1} for index in range(classes)],
            "annotations": rows,
        }
    )
