"""What a detector finds in one image, and the COCO results form that stores it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lcbhd.detections.boxes import TO_CORNERS, coco_boxes
from lcbhd.detections.covariances import rounded

LOWEST_SCORE = 0.001  # that a detector keeps: AP needs the whole precision-recall curve
CONFIDENT = 0.25  # the score from which a covariance is calibrated, checked and stored in full
# For each level of region, the rᵀ Σ⁻¹ r that bounds it if Σ is right: χ² with 4 degrees of freedom.
LEVELS = {0.5: 3.3566939800333224, 0.9: 7.779440339734858}


@dataclass(eq=False)
class Detections:
    """Best first, in the image's own pixels. Index it as you would an array's rows."""

    boxes: np.ndarray  # (n, 4): left, top, right, bottom
    scores: np.ndarray  # (n,)
    labels: np.ndarray  # (n,): indices into the classes
    # (n, 4, 4) of (centre x, centre y, width, height), in px², as the network gives it.
    raw_covariance: np.ndarray | None = None
    # (n, 2): the factors on it that make the 50% and the 90% region right, if they are known.
    calibration: np.ndarray | None = None

    @property
    def covariance(self) -> np.ndarray | None:
        """The raw covariance, times the 90% region's factor if there is one."""
        if self.raw_covariance is None or self.calibration is None:
            return self.raw_covariance
        return self.raw_covariance * self.calibration[:, 1, None, None]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> "Detections":
        parts: Any = [None if part is None else part[rows] for part in vars(self).values()]
        return Detections(*parts)

    @staticmethod
    def none() -> "Detections":
        return Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, np.int64))

    @staticmethod
    def from_table(table: np.ndarray) -> "Detections":
        """From rows of (left, top, width, height, score, class index)."""
        corners = np.c_[table[:, :2], table[:, :2] + table[:, 2:4]]
        return Detections(corners, table[:, 4], table[:, 5].astype(np.int64))

    @staticmethod
    def from_coco(rows: list[dict[str, Any]], class_ids: list[int]) -> "Detections":
        """From what `to_coco` gave."""
        table = [[*row["bbox"], row["score"], class_ids.index(row["category_id"])] for row in rows]
        found = Detections.from_table(np.reshape(table, (-1, 6)))
        for key, field in (("covariance", "raw_covariance"), ("calibration", "calibration")):
            if rows and key in rows[0]:
                setattr(found, field, np.array([row[key] for row in rows]))
        if found.calibration is not None:
            found.raw_covariance = found.raw_covariance / found.calibration[:, 1, None, None]
        return found

    @staticmethod
    def join(several: Sequence["Detections"]) -> "Detections":
        """End to end. A field that any of the detections lacks is left out."""
        filled = [found for found in several if len(found)] or several
        columns = zip(*(vars(found).values() for found in filled), strict=True)
        parts: Any = [None if any(p is None for p in c) else np.concatenate(c) for c in columns]
        return Detections(*parts)

    def above(self, score: float) -> "Detections":
        return self[self.scores >= score]

    def relabelled(self, labels: np.ndarray) -> "Detections":
        """Class i becomes `labels[i]`. Detections of a class that becomes -1 are left out."""
        new = labels[self.labels]
        return replace(self, labels=new)[new >= 0]

    def limits(self) -> np.ndarray:
        """(n, 2): the largest rᵀ covariance⁻¹ r inside each box's 50% and 90% region."""
        factors = np.ones((len(self), 2)) if self.calibration is None else self.calibration
        return np.array([*LEVELS.values()]) * factors / factors[:, 1:]

    def reaches(self) -> np.ndarray:
        """(n, 2, 4): how far the 50% and the 90% region let each edge move, in pixels."""
        covariance: Any = self.covariance
        variances = np.einsum("ij,njk,ik->ni", TO_CORNERS, covariance, TO_CORNERS)
        return np.sqrt(self.limits()[:, :, None] * variances[:, None])

    def uncalibrated(self) -> "Detections":
        return replace(self, calibration=None)

    def to_coco(
        self, image_id: int, file_name: str, class_ids: list[int], classes: list[str] | None = None
    ) -> list[dict[str, Any]]:
        """Every number that a score depends on keeps all its digits."""
        if (covariance := self.covariance) is not None:
            covariance, faint = covariance.astype(float), self.scores < CONFIDENT
            covariance[faint] = rounded(covariance[faint])
        columns = {
            "category_id": np.array(class_ids)[self.labels],
            "category": None if classes is None else np.array(classes, object)[self.labels],
            "bbox": coco_boxes(self.boxes),
            "score": self.scores,
            "covariance": covariance,
            "calibration": self.calibration,
        }
        given = {key: column.tolist() for key, column in columns.items() if column is not None}
        return [
            {"image_id": image_id, "file_name": file_name, **dict(zip(given, row, strict=True))}
            for row in zip(*given.values(), strict=True)
        ]
