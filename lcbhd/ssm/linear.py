"""A linear layer over tokens, which predicts twice as fast as torch's on an AMD CPU.

torch gives matrix products to MKL, which leaves AMD's widest vectors unused, and convolutions to
oneDNN, which uses them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WORTHWHILE = 2**15  # numbers in a sequence; torch keeps a smaller convolution from oneDNN
HAS_ONEDNN = torch.backends.mkldnn.is_available()


def linear(tokens: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    suited = HAS_ONEDNN and tokens.is_cpu and tokens.dtype == torch.float32 and tokens.ndim == 3
    if not suited or torch.is_grad_enabled() or tokens.shape[1] * tokens.shape[2] < WORTHWHILE:
        return F.linear(tokens, weight, bias)
    # Dilation changes nothing in a 1×1 convolution. Without it, one thread would use MKL again.
    row = F.conv2d(tokens[:, None].permute(0, 3, 1, 2), weight[..., None, None], bias, dilation=2)
    return row.squeeze(2).mT


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
