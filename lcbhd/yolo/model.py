"""LCB-Net as an Ultralytics model: YOLOv8, with SL-Mamba and a covariance in its head."""

from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.cfg import get_cfg
from ultralytics.nn.modules import Detect
from ultralytics.nn.tasks import DetectionModel, load_checkpoint
from ultralytics.utils import ROOT, YAML
from ultralytics.utils.downloads import safe_download
from ultralytics.utils.torch_utils import initialize_weights

from lcbhd import models, recipes
from lcbhd.errors import UserError
from lcbhd.files import cache_folder
from lcbhd.nn import CBAM, SLMamba
from lcbhd.yolo.loss import DetectionLoss

_RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.4.0"


class Head(Detect):
    """YOLOv8's head, with a context module before each level and BDL's ten numbers after it."""

    legacy = True  # YOLOv8's class branch. On Detect, each model that is parsed overwrites this.

    def __init__(self, stock: Detect, switches: models.Switches) -> None:
        channels = [branch[0].conv.in_channels for branch in stock.cv2]
        super().__init__(stock.nc, stock.reg_max, ch=channels)
        # With one seed, every row of an ablation starts from the same YOLOv8.
        self.load_state_dict(stock.state_dict())
        for name in ("i", "f", "type", "np", "stride", "inplace"):
            setattr(self, name, getattr(stock, name))
        self.context = nn.ModuleList(_context(width, switches) for width in channels)
        self.spread = nn.ModuleList()
        if switches.box_loss == "bdl":
            self.spread.extend(nn.Conv2d(box[-1].in_channels, 10, 1) for box in self.cv2)
            for parameter in self.spread.parameters():
                nn.init.zeros_(parameter)  # Σ starts as the identity

    def forward_head(self, x: list[Tensor], box_head: Any, cls_head: Any) -> dict[str, Any]:
        """`boxes`, `scores` and, for BDL, `spread`: each (batch, channels, cells of all levels)."""

        def join(branches: Any, maps: list[Tensor]) -> Tensor:
            return torch.cat([f(m).flatten(2) for f, m in zip(branches, maps, strict=True)], dim=2)

        x = [context(level) for context, level in zip(self.context, x, strict=True)]
        hidden = [box[1](box[0](level)) for box, level in zip(box_head, x, strict=True)]
        boxes = join([box[2] for box in box_head], hidden)
        outputs = {"boxes": boxes, "scores": join(cls_head, x), "feats": x}
        if self.spread:
            outputs["spread"] = join(self.spread, hidden)
        return outputs


def _context(channels: int, switches: models.Switches) -> nn.Module:
    if switches.mamba:
        return SLMamba(
            channels, switches.layers, switches.sdm, switches.cbam, switches.bidirectional
        )
    return CBAM(channels) if switches.cbam else nn.Identity()


class Model(DetectionModel):
    def __init__(self, base: str, num_classes: int, switches: models.Switches) -> None:
        # By full path: given a bare name, Ultralytics prefers a file in the working folder.
        graph = YAML.load(ROOT / "cfg/models/v8/yolov8.yaml") | {"scale": base[-1]}
        super().__init__(graph, nc=num_classes, verbose=False)
        self.model[-1] = Head(self.model[-1], switches)
        initialize_weights(self)
        self.switches = switches
        self.args = get_cfg(overrides={"box": recipes.choose("paper", switches.box_loss).box})

    def init_criterion(self) -> DetectionLoss:
        return DetectionLoss(self)

    @torch.no_grad()
    def start_small(self) -> None:
        """Make the first boxes about 2 cells wide, and the first scores 0.5%.

        Stock boxes start 15 cells wide. They overlap a small object so little that the assigner
        gives it almost no weight, and a short run spends its first part shrinking them.
        """
        head = self.model[-1]
        for box, score in zip(head.cv2, head.cv3, strict=True):
            box[-1].bias.copy_(-0.6 * torch.arange(head.reg_max).repeat(4))
            score[-1].bias.fill_(-5.3)

    def class_tensors(self) -> set[str]:
        """The state dict's keys whose rows stand for particular classes."""
        head = len(self.model) - 1
        levels = range(self.model[-1].nl)
        return {f"model.{head}.cv3.{i}.2.{kind}" for i in levels for kind in ("weight", "bias")}


def build_model(name: str, num_classes: int = 80, **switches: object) -> Model:
    """An untrained Ultralytics DetectionModel. `lcbhd.models` lists the names and switches."""
    base, chosen = models.resolve(name, switches)
    return Model(base, num_classes, chosen)


def coco_weights(name: str) -> tuple[dict[str, Tensor], list[str]]:
    """Tensors and class names of Ultralytics' COCO-trained YOLOv8 of this model's size."""
    file = cache_folder() / f"{models.resolve(name, {})[0]}.pt"
    if not file.exists():
        url = f"{_RELEASE}/{file.name}"
        try:
            safe_download(url, file, retry=1, min_bytes=1e6)
        except OSError:
            raise UserError(f"Cannot download {url}. Save it as {file}, then retry.") from None
    model, _ = load_checkpoint(str(file))
    return model.state_dict(), list(model.names.values())
