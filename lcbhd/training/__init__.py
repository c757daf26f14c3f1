"""`train`, and the planning of a run."""

from lcbhd.training.training import train

__all__ = ["train"]
