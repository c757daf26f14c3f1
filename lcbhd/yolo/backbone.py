"""One of timm's networks in place of a YOLO's own backbone."""

from itertools import pairwise
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from ultralytics.nn.modules import SPPF, Conv, Index

from lcbhd.data.images import GREY
from lcbhd.models import hub
from lcbhd.nn import fold_norms
from lcbhd.runtime.errors import UserError


class Backbone(nn.Module):
    """An image -> its feature maps at `strides`. Building it downloads nothing."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, strides: list[int], centred: bool) -> None:
        super().__init__()
        try:  # a name with a prefix, such as hf-hub:, would make timm download a config
            config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
            with torch.device("meta"):
                offered = config and timm.create_model(name, features_only=True).feature_info
            reductions = offered.reduction() if offered else []
        except RuntimeError:
            config, reductions = None, []
        if not config or ":" in name or not {*strides} <= {*reductions}:
            raise UserError(
                f"backbone must name a timm network with maps at strides {strides}, such as "
                f"resnet18 or resnet50.a1_in1k; got {name}."
            )
        self.name = f"{config.architecture}.{config.tag}"
        self.stages = [len(reductions) - 1 - reductions[::-1].index(each) for each in strides]
        self.net = self._network()
        mean, std = (torch.tensor(each)[:, None, None] for each in (config.mean, config.std))
        self.register_buffer("mean", (mean - GREY / 255) * 4 if centred else mean)
        self.register_buffer("std", std * 4 if centred else std)
        try:
            with torch.no_grad():
                maps = self.eval()(torch.zeros(1, 3, 96, 160))
        except (AssertionError, RuntimeError):
            maps = []
        if [each.shape[2:] for each in maps] != [(96 // each, 160 // each) for each in strides]:
            raise UserError(f"The backbone {name} cannot take images of any size. Try resnet18.")
        self.widths = [each.shape[1] for each in maps]
        self.train()

    def _network(self, **options: Any) -> Any:
        """Without the stages that come after our last one."""
        return timm.create_model(
            self.name, features_only=True, feature_cls="getter", out_indices=self.stages, **options
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        return self.net((image - self.mean) / self.std)

    def imagenet(self) -> dict[str, Tensor]:
        """This module's state dict, with the ImageNet weights."""
        file = hub.imagenet_file(self.name)
        try:
            with torch.random.fork_rng([]):
                trained = self._network(pretrained=True, pretrained_cfg_overlay={"file": str(file)})
        except (RuntimeError, SafetensorError):
            raise UserError(f"{file} does not hold {self.name}. Remove it, and retry.") from None
        return self.state_dict() | trained.state_dict(prefix="net.")

    def first_stage(self) -> list[nn.Module]:
        """The layers that the finest map depends on."""
        weights, was_training = list(self.parameters()), self.training
        finest = self.eval()(self.mean.expand(1, 3, 64, 64))[0]
        gradients = torch.autograd.grad(finest.sum(), weights, allow_unused=True)
        used = {p for p, gradient in zip(weights, gradients, strict=True) if gradient is not None}
        self.train(was_training)
        return [layer for layer in self.modules() if used & {*layer.parameters(recurse=False)}]

    def fuse(self) -> None:
        """Fold a ResNet's BatchNorms into its convolutions, for prediction only."""
        fold_norms(self)
        for block in self.modules():
            if type(block).__module__ == "timm.models.resnet":
                for (first, conv), (second, norm) in pairwise(list(block.named_children())):
                    if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                        setattr(block, first, nn.utils.fuse_conv_bn_eval(conv, norm))
                        setattr(block, second, nn.Identity())


def transplant(model: Any, name: str, centred: bool) -> None:
    """Put the backbone in the first layer, and a 1×1 convolution wherever the neck reads a stage.

    The other layers up to SPPF do nothing from then on, so the neck keeps its numbers and widths.
    """
    layers = model.model
    end = next(layer.i for layer in layers if isinstance(layer, SPPF))
    halvings = [layer.i for layer in layers[:end] if isinstance(layer, Conv)]
    readers = {2**count: i for count, i in enumerate([*halvings, end])}  # by the stride they read
    readers = {stride: i for stride, i in readers.items() if i - 1 in model.save or i == end}
    new: list[nn.Module] = [Backbone(name, [*readers], centred)]
    new += [nn.Identity() for _ in range(1, end)]
    widths: Any = new[0].widths
    for index, i in enumerate(readers.values()):
        wanted = next(layers[i].parameters()).shape[1]
        new[i - 1] = nn.Sequential(Index(index), Conv(widths[index], wanted))
    for i, layer in enumerate(new):
        vars(layer).update(i=i, f=0 if i else -1, type=type(layer).__name__)
        layers[i] = layer
    model.save = [0, *model.save]
