"""Recognises what the kernels cannot do: they have a plain first-order backward pass only."""

import torch
from torch import Tensor
from torch.autograd import forward_ad


def active(*tensors: Tensor | None) -> bool:
    """Whether a `torch.func` transform is running, or a tensor has a forward-mode tangent."""
    if torch._C._are_functorch_transforms_active():
        return True
    return forward_ad._current_level >= 0 and any(  # the level spares plain calls the search
        x is not None and forward_ad.unpack_dual(x).tangent is not None for x in tensors
    )


def in_backward(*gradients: Tensor | None) -> bool:
    """Whether this backward pass is itself differentiated (`create_graph`) or batched."""
    batched = torch._C._functorch.is_legacy_batchedtensor  # as `is_grads_batched` makes them
    return (
        torch.is_grad_enabled()
        or any(x is not None and batched(x) for x in gradients)
        or active(*gradients)
    )
