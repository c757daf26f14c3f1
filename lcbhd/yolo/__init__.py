"""Everything that imports Ultralytics."""

# ruff: noqa: E402
from lcbhd.yolo.environment import import_privately

import_privately()

from lcbhd.yolo.inference import detect, first_stage
from lcbhd.yolo.model import build_model, pretrained, read_checkpoint
from lcbhd.yolo.registration import register
from lcbhd.yolo.trainer import fit

__all__ = [
    "build_model",
    "detect",
    "first_stage",
    "fit",
    "pretrained",
    "read_checkpoint",
    "register",
]
