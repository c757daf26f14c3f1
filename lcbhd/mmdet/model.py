"""Faster R-CNN, Cascade R-CNN and DetectoRS, from the configs that mmdet ships."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import mmdet
import torch
import torch.nn.functional as F
from mmcv.cnn import ConvAWS2d
from mmcv.ops import SAConv2d
from mmdet.models import TwoStageDetector
from mmengine import Config, DefaultScope, MMLogger
from safetensors.torch import load_file
from torch import Tensor

from lcbhd import models
from lcbhd.detections import LOWEST_SCORE
from lcbhd.mmdet.convolution import speed_up
from lcbhd.mmdet.plugin import Refined
from lcbhd.models import hub
from lcbhd.models.registry import MMDET
from lcbhd.models.switches import RCNNSwitches
from lcbhd.recipes import RCNNRecipe
from lcbhd.runtime import devices
from lcbhd.runtime.errors import UserError

# By path: mmengine finds `mmdet::` names with pkg_resources, which setuptools no longer has.
CONFIGS = Path(mmdet.__file__).parent / ".mim/configs"
_FILES = {
    "faster-rcnn": "_base_/models/faster-rcnn_r50_fpn.py",
    "cascade-rcnn": "_base_/models/cascade-rcnn_r50_fpn.py",
    "detectors": "detectors/detectors_cascade-rcnn_r50_1x_coco.py",
}
MIN_SIDE = 128  # DetectoRS mirrors two cells at stride 32, and BatchNorm needs two at stride 64


def each(part: Any) -> list[Any]:
    """A cascade has a list where Faster R-CNN has one."""
    return part if isinstance(part, list) else [part]


def config(base: str, num_classes: int, switches: RCNNSwitches) -> Any:
    """mmdet's config with our switches, and with BatchNorm unfrozen for a start from scratch."""
    model, width = Config.fromfile(CONFIGS / _FILES[base]).model, switches.width
    model.data_preprocessor.bgr_to_rgb = False  # our images are RGB already
    free = {"depth": switches.depth, "frozen_stages": -1, "norm_eval": False}
    model.backbone.update(free, init_cfg=None)
    if base == "detectors":
        model.neck.rfp_backbone.update(free, pretrained=None, rfp_inplanes=width)
        model.neck.aspp_out_channels = width // 4
    if switches.depth == 18:
        model.neck.in_channels = [64, 128, 256, 512]
    model.neck.out_channels = model.roi_head.bbox_roi_extractor.out_channels = width
    model.rpn_head.update(in_channels=width, feat_channels=width)
    model.rpn_head.anchor_generator.scales = [switches.anchor_scale]
    for head in each(model.roi_head.bbox_head):
        head.update(num_classes=num_classes, in_channels=width, fc_out_channels=4 * width)
    for stage in (model.train_cfg.rpn_proposal, model.test_cfg.rpn):
        stage.update(nms_pre=switches.proposals, max_per_img=switches.proposals)
    model.train_cfg.rpn.assigner.gpu_assign_thr = 512  # more objects are matched on the CPU
    model.test_cfg.rcnn.update(score_thr=LOWEST_SCORE, max_per_img=-1)
    return model


def _float(levels: Iterable[Tensor]) -> tuple[Tensor, ...]:
    return tuple(level.float() for level in levels)


class Model(Refined, TwoStageDetector):
    """mmdet's FasterRCNN and CascadeRCNN are both this class, with different heads."""

    def __init__(self, hd_bsnet: dict[str, Any] | None, **config: Any) -> None:
        super().__init__(hd_bsnet, **config)
        for backbone in self.backbones().values():
            speed_up(backbone)
        self.context = torch.nn.ModuleList()  # a user's block for each level, if any
        # mmdet gives anchors the type of the scores, and regions that of the pyramid. In bfloat16
        # that would move them by several pixels.
        self.rpn_head.register_forward_hook(lambda _, __, outputs: tuple(map(_float, outputs)))

    def extract_feat(self, image: Tensor) -> tuple[Tensor, ...]:
        height, width = image.shape[2:]
        image = F.pad(image, (0, max(MIN_SIDE - width, 0), 0, max(MIN_SIDE - height, 0)))
        image = image.contiguous(memory_format=devices.memory_format(image.device))
        levels = super().extract_feat(image)
        if self.context:
            levels = tuple(block(x) for block, x in zip(self.context, levels, strict=True))
        return _float(levels)

    def prepare(self, recipe: RCNNRecipe) -> None:
        """What a recipe asks of a new model, before any starting weights are loaded."""
        for backbone in self.backbones().values() if recipe.frozen else ():
            backbone.frozen_stages, backbone.norm_eval = 1, True
        for sampler in each(self.roi_head.bbox_sampler):
            sampler.num = recipe.rois

    def backbones(self) -> dict[str, Any]:
        """By name. DetectoRS has a second ResNet in its neck."""
        return {name: m for name, m in self.named_modules() if hasattr(m, "frozen_stages")}

    def freeze(self, classes: list[str]) -> None:
        """For prediction only, from now on."""
        self.eval()

    def class_tensors(self) -> set[str]:
        """The state dict's keys whose rows stand for particular classes."""
        layers = (".fc_cls.",) if hasattr(self.roi_head, "num_stages") else (".fc_cls.", ".fc_reg.")
        return {key for key in self.state_dict() if any(layer in key for layer in layers)}


def build_model(name: str, num_classes: int = 80, **switches: object) -> Model:
    """An untrained mmdet detector. `lcbhd.models` lists the names and switches."""
    base, chosen = models.resolve(name, switches, MMDET)
    settings = config(base, num_classes, chosen)
    del settings["type"]
    if not MMLogger.check_instance_created("lcbhd"):
        MMLogger.get_instance("lcbhd", log_level="ERROR")  # or mmengine lists every tensor
    with DefaultScope.overwrite_default_scope("mmdet"):
        model = Model(chosen.block or None, **settings)
    model.init_weights()
    # DetectoRS's additions should start by changing nothing. From scratch, mmdet makes them random
    # and scales each filter to unit variance, and the features then overflow.
    for key, module in model.named_modules():
        if isinstance(module, ConvAWS2d):
            module.weight_gamma.copy_(module.weight.detach().std((1, 2, 3), keepdim=True))
        if isinstance(module, SAConv2d):
            module.init_weights()
        elif key.endswith(".rfp_conv"):
            for parameter in module.parameters():
                torch.nn.init.zeros_(parameter)
    if factory := chosen.part("context"):
        model.context.extend(factory(chosen.width) for _ in range(model.neck.num_outs))
    return model


def pretrained(name: str, source: str, model: Model) -> tuple[dict[str, Tensor], list[str]]:
    """torchvision's ImageNet ResNet, which mmdet's configs name, as each backbone's tensors."""
    if source != "imagenet":
        raise UserError(f"{name} has no COCO weights. Use --init imagenet, or a weights file.")
    tensors = load_file(hub.imagenet_file(f"resnet{model.backbone.depth}.tv_in1k"))
    return {f"{at}.{key}": t for at in model.backbones() for key, t in tensors.items()}, []


def read_checkpoint(file: Path) -> tuple[dict[str, Tensor], list[str]]:
    """Tensors and class names of an mmdet .pth file. Opening it runs code from it."""
    checkpoint = torch.load(file, map_location="cpu", weights_only=False)
    classes = checkpoint.get("meta", {}).get("dataset_meta", {}).get("classes", ())
    return checkpoint["state_dict"], list(classes)
