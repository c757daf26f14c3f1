"""At prediction a BatchNorm is a fixed scale and shift, which the convolution before it can do."""

from itertools import pairwise

from torch import nn
from torch.nn.utils import fuse_conv_bn_eval


def fold_norms(module: nn.Module) -> None:
    """Fold each BatchNorm that follows a convolution in a Sequential, in place and for good.

    The result predicts as `module.eval()` did, but it has other tensors: it is not for training,
    and its state dict does not load into a new module.
    """
    for layers in [child for child in module.modules() if type(child) is nn.Sequential]:
        for index, (conv, norm) in enumerate(pairwise(list(layers))):
            # By exact type: a subclass in a user's block may compute something else.
            if (
                type(conv) is nn.Conv2d
                and type(norm) is nn.BatchNorm2d
                and norm.track_running_stats
            ):
                layers[index] = fuse_conv_bn_eval(conv.eval(), norm.eval())
                layers[index + 1] = nn.Identity()
