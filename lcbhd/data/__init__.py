"""Datasets: one in-memory type, a reader for each layout, downloads, and generated scenes."""

from lcbhd.data.dataset import Dataset
from lcbhd.data.downloads import get
from lcbhd.data.generated import scenes
from lcbhd.data.loading import load
from lcbhd.data.pixels import to_rgb
from lcbhd.data.problems import Problem
from lcbhd.data.sample import Sample
from lcbhd.data.summary import show

__all__ = ["Dataset", "Problem", "Sample", "get", "load", "scenes", "show", "to_rgb"]
