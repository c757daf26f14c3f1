"""The Detections type, box operations, box voting and result files."""

from lcbhd.detections.boxes import TO_CORNERS, centre_form, coco_boxes
from lcbhd.detections.detections import CONFIDENT, LEVELS, LOWEST_SCORE, Detections

__all__ = [
    "CONFIDENT",
    "LEVELS",
    "LOWEST_SCORE",
    "TO_CORNERS",
    "Detections",
    "centre_form",
    "coco_boxes",
]
