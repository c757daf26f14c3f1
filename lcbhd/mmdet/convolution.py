"""A convolution that trains faster on a CPU when its map has only a few cells.

oneDNN rearranges a filter and its gradient at every step. On a crop, a ResNet's last stage has
so few cells that this takes longer than the arithmetic. A matrix product needs no such copies.
"""

import torch.nn.functional as F
from torch import Tensor, nn

FEW_CELLS = 64  # in a whole batch's output; with twice as many, the two ways are about level


class Conv2d(nn.Conv2d):
    """For one group, and zero padding with which only the stride shrinks a map."""

    def forward(self, input: Tensor) -> Tensor:
        cells = input[:, 0, :: self.stride[0], :: self.stride[1]]
        if not (self.training and input.is_cpu) or cells.numel() > FEW_CELLS:
            return super().forward(input)
        patches = F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)  # type: ignore[arg-type]
        output = F.linear(patches.mT, self.weight.flatten(1), self.bias)
        return output.unflatten(1, cells.shape[1:]).permute(0, 3, 1, 2)


def speed_up(resnet: nn.Module) -> None:
    """Let each plain convolution of a ResNet choose its way. The tensors keep their names."""
    for module in resnet.modules():
        if type(module) is nn.Conv2d and _suited(module):
            module.__class__ = Conv2d


def _suited(conv: nn.Conv2d) -> bool:
    same = tuple(d * (k // 2) for d, k in zip(conv.dilation, conv.kernel_size, strict=True))
    return conv.groups == 1 and conv.padding == same
