"""Everything that imports Ultralytics."""

import os

import torch

from lcbhd.files import cache_folder

# Read once, when Ultralytics is first imported: no telemetry, no pip at run time, no second
# progress bar, and no change to the user's own Ultralytics settings. Left alone, it would also
# hold child processes to one thread.
_ENVIRONMENT = {
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_VERBOSE": "false",
    "YOLO_CONFIG_DIR": str(cache_folder()),
    "OMP_NUM_THREADS": str(torch.get_num_threads()),
}
_before = {key: os.environ[key] for key in _ENVIRONMENT if key in os.environ}
os.environ.update(_ENVIRONMENT)
try:
    from lcbhd.yolo.inference import detect
    from lcbhd.yolo.model import build_model, pretrained
    from lcbhd.yolo.trainer import fit
finally:
    for _key in _ENVIRONMENT:
        del os.environ[_key]
    os.environ.update(_before)

__all__ = ["build_model", "detect", "fit", "pretrained"]
