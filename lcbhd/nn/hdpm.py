"""HDPM: put back detail that the backbone lost. HD-BSNet §3.2, eq. 1-8."""

import torch.nn.functional as F
from torch import Tensor, nn

from lcbhd.runtime.errors import require_choice

# `paper` follows the printed equations; `released` is what the authors' public code computes.
WIRINGS = ("paper", "released")


def conv_norm_relu(inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, 1, dilation * (kernel // 2), dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Pzconv(nn.Module):
    """Eq. 4: depthwise 3×3, 5×5 and 7×7 in a row, which see 13×13, plus the input.

    The paper calls the β between them pointwise; ours is 1×1 convolution, BatchNorm and SiLU.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()

        def depthwise(kernel: int) -> nn.Module:
            return nn.Conv2d(channels, channels, kernel, padding=kernel // 2, groups=channels)

        def beta() -> nn.Module:
            mix = nn.Conv2d(channels, channels, 1, bias=False)
            return nn.Sequential(mix, nn.BatchNorm2d(channels), nn.SiLU(inplace=True))

        self.layers = nn.Sequential(depthwise(3), beta(), depthwise(5), beta(), depthwise(7))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


class HDPM(nn.Module):
    """(the network's input image, P2) -> a new P2 of the same shape."""

    def __init__(self, channels: int, wiring: str = "paper") -> None:
        super().__init__()
        require_choice("wiring", wiring, WIRINGS)
        self.recolour = nn.Conv2d(3, channels, 1)
        self.features = nn.Sequential(conv_norm_relu(channels, channels), Pzconv(channels))
        self.detail = nn.Sequential(conv_norm_relu(channels, channels), Pzconv(channels))
        self.gate = nn.Conv2d(channels, 1, 1)
        self.merge = conv_norm_relu(channels, channels) if wiring == "released" else None

    def maps(self, image: Tensor, p2: Tensor) -> dict[str, Tensor]:
        """Every stage by name; `enhanced` is the output."""
        small = F.interpolate(image, p2.shape[2:], mode="bilinear")
        # Eq. 1. The paper calls it a gradient, but nothing makes the two terms cancel.
        difference = self.recolour(small) - p2
        features = self.features(p2)  # eq. 2, 5
        detail = self.detail(difference)  # eq. 3, 6
        gate = self.gate(detail).sigmoid()  # eq. 7
        if self.merge is None:
            enhanced = detail * gate + features  # eq. 8
        else:
            enhanced = self.merge(features * (1 + gate))
        return {"difference": difference, "detail": detail, "gate": gate, "enhanced": enhanced}

    def forward(self, image: Tensor, p2: Tensor) -> Tensor:
        return self.maps(image, p2)["enhanced"]
