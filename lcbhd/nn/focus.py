"""PMFM, and the serial LAPM it replaces: damp what is weak for its patch. HD-BSNet §3.4."""

import torch
from torch import Tensor, nn


def patch_attention(x: Tensor, level: int, eps: float = 1e-5) -> Tensor:
    """Eq. 14: the sigmoid of x, standardised in each channel over a 2ᵖ × 2ᵖ grid of patches.

    (batch, channels, height, width) -> the same shape. The paper assumes that the grid divides
    the map. Here patch i starts at ⌊i × size / 2ᵖ⌋, so any size works.
    """
    wide = x.permute(0, 2, 3, 1).to(torch.promote_types(x.dtype, torch.float32))
    batch, height, width, channels = wide.shape
    rows, columns = (_membership(n, 2**level, x.device).to(wide) for n in (height, width))
    counts = rows.sum(1).outer(columns.sum(1)).clamp(min=1)[..., None]

    def mean(values: Tensor) -> Tensor:  # of each patch: (batch, 2ᵖ, 2ᵖ, channels)
        strips = rows @ values.reshape(batch, height, -1)
        return columns @ strips.unflatten(2, (width, channels)) / counts

    def spread(values: Tensor) -> Tensor:  # each patch's value, at every cell of that patch
        return (rows.T @ (columns.T @ values).flatten(2)).view(wide.shape)

    with torch.autocast(x.device.type, enabled=False):
        centred = wide - spread(mean(wide))
        standard = centred * spread((mean(centred.square()) + eps).rsqrt())
    return standard.sigmoid_().permute(0, 3, 1, 2).to(x.dtype)


def _membership(size: int, parts: int, device: torch.device) -> Tensor:
    """(parts, size): whether each place along an axis lies in each part."""
    edges = torch.arange(parts + 1, device=device)[:, None] * size // parts
    places = torch.arange(size, device=device)
    return (edges[:-1] <= places) & (places < edges[1:])


class PMFM(nn.Module):
    """Eq. 14-17: x (θ + (1 - θ) Σₚ αₚ Aₚ(x)), for p = 0..levels, with learnt shares α.

    The gain lies between θ and 1, so it damps and never amplifies. The weights do not depend on
    `channels`, which is there so that all the modules are built alike.
    """

    def __init__(self, channels: int, levels: int = 2, theta: float = 0.5) -> None:
        super().__init__()
        self.theta = theta
        self.logits = nn.Parameter(torch.zeros(levels + 1))

    def forward(self, x: Tensor) -> Tensor:
        shares = (1 - self.theta) * self.logits.softmax(0)
        return x * sum((a * patch_attention(x, p) for p, a in enumerate(shares)), self.theta)


class LAPM(nn.Module):
    """The same gain, one level after another from fine to coarse, with nothing to learn."""

    def __init__(self, channels: int, levels: int = 2, theta: float = 0.5) -> None:
        super().__init__()
        self.levels, self.theta = levels, theta

    def forward(self, x: Tensor) -> Tensor:
        for level in range(self.levels, -1, -1):
            x = x * (self.theta + (1 - self.theta) * patch_attention(x, level))
        return x
