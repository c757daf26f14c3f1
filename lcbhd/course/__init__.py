"""What the lessons share: one figure style, live widgets, and checks for exercises."""

import os

from lcbhd.course.exercises import check
from lcbhd.course.figures import COLOURS, LiveCurves, setup, show_boxes, show_source
from lcbhd.course.widgets import explore

QUICK = os.environ.get("LCBHD_QUICK") == "1"  # shortens training, and nothing else

__all__ = [
    "COLOURS",
    "QUICK",
    "LiveCurves",
    "check",
    "explore",
    "setup",
    "show_boxes",
    "show_source",
]
