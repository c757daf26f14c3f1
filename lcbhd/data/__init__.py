"""Datasets: one in-memory type, a reader for each format, downloads, and generated scenes.

Names load on first use, so that the command line lists `FORMATS` without an image library.
"""

from typing import TYPE_CHECKING

from lcbhd.data.formats import FORMATS
from lcbhd.runtime import lazy

_HOMES = {"Dataset": "dataset", "Problem": "problems", "Sample": "sample", "get": "downloads"}
_HOMES |= {"load": "loading", "scenes": "generated", "show": "summary", "to_rgb": "pixels"}
__all__ = ["FORMATS", "Dataset", "Problem", "Sample", "get", "load", "scenes", "show", "to_rgb"]

if TYPE_CHECKING:
    from lcbhd.data.dataset import Dataset
    from lcbhd.data.downloads import get
    from lcbhd.data.generated import scenes
    from lcbhd.data.loading import load
    from lcbhd.data.pixels import to_rgb
    from lcbhd.data.problems import Problem
    from lcbhd.data.sample import Sample
    from lcbhd.data.summary import show

__getattr__, __dir__ = lazy.attributes(__name__, _HOMES)
