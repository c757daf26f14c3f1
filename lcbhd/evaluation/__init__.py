"""Scoring a model or a file of detections on a dataset."""

from lcbhd.evaluation.scoring import describe, evaluate, note_problems, report

__all__ = ["describe", "evaluate", "note_problems", "report"]
