"""At prediction a BatchNorm is a fixed scale and shift, which the convolution before it can do."""

from itertools import pairwise

from torch import nn
from torch.nn.utils import fuse_conv_bn_eval


def fold_norms(module: nn.Module) -> None:
    """Fold each BatchNorm that follows a convolution in a Sequential, in place and for good.

    The result predicts as `module.eval()` did, but it has other tensors: it is not for training,
    and its state dict does not load into a new module.
    """
    for layers in [child for child in module.modules() if isinstance(child, nn.Sequential)]:
        for index, (conv, norm) in enumerate(pairwise(list(layers))):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                layers[index] = fuse_conv_bn_eval(conv.eval(), norm.eval())
                layers[index + 1] = nn.Identity()
