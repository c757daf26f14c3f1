"""How to train: the papers' recipes, and two for each framework that a CPU can finish."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

from lcbhd.runtime.errors import UserError, require_choice
from lcbhd.runtime.settings import require_range, updated

STRIDE = 32  # a backbone halves its input five times
_MANY = 1_000_000


@dataclass(frozen=True)
class TrainingConfig:
    """What both frameworks' recipes hold."""

    epochs: int = 200
    batch: int = 16  # over all processes
    imgsz: int = 640  # images are resized to this long side
    seed: int = 0
    crop: int = 0  # train on windows this wide around objects; 0 for whole images
    steps: int = 0  # batches in an epoch of windows; 0 for one window an image
    fliplr: float = 0.5
    flipud: float = 0.0
    transpose: float = 0.0  # the chance of swapping x and y
    lr0: float = 0.001
    momentum: float = 0.937
    weight_decay: float = 0.0005
    bf16: bool = False  # mixed precision, on a GPU
    tune_every: int = 10  # epochs between scores on the validation set; 0 for never
    workers: int = 8
    threads: int = 0  # on the CPU; 0 for all. Their number changes the rounding, and so the run
    splits: str = "own"  # or test, trainval or seen: see `Dataset.with_splits`

    def __post_init__(self) -> None:
        self._within(0, 1, "fliplr flipud transpose lr0")
        self._within(0, _MANY, "steps tune_every weight_decay workers")
        require_range(self, epochs=(1, _MANY), batch=(1, 4096), imgsz=(64, 4096))
        require_range(self, seed=(0, 2**31), momentum=(0, 0.9999), threads=(0, 1024))
        if self.crop:
            # A window two cells wide at the coarsest level is all border. The inner cells of a
            # whole image are then new to the network, and fire at random.
            require_range(self, crop=(min(3 * STRIDE, self.imgsz), 4096))
        if self.imgsz % STRIDE or self.crop % STRIDE:
            raise UserError(f"imgsz and crop must be multiples of {STRIDE}, such as 256 or 640.")

    def _within(self, low: float, high: float, names: str) -> None:
        require_range(self, **dict.fromkeys(names.split(), (low, high)))


@dataclass(frozen=True)
class Recipe(TrainingConfig):
    """For YOLOs. The defaults are LCB-Net's §4.2, and Ultralytics' own where the paper is silent.

    All use warm-up, cosine decay and an average of the weights.
    """

    small_start: bool = False  # from scratch, boxes start 2 cells wide instead of 15
    muon: bool = False  # Muon in place of AdamW, for the narrower weight matrices
    # The rest go to Ultralytics under these names.
    lrf: float = 0.01
    warmup_epochs: float = 3.0
    nbs: int = 64  # gradients add up over this many images before a step; 0 for one batch
    box: float = 7.5
    cls: float = 0.5
    dfl: float = 1.5
    mosaic: float = 1.0
    close_mosaic: int = 10
    scale: float = 0.5
    translate: float = 0.1
    hsv_h: float = 0.015
    hsv_s: float = 0.7
    hsv_v: float = 0.4

    def __post_init__(self) -> None:
        super().__post_init__()
        self._within(0, 1, "lrf mosaic scale translate hsv_h hsv_s hsv_v")
        self._within(0, _MANY, "warmup_epochs box cls dfl close_mosaic")
        self._within(0, 4096, "nbs")


@dataclass(frozen=True)
class RCNNRecipe(TrainingConfig):
    """For R-CNNs. The rate drops tenfold after 2/3 and 11/12 of a run, as mmdet's does."""

    warmup_steps: int = 5000  # but at most a quarter of the run
    rois: int = 512  # regions of each image that the second stage learns from
    adamw: bool = False  # in place of SGD, with gradients clipped
    frozen: bool = False  # keep the backbone's first stage and BatchNorm statistics

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, warmup_steps=(0, _MANY), rois=(4, 4096))


# The scan costs by the token and most tokens are ground, so a CPU trains on windows.
_WINDOWS = Recipe(
    small_start=True, muon=True, lr0=0.002, momentum=0.9, warmup_epochs=1.0, nbs=0, cls=1.0,
    mosaic=0.0, close_mosaic=0, translate=0.0, scale=0.15, hsv_s=0.3, hsv_v=0.2,
)  # fmt: skip
RECIPES = {
    "paper": Recipe(),
    "laptop": replace(_WINDOWS, epochs=30, steps=100, imgsz=352, crop=128, tune_every=5),
    "short": replace(_WINDOWS, epochs=7, steps=50, imgsz=256, crop=96, lr0=0.008, tune_every=7),
    "scenes": replace(_WINDOWS, epochs=8, steps=35, batch=8, imgsz=128, crop=128, tune_every=2),
}
BDL_GAIN = 0.3  # BDL's gradients are some twenty times CIoU's, whose gain is 7.5

# HD-BSNet's §4.1. The sizes, warm-up, anchors and proposals are in its authors' configs only.
_SGD = RCNNRecipe(batch=2, lr0=0.005, momentum=0.9, weight_decay=0.0001, tune_every=4, workers=2)
_SHORT = replace(_SGD, adamw=True, lr0=3e-4, weight_decay=0.05, warmup_steps=30, rois=64, crop=128)
_FEW = {"anchor_scale": 4, "proposals": 100}
# name: (recipe, the switches that it sets, alike with and without HD-BSNet)
RCNN_RECIPES: dict[str, tuple[RCNNRecipe, dict[str, Any]]] = {
    "ai-tod": (replace(_SGD, epochs=36, imgsz=800), {"anchor_scale": 4}),
    "visdrone": (replace(_SGD, epochs=12, imgsz=1280), {"anchor_scale": 6}),
    "laptop": (replace(_SHORT, epochs=16, steps=100, imgsz=352), _FEW | {"proposals": 500}),
    "scenes": (replace(_SHORT, epochs=8, steps=60, imgsz=128), _FEW),
}

Chosen = TypeVar("Chosen", bound=TrainingConfig)


def choose(name: str, box_loss: str, overhead: bool = False, /, **changes: object) -> Recipe:
    """A YOLO's recipe, fitted to the loss and the data, with the user's changes last."""
    require_choice("recipe", name, RECIPES)
    recipe = replace(RECIPES[name], box=BDL_GAIN) if box_loss == "bdl" else RECIPES[name]
    return fitted(recipe, overhead, changes)


def for_rcnn(name: str, protocol: str) -> tuple[RCNNRecipe, dict[str, Any]]:
    """`paper` is the paper's recipe for VisDrone on VisDrone, and for AI-TOD on all else."""
    require_choice("recipe", name, ["paper", *RCNN_RECIPES])
    if name == "paper":
        name = "visdrone" if protocol == "visdrone" else "ai-tod"
    return RCNN_RECIPES[name]


def fitted(recipe: Chosen, overhead: bool, changes: dict[str, object]) -> Chosen:
    if overhead and recipe.crop:  # the papers' recipes stay as the papers have them
        recipe = replace(recipe, flipud=0.5, transpose=0.5)
    recipe = updated(recipe, changes, "setting")
    return replace(recipe, crop=min(recipe.crop, recipe.imgsz))
