"""BSMM: split the finest map by a mask drawn from the coarsest. HD-BSNet §3.3, eq. 9-11.

The paper calls the mask "background". No loss asks it to be.
"""

from typing import cast

import torch.nn.functional as F
from torch import Tensor, nn

from lcbhd.nn.hdpm import WIRINGS, conv_norm_relu
from lcbhd.runtime.errors import require_choice


def _aspp(channels: int) -> nn.ModuleList:
    """Eq. 10-11: four views of one map, from 1 to 15 cells wide."""
    shapes = ((1, 1), (3, 3), (3, 5), (3, 7))  # kernel, dilation
    return nn.ModuleList(conv_norm_relu(channels, channels, *shape) for shape in shapes)


class BSMM(nn.Module):
    """(P2, the top level) -> a new P2 of the same shape.

    The split, the widths and the 1×1 fusing layer are our reading of the prose. The `released`
    wiring has no dilated branches: it returns the foreground part alone.
    """

    def __init__(self, channels: int, top_channels: int, wiring: str = "paper") -> None:
        super().__init__()
        require_choice("wiring", wiring, WIRINGS)
        self.released = wiring == "released"
        self.mask = nn.Sequential(
            conv_norm_relu(top_channels, channels, 3) if self.released else nn.Identity(),
            nn.Conv2d(channels if self.released else top_channels, channels, 1, bias=False),
            nn.BatchNorm2d(channels),
            nn.Sigmoid(),
        )
        if not self.released:
            self.foreground, self.background = _aspp(channels), _aspp(channels)
            self.fuse = conv_norm_relu(8 * channels, channels)

    def maps(self, p2: Tensor, top: Tensor) -> dict[str, Tensor]:
        """Every stage by name; `separated` is the output."""
        mask = self.mask(top)  # eq. 9
        mask = F.interpolate(mask, p2.shape[2:], mode="bilinear", align_corners=self.released)
        background = p2 * mask
        separated = foreground = p2 - background
        if not self.released:
            views = [branch(foreground) for branch in self.foreground]
            views += [branch(background) for branch in self.background]
            separated = self._fuse(views)
        parts = {"foreground": foreground, "background": background}
        return {"mask": mask, **parts, "separated": separated}

    def _fuse(self, views: list[Tensor]) -> Tensor:
        """`self.fuse(torch.cat(views, dim=1))`, without writing a map eight times as wide."""
        conv, norm, relu = cast(tuple[nn.Conv2d, nn.Module, nn.Module], self.fuse)
        first, *others = zip(views, conv.weight.chunk(len(views), dim=1), strict=True)
        total = F.conv2d(*first, conv.bias)
        for view, weight in others:
            total += F.conv2d(view, weight)
        return relu(norm(total))

    def forward(self, p2: Tensor, top: Tensor) -> Tensor:
        return self.maps(p2, top)["separated"]
