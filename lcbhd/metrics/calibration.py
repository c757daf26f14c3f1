"""Making a box's stated uncertainty true on images that training never saw.

A network learns its covariance from errors on images it has fitted, so the raw one is too small.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.stats import chi2
from torchvision.ops import box_iou

from lcbhd.data import Sample
from lcbhd.detections import Detections, centre_form

MIN_SCORE, MIN_IOU = 0.25, 0.5
MIN_MATCHES = 20  # fewer say too little about a 90% quantile
LEVEL = 0.9


def squared_errors(samples: Sequence[Sample], found: Sequence[Detections]) -> np.ndarray:
    """rᵀ Σ⁻¹ r for each true box that was found: χ² with 4 degrees of freedom if Σ is right.

    Best first, each detection scoring MIN_SCORE takes the free true box of its class that it
    overlaps most, if that IoU reaches MIN_IOU.
    """
    errors = []
    for sample, detections in zip(samples, found, strict=True):
        sure = detections.above(MIN_SCORE)
        if sure.covariance is None or not len(sample.boxes):
            continue
        overlaps = box_iou(torch.tensor(sure.boxes), torch.tensor(sample.boxes)).numpy()
        overlaps *= sure.labels[:, None] == sample.labels
        truth = centre_form(sample.boxes)
        for box, sigma, row in zip(centre_form(sure.boxes), sure.covariance, overlaps, strict=True):
            if row[best := row.argmax()] >= MIN_IOU:
                overlaps[:, best] = 0
                residual = box - truth[best]
                errors.append(residual @ np.linalg.solve(sigma, residual))
    return np.array(errors)


def calibrate(samples: Sequence[Sample], found: Sequence[Detections]) -> float | None:
    """The factor on Σ that makes its 90% region hold 90% of the matched true boxes.

    None if there are too few matches to tell.
    """
    errors = squared_errors(samples, found)
    if len(errors) < MIN_MATCHES:
        return None
    return float(np.quantile(errors, LEVEL) / chi2.ppf(LEVEL, df=4))
