"""CBAM (Woo et al., ECCV 2018): which channels matter, then which places. Lesson 04."""

import torch
from torch import Tensor, nn


class CBAM(nn.Module):
    """Two gates in (0, 1), one after the other. (batch, channels, height, width) -> the same.

    Ultralytics' class of this name has no max-pooled branch and no bottleneck; Woo et al. do.
    """

    def __init__(self, channels: int, ratio: int = 16) -> None:
        super().__init__()
        hidden = max(channels // ratio, 1)
        self.mlp = nn.Sequential(
            nn.Linear(channels, hidden, bias=False),
            nn.ReLU(),
            nn.Linear(hidden, channels, bias=False),
        )
        self.conv = nn.Conv2d(2, 1, kernel_size=7, padding=3, bias=False)

    def channel_gate(self, x: Tensor) -> Tensor:
        """(batch, channels, 1, 1), from each channel's mean and maximum over the whole map."""
        return (self.mlp(x.mean((2, 3))) + self.mlp(x.amax((2, 3)))).sigmoid()[..., None, None]

    def spatial_gate(self, x: Tensor) -> Tensor:
        """(batch, 1, height, width), from each place's mean and maximum over the channels."""
        return self.conv(torch.stack([x.mean(1), x.amax(1)], dim=1)).sigmoid()

    def forward(self, x: Tensor) -> Tensor:
        x = x * self.channel_gate(x)
        return x * self.spatial_gate(x)
