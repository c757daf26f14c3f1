"""The models on offer, and their switches. Nothing here loads a framework."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from lcbhd.errors import UserError, require_choice
from lcbhd.losses import OVERLAP_LOSSES
from lcbhd.nn.hd_bsnet import FOCUSES
from lcbhd.nn.hdpm import WIRINGS
from lcbhd.settings import require_range, updated


@dataclass(frozen=True)
class Switches:
    """The defaults are a plain YOLO."""

    mamba: bool = False  # SL-Mamba on each output of the neck
    sdm: bool = True  # its saliency mask
    layers: int = 2  # its Mamba blocks
    bidirectional: bool = False  # a second scan from the other end; not in the paper
    cbam: bool = False
    box_loss: str = "ciou"
    hdpm: bool = False  # HD-BSNet's three parts, on the stride-4 level
    bsmm: bool = False
    pmfm: bool = False
    wiring: str = "paper"  # or `released`, as the authors' code has it
    focus: str = "pmfm"  # or `lapm`, the serial form

    def __post_init__(self) -> None:
        require_choice("box_loss", self.box_loss, ["bdl", *OVERLAP_LOSSES])
        require_choice("wiring", self.wiring, WIRINGS)
        require_choice("focus", self.focus, FOCUSES)
        require_range(self, layers=(1, 16))


_LCB_NET = Switches(mamba=True, cbam=True, box_loss="bdl")

# name: (the Ultralytics network it is built on, its switches)
MODELS = {
    "lcb-net-n": ("yolov8n", _LCB_NET),
    "lcb-net-s": ("yolov8s", _LCB_NET),
    "hd-bsnet-yolo11n": ("yolo11n-p2", Switches(hdpm=True, bsmm=True, pmfm=True)),
} | {
    base + level: (base + level, Switches())
    for base in ("yolov8n", "yolov8s", "yolo11n")
    for level in ("", "-p2")
}


def resolve(name: str, switches: dict[str, object]) -> tuple[str, Switches]:
    require_choice("model", name, MODELS)
    base, defaults = MODELS[name]
    chosen = updated(defaults, switches, "switch")
    if (chosen.hdpm or chosen.bsmm or chosen.pmfm) and not base.endswith("-p2"):
        raise UserError(f"hdpm, bsmm and pmfm need a stride-4 level, such as {base}-p2 has.")
    return base, chosen


def framework(name: str) -> Any:
    """The subpackage that builds, trains and runs this model."""
    require_choice("model", name, MODELS)
    return import_module("lcbhd.yolo")
