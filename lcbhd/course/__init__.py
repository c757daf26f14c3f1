"""What the lessons share: one figure style, live widgets, and checks for exercises.

Names load on first use, so that `lcbhd lab` starts without torch or matplotlib.
"""

import os

from lcbhd.runtime import lazy

QUICK = os.environ.get("LCBHD_QUICK") == "1"  # shortens training, and nothing else

_HOMES = {
    "COLOURS": "figures",
    "LiveCurves": "figures",
    "check": "exercises",
    "diagram": "diagrams",
    "explore": "widgets",
    "hit_uav": "real_images",
    "setup": "figures",
    "show_boxes": "figures",
    "show_source": "figures",
}
__all__ = ["QUICK", *_HOMES]

__getattr__, __dir__ = lazy.attributes(__name__, _HOMES)
