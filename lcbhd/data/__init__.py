"""Datasets: one in-memory type, a reader for each format, downloads, and generated scenes.

Names load on first use, so that the command line lists `FORMATS` without an image library.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from lcbhd.data.formats import FORMATS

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


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name.isidentifier() and find_spec(f"{__name__}.{name}"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
