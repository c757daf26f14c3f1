"""How to train: the papers' recipes, and those that a CPU can finish."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic.dataclasses import dataclass

from lcbhd.runtime.errors import UserError, require_choice
from lcbhd.runtime.settings import Count, Fraction, Gain, updated, within

STRIDE = 32  # a backbone halves its input five times
LONGEST = 2048  # pixels: under `zoom`, an image that would be longer is predicted in tiles


@dataclass(frozen=True)
class TrainingConfig:
    """What both frameworks' recipes hold."""

    epochs: Annotated[int, within(1, 1_000_000)] = 200
    batch: Annotated[int, within(1, 4096)] = 16  # over all processes
    imgsz: Annotated[int, within(64, 4096)] = 640  # images are resized to this long side
    zoom: Annotated[float, within(0, 16)] = 0.0  # or by this one factor, whatever their size
    seed: Annotated[int, within(0, 2**31)] = 0
    crop: int = 0  # train on crops this wide around objects; 0 for whole images
    steps: Count = 0  # iterations in an epoch of crops; 0 for one crop an image
    background: Fraction = 0.1  # the share of crops at a random place, to learn empty ground too
    fliplr: Fraction = 0.5
    flipud: Fraction = 0.0
    transpose: Fraction = 0.0  # the chance of swapping x and y
    lr0: Fraction = 0.001
    decay: Fraction = 0.0  # hold the rate, and lower it in this last share of the epochs; 0 for off
    momentum: Annotated[float, within(0, 0.9999)] = 0.937
    weight_decay: Gain = 0.0005
    amp: bool = True  # mixed precision, on a CUDA GPU
    bf16: bool = True  # with `amp`: bfloat16 if the GPU has it; otherwise float16
    cpu_bf16: bool = (
        False  # with `amp`: bfloat16 on a CPU too, which is slow unless it has that type
    )
    tune_every: Count = 10  # epochs between scores on the validation set; 0 for never
    workers: Count = 8
    # On the CPU; 0 for all. Their number changes the rounding, and so the run.
    threads: Annotated[int, within(0, 1024)] = 0
    splits: str = "own"  # or full, test, trainval or seen: see `Dataset.with_splits`

    def __post_init__(self) -> None:
        # In a crop two cells wide at the coarsest level, every cell touches the padding. The inner
        # cells of a whole image are then new to the network, and fire at random.
        if self.crop and not (least := min(3 * STRIDE, self.imgsz)) <= self.crop <= 4096:
            raise UserError(f"crop must be from {least} to 4096; got {self.crop}.")
        if self.imgsz % STRIDE or self.crop % STRIDE:
            raise UserError(f"imgsz and crop must be multiples of {STRIDE}, such as 256 or 640.")
        if self.zoom and not self.crop:
            raise UserError(
                "zoom needs crops, because a batch has one size. Set zoom=0, or a crop."
            )

    def rate(self, epoch: int) -> float:
        """With `decay`: the factor on the learning rate in an epoch, counted from 0."""
        return min((self.epochs - epoch) / (int(self.decay * self.epochs) + 1), 1)

    def long_side(self, own: int) -> int:
        """What an image's long side is resized to."""
        return max(round(own * self.zoom), 1) if self.zoom else self.imgsz


@dataclass(frozen=True)
class Recipe(TrainingConfig):
    """For YOLOs. The defaults are LCB-Net's §4.2, and Ultralytics' own where the paper is silent.

    All use warm-up, cosine decay and an average of the weights.
    """

    small_start: bool = False  # from scratch, boxes start 2 cells wide instead of 15
    muon: bool = False  # Muon in place of AdamW, for the narrower weight matrices
    backbone_rate: Fraction = 0.1  # the factor on the learning rate of a timm backbone
    mamba_rate: Fraction = 1.0  # and on that of the weight matrices in Mamba blocks
    frozen: bool = False  # keep the first stage of a timm backbone as it starts
    # The rest go to Ultralytics under these names.
    lrf: Fraction = 0.01
    warmup_epochs: Gain = 3.0
    nbs: Annotated[int, within(0, 4096)] = 64  # images whose gradients add up; 0 for one batch
    box: Gain = 7.5
    cls: Gain = 0.5
    dfl: Gain = 1.5
    mosaic: Fraction = 1.0
    close_mosaic: Count = 10
    scale: Fraction = 0.5
    translate: Fraction = 0.1
    hsv_h: Fraction = 0.015
    hsv_s: Fraction = 0.7
    hsv_v: Fraction = 0.4


