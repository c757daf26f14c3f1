"""The models on offer, and their switches. Nothing here loads a framework."""

from dataclasses import dataclass

from lcbhd.errors import require_choice
from lcbhd.losses import OVERLAP_LOSSES
from lcbhd.settings import require_range, updated


@dataclass(frozen=True)
class Switches:
    """The defaults are plain YOLOv8. LCB-Net's Table 3 turns on mamba, sdm, cbam, then BDL."""

    mamba: bool = False  # SL-Mamba on each output of the neck
    sdm: bool = True  # its saliency mask
    layers: int = 2  # its Mamba blocks
    bidirectional: bool = False  # a second scan from the other end; not in the paper
    cbam: bool = False
    box_loss: str = "ciou"

    def __post_init__(self) -> None:
        require_choice("box_loss", self.box_loss, ["bdl", *OVERLAP_LOSSES])
        require_range(self, layers=(1, 16))


_LCB_NET = Switches(mamba=True, cbam=True, box_loss="bdl")

# name: (the Ultralytics network it is built on, its switches)
MODELS = {
    "yolov8n": ("yolov8n", Switches()),
    "yolov8s": ("yolov8s", Switches()),
    "lcb-net-n": ("yolov8n", _LCB_NET),
    "lcb-net-s": ("yolov8s", _LCB_NET),
}


def resolve(name: str, switches: dict[str, object]) -> tuple[str, Switches]:
    require_choice("model", name, MODELS)
    base, defaults = MODELS[name]
    return base, updated(defaults, switches, "switch")
