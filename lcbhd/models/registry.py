"""The models on offer, and their switches. Importing this loads no framework."""

from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from lcbhd.losses import OVERLAP_LOSSES
from lcbhd.nn.hd_bsnet import FOCUSES
from lcbhd.nn.hdpm import WIRINGS
from lcbhd.runtime.errors import UserError, require_choice
from lcbhd.runtime.settings import require_range, updated


@dataclass(frozen=True)
class BlockSwitches:
    """HD-BSNet's block, on the stride-4 level of either framework."""

    hdpm: bool = False
    bsmm: bool = False
    pmfm: bool = False
    wiring: str = "paper"  # or `released`, as the authors' code has it
    focus: str = "pmfm"  # or `lapm`, the serial form

    def __post_init__(self) -> None:
        require_choice("wiring", self.wiring, WIRINGS)
        require_choice("focus", self.focus, FOCUSES)

    @property
    def block(self) -> dict[str, Any]:
        """`nn.HDBSNet`'s options; none if all its parts are off."""
        options = {name: getattr(self, name) for name in BlockSwitches.__annotations__}
        return options if self.hdpm or self.bsmm or self.pmfm else {}


@dataclass(frozen=True)
class Switches(BlockSwitches):
    """The defaults are a plain YOLO."""

    mamba: bool = False  # SL-Mamba on each output of the neck
    sdm: bool = True  # its saliency mask
    layers: int = 2  # its Mamba blocks
    bidirectional: bool = False  # a second scan from the other end; not in the paper
    cbam: bool = False
    levels: int = 4  # how many levels have these two, counted from the coarsest
    box_loss: str = "ciou"  # `ciou+bdl` adds BDL beside CIoU
    merge: bool = False  # average the boxes that overlap, where NMS keeps only the best
    centred: bool = False  # the network sees grey as 0, which is what its convolutions pad with
    iou_power: float = 6.0  # the assigner ranks and weighs an object's cells by IoU to this power

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("box_loss", self.box_loss, ["bdl", "ciou+bdl", *OVERLAP_LOSSES])
        require_range(self, layers=(1, 16), levels=(1, 4), iou_power=(0.5, 10))


@dataclass(frozen=True)
class RCNNSwitches(BlockSwitches):
    """The defaults are mmdet's own network. Each recipe sets the first two."""

    anchor_scale: float = 8.0  # an anchor's side, in cells of its level
    proposals: int = 3000  # regions that the first stage hands to the second
    depth: int = 50  # of the ResNet; 18 suits a CPU
    width: int = 256  # channels of the pyramid; 64 suits a CPU

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("depth", str(self.depth), ["18", "50"])
        require_range(self, anchor_scale=(0.5, 32), proposals=(1, 20_000), width=(8, 512))
        if self.width % 4:
            raise UserError(f"width must be a multiple of 4; got {self.width}.")


_LCB_NET = Switches(mamba=True, cbam=True, box_loss="bdl")
_LCBHD = Switches(box_loss="ciou+bdl", merge=True, centred=True, iou_power=2.0)
OURS = ("lcbhd-n", "lcbhd-s")  # networks of their own, with strides 4 to 16
_RCNNS = ("faster-rcnn", "cascade-rcnn", "detectors")

# name: (the framework's network that it is built on, its switches)
MODELS: dict[str, tuple[str, Any]] = {
    **{name: (name, _LCBHD) for name in OURS},
    "lcb-net-n": ("yolov8n", _LCB_NET),
    "lcb-net-s": ("yolov8s", _LCB_NET),
    **{
        base + level: (base + level, Switches())
        for base in ("yolov8n", "yolov8s", "yolo11n")
        for level in ("", "-p2")
    },
    **{base: (base, RCNNSwitches()) for base in _RCNNS},
}
MODELS |= {
    f"hd-bsnet-{base.removesuffix('-p2')}": (
        base,
        replace(MODELS[base][1], hdpm=True, bsmm=True, pmfm=True),
    )
    for base in ("yolo11n-p2", *_RCNNS)
}


def is_rcnn(name: str) -> bool:
    require_choice("model", name, MODELS)
    return MODELS[name][0] in _RCNNS


def resolve(name: str, switches: dict[str, object]) -> tuple[str, Any]:
    rcnn = is_rcnn(name)
    base, defaults = MODELS[name]
    chosen = updated(defaults, switches, "switch")
    if chosen.block and not (rcnn or base in OURS or base.endswith("-p2")):
        raise UserError(f"hdpm, bsmm and pmfm need a stride-4 level, such as {base}-p2 has.")
    if base == "detectors" and chosen.depth != 50:
        raise UserError("DetectoRS is built on bottleneck blocks, so its depth must be 50.")
    return base, chosen


def framework(name: str) -> Any:
    """The subpackage for a model. Each has `build_model`, `pretrained`, `fit` and `detect`."""
    return import_module("lcbhd.mmdet" if is_rcnn(name) else "lcbhd.yolo")
