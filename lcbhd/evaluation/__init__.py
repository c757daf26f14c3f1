"""Scoring a model or a file of detections on a dataset."""

from lcbhd.evaluation.description import describe
from lcbhd.evaluation.scoring import evaluate, note_problems, report

__all__ = ["describe", "evaluate", "note_problems", "report"]
