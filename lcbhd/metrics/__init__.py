"""Scores for detections, the same for every model."""

from lcbhd.metrics.calibration import calibrate, squared_errors
from lcbhd.metrics.coco import coco_scores

__all__ = ["calibrate", "coco_scores", "squared_errors"]
