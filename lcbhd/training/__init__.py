"""`train`, and the planning of a run."""

from lcbhd.training.training import check, train

__all__ = ["check", "train"]
