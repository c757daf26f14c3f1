"""Small object detection, step by step: LCB-Net, HD-BSNet and a fast selective scan.

Names load on first use, so importing the package costs nothing and starts no detector framework.
"""

from importlib import import_module
from typing import Any

__version__ = "0.4.0"

_SUBMODULES = {"course", "data", "experiments", "losses", "metrics", "mmdet", "models", "nn"}
_SUBMODULES |= {"evaluation", "ssm", "yolo"}
_HOMES = {
    "selective_scan": "ssm",
    "bdl_loss": "losses",
    "train": "training",
    "predict": "inference.prediction",
    "evaluate": "evaluation",
    "reproduce": "experiments",
    "compare": "experiments",
    "register_loss": "models",
    "register_block": "models",
    "register_part": "models",
    "load_plugin": "models",
    "Detector": "inference.detector",
    "UserError": "runtime.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"lcbhd.{name}")
    if name in _HOMES:
        return getattr(import_module(f"lcbhd.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'lcbhd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*_SUBMODULES, *_HOMES, "__version__"})
