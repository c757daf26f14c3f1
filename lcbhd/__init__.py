"""Small object detection, step by step: LCB-Net, HD-BSNet and a fast selective scan.

Names load on first use, so importing the package costs nothing and starts no detector framework.
"""

from lcbhd.runtime import lazy

__version__ = "0.4.0"

_HOMES = {
    "selective_scan": "ssm",
    "bdl_loss": "losses",
    "train": "training",
    "predict": "inference.prediction",
    "evaluate": "evaluation",
    "report": "reports",
    "explain": "figures.explanation",
    "side_by_side": "figures.detections",
    "export": "exporting",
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

__getattr__, __dir__ = lazy.attributes(__name__, _HOMES)
