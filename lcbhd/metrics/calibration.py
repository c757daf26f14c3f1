"""Making a box's stated uncertainty true on images that training never saw, and checking it.

A network learns its covariance from errors on images it has fitted, so the raw one is too small.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lcbhd.data import Sample
from lcbhd.detections import CONFIDENT, LEVELS, Detections, centre_form
from lcbhd.detections.covariances import invertible
from lcbhd.metrics.matching import GroundTruth, match, owners

MIN_SCORE, MIN_IOU = CONFIDENT, 0.5
MIN_MATCHES = 20  # fewer say too little about a 90% quantile
MIN_IMAGES = 10  # the errors in one image go together, so it is little more than one measurement
RESAMPLES = 2000


def squared_errors(samples: Sequence[Sample], found: Sequence[Detections]) -> np.ndarray:
    """rᵀ Σ⁻¹ r for each object that was found: χ² with 4 degrees of freedom if Σ is right.

    Best first, each detection scoring MIN_SCORE takes the free object of its class that it
    overlaps most, if that IoU reaches MIN_IOU.
    """
    return _matched(samples, found)[0]


def calibrate(samples: Sequence[Sample], found: Sequence[Detections], level: Any = 0.9) -> Any:
    """The factor on Σ that makes its 90% (or 50%) region hold that share of the objects found.

    A list of levels gives a list of factors. None if too few objects or images can be used.
    """
    errors, _, images = _matched(samples, found)
    if len(errors) < MIN_MATCHES or len(set(images)) < MIN_IMAGES:
        return None
    ideal = np.vectorize(LEVELS.__getitem__)(level)  # the same quantile of χ²
    factors = np.quantile(errors, level) / ideal
    return factors.tolist() if (factors > 0).all() else None  # errors of 0 measure no spread


def coverage(samples: Sequence[Sample], found: Sequence[Detections]) -> dict[str, Any]:
    """The percentage of matched ground-truth boxes in each region, with a 95% bootstrap interval.

    Whole images are resampled, since the errors in one go together. Too few give no interval.
    """
    errors, matched, images = _matched(samples, found, raw=True)
    report: dict[str, Any] = {"matched": len(errors), "raw": None, "calibrated": None}
    if not len(errors):
        return report
    raw, factor = matched.uncalibrated().limits(), matched.calibration
    inside = errors[:, None] <= np.hstack([raw] if factor is None else [raw, raw * factor])
    _, images = np.unique(images, return_inverse=True)
    counts = np.array([np.bincount(images, column) for column in (None, *inside.T)])
    rng, size = np.random.default_rng(0), counts.shape[1]
    totals = np.array([counts[:, rng.integers(size, size=size)].sum(1) for _ in range(RESAMPLES)])
    intervals = np.percentile(100 * totals[:, 1:] / totals[:, :1], [2.5, 97.5], axis=0).T
    figures = (
        {"percent": round(100 * float(share), 2), "interval": ends if size >= MIN_IMAGES else None}
        for share, ends in zip(inside.mean(0), intervals.round(2).tolist(), strict=True)
    )
    for kind in ["raw"] if matched.calibration is None else ["raw", "calibrated"]:
        report[kind] = {f"{100 * level:g}": next(figures) for level in LEVELS}
    return report


def _matched(
    samples: Sequence[Sample], found: Sequence[Detections], raw: bool = False
) -> tuple[np.ndarray, Detections, np.ndarray]:
    """For each match: its squared error, its detection and its image."""
    if not samples:
        return np.zeros(0), Detections.none(), np.zeros(0, int)
    found = [each.above(MIN_SCORE) for each, _ in zip(found, samples, strict=True)]
    sure, images, truth = Detections.join(found), owners(found), GroundTruth.of(samples)
    order = np.lexsort((-sure.scores, images))
    sure = sure[order]
    matches = match(truth.candidates(sure, images), MIN_IOU, truth.crowd, truth.crowd)
    i, j = np.array([m for m in matches.items() if not truth.crowd[m[1]]], int).reshape(-1, 2).T
    if (covariance := sure.raw_covariance if raw else sure.covariance) is None:
        return np.zeros(0), sure[:0], images[:0]
    residuals = (centre_form(sure.boxes[i]) - centre_form(truth.boxes[j]))[..., None]
    errors = (residuals * np.linalg.solve(invertible(covariance[i]), residuals)).sum((1, 2))
    return errors, sure[i], images[i]
