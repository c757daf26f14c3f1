"""What a detector finds in one picture, and the COCO results form that stores it."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(eq=False)
class Detections:
    """Best first, in the picture's own pixels."""

    boxes: np.ndarray  # (n, 4): left, top, right, bottom
    scores: np.ndarray  # (n,)
    labels: np.ndarray  # (n,): indices into the classes
    covariance: np.ndarray | None = None  # (n, 4, 4) of (centre x, centre y, width, height), px²

    def __len__(self) -> int:
        return len(self.scores)

    def above(self, score: float) -> "Detections":
        keep = self.scores >= score
        covariance = None if self.covariance is None else self.covariance[keep]
        return Detections(self.boxes[keep], self.scores[keep], self.labels[keep], covariance)

    def to_coco(self, image_id: int, file_name: str, class_ids: list[int]) -> list[dict[str, Any]]:
        rows = [
            {
                "image_id": image_id,
                "file_name": file_name,
                "category_id": class_ids[label],
                "bbox": box,
                "score": score,
            }
            for box, score, label in zip(
                coco_boxes(self.boxes), self.scores.tolist(), self.labels.tolist(), strict=True
            )
        ]
        if self.covariance is not None:
            for row, covariance in zip(rows, self.covariance.tolist(), strict=True):
                row["covariance"] = covariance
        return rows


def coco_boxes(corners: np.ndarray) -> list[list[float]]:
    """(left, top, width, height) for each box."""
    corners = corners.astype(np.float64)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).tolist()


def centre_form(corners: np.ndarray) -> np.ndarray:
    """(centre x, centre y, width, height) for each box."""
    return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
