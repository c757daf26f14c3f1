"""What the lessons share: one figure style, live widgets, and checks for exercises.

Names load on first use, so that `lcbhd lab` starts without torch or matplotlib.
"""

import os
from importlib import import_module
from typing import Any

QUICK = os.environ.get("LCBHD_QUICK") == "1"  # shortens training, and nothing else

_HOMES = {
    "COLOURS": "figures",
    "LiveCurves": "figures",
    "check": "exercises",
    "explore": "widgets",
    "setup": "figures",
    "show_boxes": "figures",
    "show_source": "figures",
}
__all__ = ["QUICK", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
