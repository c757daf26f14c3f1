"""The papers' networks as Ultralytics models: a stock YOLO with our head."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from ultralytics.cfg import get_cfg
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.downloads import safe_download
from ultralytics.utils.torch_utils import initialize_weights

from lcbhd import models
from lcbhd.data.images import GREY
from lcbhd.files import cache_folder
from lcbhd.models.registry import YOLO
from lcbhd.models.switches import OURS, Switches
from lcbhd.nn import fold_norms
from lcbhd.recipes import Recipe
from lcbhd.runtime import devices
from lcbhd.runtime.errors import UserError
from lcbhd.yolo.environment import quiet
from lcbhd.yolo.graphs import graph
from lcbhd.yolo.head import Head, SharedHead
from lcbhd.yolo.loss import DetectionLoss

_RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.4.0"


class Model(DetectionModel):
    cpu_bf16 = False  # for training steps: Ultralytics' trainer offers bfloat16 only on CUDA

    @quiet()
    def __init__(self, base: str, num_classes: int, switches: Switches) -> None:
        self.switches = switches  # first: the parent runs the network, to find its strides
        super().__init__(graph(base, switches.strides), nc=num_classes, verbose=False)
        self.model[-1] = (SharedHead if base in OURS else Head)(self.model[-1], switches)
        if switches.backbone != "own":
            from lcbhd.yolo.backbone import transplant  # timm takes a second to import

            transplant(self, switches.backbone, switches.centred)
        # Ultralytics makes every activation work in place, which can spoil a user's `x + act(x)`.
        added = torch.nn.ModuleList([self.model[-1].context, self.model[-1].refine]).modules()
        as_written = {module: module.inplace for module in added if hasattr(module, "inplace")}
        initialize_weights(self.model[1:] if self.backbone else self)  # it also resets each eps
        for module, inplace in as_written.items():
            vars(module)["inplace"] = inplace
        self.args = get_cfg(overrides=switches.recipe_defaults)

    @property
    def backbone(self) -> Any:
        """The timm backbone, if the model has one."""
        return None if self.switches.backbone == "own" else self.model[0]

    def _predict_once(self, image: Tensor, *options: Any) -> Any:
        head = self.model[-1]
        if self.switches.centred:
            image = (image - GREY / 255) * 4  # a photograph's spread is then about 1
        if getattr(head, "refine", None) is None:  # the stock head, while the parent finds strides
            return super()._predict_once(image, *options)
        return head(head.refine(image, self.pyramid(image)))

    def pyramid(self, image: Tensor) -> list[Tensor]:
        """The neck's outputs, from fine to coarse."""
        maps = {-1: image}  # by layer number; -1 is the latest
        for layer in self.model[:-1]:
            inputs = maps[layer.f] if isinstance(layer.f, int) else [maps[i] for i in layer.f]
            maps[-1] = layer(inputs)
            if layer.i in self.save:
                maps[layer.i] = maps[-1]
        return [maps[index] for index in self.model[-1].f]

    def loss(self, batch: dict[str, Any], preds: Any = None) -> Any:
        with torch.autocast("cpu", torch.bfloat16) if self.cpu_bf16 else nullcontext():
            return super().loss(batch, preds)

    def init_criterion(self) -> DetectionLoss:
        return DetectionLoss(self)

    def prepare(self, recipe: Recipe) -> None:
        """What a recipe asks of a new model, before any starting weights are loaded."""
        if recipe.small_start:
            self.start_small()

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

    def freeze(self, classes: list[str]) -> None:
        """For prediction only, from now on."""
        self.names = dict(enumerate(classes))
        fold_norms(self.eval().fuse(verbose=False).model[-1])  # Ultralytics fuses only its own
        if self.backbone:
            self.backbone.fuse()
        devices.lay_out(self, next(self.parameters()).device)

    def class_tensors(self) -> set[str]:
        """The state dict's keys whose rows stand for particular classes."""
        last = {weight for branch in self.model[-1].cv3 for weight in branch[-1].parameters()}
        return {key for key, weight in self.named_parameters() if weight in last}


def build_model(name: str, num_classes: int = 80, **switches: object) -> Model:
    """An untrained Ultralytics DetectionModel. `lcbhd.models` lists the names and switches."""
    base, chosen = models.resolve(name, switches, YOLO)
    return Model(base, num_classes, chosen)


@quiet()
def pretrained(name: str, source: str, model: Model) -> tuple[dict[str, Tensor], list[str]]:
    """Tensors and class names of the ImageNet backbone, or of Ultralytics' COCO-trained YOLO."""
    if model.backbone:
        if source != "imagenet":
            raise UserError(f"{model.switches.backbone} has no COCO weights. Use --init imagenet.")
        return {f"model.0.{key}": tensor for key, tensor in model.backbone.imagenet().items()}, []
    if source != "coco" or name in OURS:
        raise UserError(
            f"{name}'s own backbone has no published {source} weights. For ImageNet's, add "
            "--set backbone=resnet18" + ("." if name in OURS else ". Or use --init coco.")
        )
    file = cache_folder() / f"{models.spec(name).base.removesuffix('-p2')}.pt"
    if not file.exists():
        url = f"{_RELEASE}/{file.name}"
        try:
            safe_download(url, file, retry=1, min_bytes=1e6)
        except OSError:
            raise UserError(f"Cannot download {url}. Save it as {file}, then retry.") from None
    return read_checkpoint(file)


def read_checkpoint(file: Path) -> tuple[dict[str, Tensor], list[str]]:
    """Tensors and class names of an Ultralytics .pt file. Opening it runs code from it."""
    checkpoint = torch.load(file, map_location="cpu", weights_only=False)
    model = checkpoint.get("ema") or checkpoint["model"]
    return model.float().state_dict(), [model.names[i] for i in range(len(model.names))]
