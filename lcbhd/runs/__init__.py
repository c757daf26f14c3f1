"""A run's folder and its checkpoints."""

from lcbhd.runs.folder import Run, drop_superseded, latest

__all__ = ["Run", "drop_superseded", "latest"]
