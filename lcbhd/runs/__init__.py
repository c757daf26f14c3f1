"""A run's folder and its checkpoints."""

from lcbhd.runs.folder import Run, latest

__all__ = ["Run", "latest"]
