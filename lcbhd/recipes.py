"""How to train: the paper's recipe, and two that a CPU can finish."""

from dataclasses import dataclass, replace

from lcbhd.errors import UserError, require_choice
from lcbhd.settings import require_range, updated

STRIDE = 32  # the network halves its input five times


@dataclass(frozen=True)
class Recipe:
    """The defaults are LCB-Net's §4.2, and Ultralytics' own where the paper is silent.

    All recipes use warm-up, cosine decay and an average of the weights.
    """

    epochs: int = 200
    batch: int = 16
    imgsz: int = 640  # pictures are resized to this long side
    seed: int = 0
    crop: int = 0  # train on windows this wide around objects; 0 for whole pictures
    steps: int = 0  # batches in an epoch of windows; 0 for one window a picture
    transpose: float = 0.0  # the chance of swapping x and y
    small_start: bool = False  # from scratch, boxes start 2 cells wide instead of 15
    muon: bool = False  # Muon in place of AdamW, for the narrower weight matrices
    bf16: bool = False  # mixed precision, on a GPU
    tune_every: int = 10  # epochs between scores on the tuning split; 0 for never
    # The rest go to Ultralytics under these names.
    lr0: float = 0.001
    lrf: float = 0.01
    momentum: float = 0.937
    weight_decay: float = 0.0005
    warmup_epochs: float = 3.0
    nbs: int = 64  # gradients add up over this many pictures before a step; 0 for one batch
    box: float = 7.5
    cls: float = 0.5
    dfl: float = 1.5
    mosaic: float = 1.0
    close_mosaic: int = 10
    scale: float = 0.5
    translate: float = 0.1
    fliplr: float = 0.5
    flipud: float = 0.0
    hsv_h: float = 0.015
    hsv_s: float = 0.7
    hsv_v: float = 0.4
    workers: int = 8

    def __post_init__(self) -> None:
        million = 1_000_000
        shares = "transpose lrf mosaic scale translate fliplr flipud hsv_h hsv_s hsv_v"
        counts = "steps tune_every weight_decay warmup_epochs box cls dfl close_mosaic workers"
        require_range(self, **dict.fromkeys(shares.split(), (0, 1)))
        require_range(self, **dict.fromkeys(counts.split(), (0, million)))
        require_range(self, epochs=(1, million), batch=(1, 4096), nbs=(0, 4096), lr0=(0, 1))
        require_range(self, imgsz=(64, 4096), seed=(0, 2**31), momentum=(0, 0.9999))
        if self.crop:
            # A window two cells wide at the coarsest level is all border. The inner cells of a
            # whole picture are then new to the network, and fire at random.
            require_range(self, crop=(min(3 * STRIDE, self.imgsz), 4096))
        if self.imgsz % STRIDE or self.crop % STRIDE:
            raise UserError(f"imgsz and crop must be multiples of {STRIDE}, such as 256 or 640.")


# The scan costs by the token and most tokens are ground, so a CPU trains on windows.
_WINDOWS = Recipe(
    small_start=True, muon=True, lr0=0.002, momentum=0.9, warmup_epochs=1.0, nbs=0, cls=1.0,
    mosaic=0.0, close_mosaic=0, translate=0.0, scale=0.15, hsv_s=0.3, hsv_v=0.2,
)  # fmt: skip
RECIPES = {
    "paper": Recipe(),
    "laptop": replace(_WINDOWS, epochs=30, steps=100, imgsz=352, crop=128, tune_every=5),
    "scenes": replace(_WINDOWS, epochs=8, steps=35, batch=8, imgsz=128, crop=128, tune_every=2),
}
BDL_GAIN = 0.3  # BDL's gradients are some twenty times CIoU's, whose gain is 7.5


def choose(name: str, box_loss: str, overhead: bool = False, /, **changes: object) -> Recipe:
    """A named recipe, fitted to the loss and the data, with the user's changes last."""
    require_choice("recipe", name, RECIPES)
    recipe = RECIPES[name]
    if box_loss == "bdl":
        recipe = replace(recipe, box=BDL_GAIN)
    if overhead and name != "paper":
        recipe = replace(recipe, flipud=0.5, transpose=0.5)
    recipe = updated(recipe, changes, "setting")
    return replace(recipe, crop=min(recipe.crop, recipe.imgsz))
