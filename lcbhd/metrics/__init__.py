"""Scores for detections, the same for every model. Nothing here loads torch."""

from lcbhd.metrics.calibration import calibrate, coverage, squared_errors
from lcbhd.metrics.protocols import PROTOCOLS, coco_scores, score

__all__ = ["PROTOCOLS", "calibrate", "coco_scores", "coverage", "score", "squared_errors"]