@dataclass(frozen=True)
class RCNNRecipe(TrainingConfig):
    """For R-CNNs. The rate drops tenfold after 2/3 and 11/12 of a run, as mmdet's does."""

    warmup_steps: Count = 5000  # but at most a quarter of the run
    rois: Annotated[int, within(4, 4096)] = 512  # regions an image that train the second stage
    adamw: bool = False  # in place of SGD, with gradients clipped
    frozen: bool = False  # keep the backbone's first stage and BatchNorm statistics


# The scan costs by the token and most tokens are ground, so a CPU trains on crops. A Mamba block
# multiplies five terms that grow with its weights: at these rates, its output would pass 10⁹.
_CROPS = Recipe(
    small_start=True, muon=True, lr0=0.002, momentum=0.9, warmup_epochs=1.0, nbs=0, cls=1.0,
    mosaic=0.0, close_mosaic=0, translate=0.0, scale=0.15, hsv_s=0.3, hsv_v=0.2, mamba_rate=0.1,
)  # fmt: skip
# `training.auto` completes an `auto` recipe from the labels and the machine.
_AUTO: dict[str, Any] = {"epochs": 20, "steps": 50, "crop": 128, "decay": 0.5, "tune_every": 0}
RECIPES = {
    "auto": replace(_CROPS, **_AUTO, lr0=0.005),
    "paper": Recipe(),
    "laptop": replace(_CROPS, epochs=30, steps=100, imgsz=352, crop=128, tune_every=5),
    "medium": replace(_CROPS, epochs=30, steps=100, batch=8, crop=96, lr0=0.005, decay=0.5),
    "short": replace(_CROPS, epochs=7, steps=50, imgsz=256, crop=96, lr0=0.008, tune_every=7),
    "scenes": replace(_CROPS, epochs=8, steps=35, batch=8, imgsz=128, crop=128, tune_every=2),
}
BDL_GAIN = 0.3  # BDL's gradients are some twenty times CIoU's, whose gain is 7.5

# HD-BSNet's §4.1. The sizes, warm-up, anchors and proposals are in its authors' configs only.
_SGD = RCNNRecipe(batch=2, lr0=0.005, momentum=0.9, weight_decay=0.0001, tune_every=4, workers=2)
_SHORT = replace(_SGD, adamw=True, lr0=3e-4, weight_decay=0.05, warmup_steps=30, rois=64, crop=128)
_FEW = {"anchor_scale": 4, "proposals": 100}
# name: (recipe, the switches that it sets, alike with and without HD-BSNet)
RCNN_RECIPES: dict[str, tuple[RCNNRecipe, dict[str, Any]]] = {
    "auto": (replace(_SHORT, **_AUTO), _FEW | {"proposals": 500}),
    "ai-tod": (replace(_SGD, epochs=36, imgsz=800), {"anchor_scale": 4}),
    "visdrone": (replace(_SGD, epochs=12, imgsz=1280), {"anchor_scale": 6}),
    "laptop": (replace(_SHORT, epochs=16, steps=100, imgsz=352), _FEW | {"proposals": 500}),
    "scenes": (replace(_SHORT, epochs=8, steps=60, imgsz=128), _FEW),
}

FOR_CPU = ("auto", "laptop", "medium", "short", "scenes")


def for_yolo(name: str, protocol: str, init: str | None) -> tuple[Recipe, dict[str, Any]]:
    """A recipe, and the switches that it sets."""
    require_choice("recipe", name, RECIPES)
    return RECIPES[name], {}


def for_rcnn(name: str, protocol: str, init: str | None) -> tuple[RCNNRecipe, dict[str, Any]]:
    """`paper` is the paper's recipe for VisDrone on VisDrone, and for AI-TOD on all else."""
    require_choice("recipe", name, ["paper", *RCNN_RECIPES])
    if name == "paper":
        name = "visdrone" if protocol == "visdrone" else "ai-tod"
    recipe, switches = RCNN_RECIPES[name]
    frozen = init == "imagenet" and not recipe.crop  # as mmdet's configs have it
    return replace(recipe, frozen=frozen), switches


def fitted[Chosen: TrainingConfig](
    recipe: Chosen, overhead: bool, changes: dict[str, object]
) -> Chosen:
    """The recipe, fitted to the data, with the user's changes last."""
    if overhead and recipe.crop:  # the papers' recipes stay as the papers have them
        recipe = replace(recipe, flipud=0.5, transpose=0.5)
    recipe = updated(recipe, changes, "setting")
    return replace(recipe, crop=min(recipe.crop, recipe.imgsz))
