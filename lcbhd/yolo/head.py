"""Ultralytics' detection head, holding everything that the papers add to a YOLO."""

from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Detect

from lcbhd import models
from lcbhd.nn import CBAM, HDBSNet, SLMamba


class Head(Detect):
    """A context module before each level, and BDL's ten numbers after it.

    `refine` is HD-BSNet's block. It needs the picture, so the model calls it.
    """

    def __init__(self, stock: Detect, switches: models.Switches) -> None:
        channels = [branch[0].conv.in_channels for branch in stock.cv2]
        self.legacy = stock.legacy  # which class branch; on Detect, each model parsed resets it
        super().__init__(stock.nc, stock.reg_max, ch=channels)
        # With one seed, every row of an ablation starts from the same stock weights.
        self.load_state_dict(stock.state_dict())
        for name in ("i", "f", "type", "np", "stride", "inplace"):
            setattr(self, name, getattr(stock, name))
        self.context = nn.ModuleList(nn.Identity() for _ in channels[: -switches.levels])
        self.context.extend(_context(width, switches) for width in channels[-switches.levels :])
        self.spread = nn.ModuleList()
        if "bdl" in switches.box_loss:
            self.spread.extend(nn.Conv2d(box[-1].in_channels, 10, 1) for box in self.cv2)
            for parameter in self.spread.parameters():
                nn.init.zeros_(parameter)  # Σ starts as the identity
        block = switches.block
        self.refine = HDBSNet(channels[0], channels[-1], **block) if block else None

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
