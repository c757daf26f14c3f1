"""The `mamba_ssm` back end: that package's CUDA kernels, imported only when a GPU needs them."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from lcbhd.runtime.errors import UserError
from lcbhd.ssm import parallel, transforms

# Releases after 2.3.2 leave the kernels out unless this variable is set.
INSTALL = "MAMBA_KEEP_CUDA_BUILD=TRUE pip install --no-build-isolation mamba-ssm"
_INTERFACE = "mamba_ssm.ops.selective_scan_interface"


@cache
def problem() -> str | None:
    """Why the kernels cannot be loaded, or None if they can."""
    try:
        import_module(_INTERFACE)
        import_module("selective_scan_cuda")
    except Exception as error:  # a build for another torch fails in many ways
        return f"mamba-ssm's kernels do not load ({type(error).__name__}: {error})"
    return None


def scan(*arguments: Any) -> tuple[Tensor, Tensor]:
    """`reference.scan(*arguments)`."""
    u = arguments[0]
    if not u.is_cuda or u.dtype == torch.float64:
        raise UserError(
            "The mamba_ssm back end needs CUDA tensors in float32 or narrower; "
            f"got {u.dtype} on {u.device}."
        )
    if reason := problem():
        raise UserError(f"{reason}. Install them with: {INSTALL}")
    return scan_with(import_module(_INTERFACE).selective_scan_fn, *arguments)


def scan_with(selective_scan_fn: Callable[..., Any], *arguments: Any) -> tuple[Tensor, Tensor]:
    """Call mamba-ssm's function, and add the initial state and the gradients that it lacks."""
    u, delta, A, B, C, D, z, bias, initial_state, softplus = arguments
    # The kernels want sequences of one type, and contiguous float32 parameters.
    u, delta, B, C, z = (x if x is None else x.to(u.dtype) for x in (u, delta, B, C, z))
    A, D, bias = (x if x is None else x.float().contiguous() for x in (A, D, bias))
    inputs = (u, delta, A, B, C, D, z, bias)
    y, last = selective_scan_fn(*inputs, softplus, return_last_state=True)
    y, last = _AllGradients.apply(y, last.detach(), softplus, *inputs, None)
    if initial_state is None:
        return y, last
    # The scan is linear in (u, initial state), so the state's share is a scan of u = 0.
    alone: list[Any] = [torch.zeros_like(y), delta, A, B, C, None, z, bias, initial_state, softplus]
    more_y, more_last = parallel.scan(*alone)
    return y + more_y, last + more_last


class _AllGradients(torch.autograd.Function):
    """mamba-ssm's backward pass silently drops the last state's gradient and second derivatives."""

    @staticmethod
    def forward(ctx: Any, y: Tensor, last: Tensor, softplus: bool, *inputs: Any) -> Any:
        ctx.softplus = softplus
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        return y.detach(), last.detach()

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, d_last: Tensor | None) -> Any:
        inputs = ctx.saved_tensors
        if d_last is None and not transforms.in_backward(dy):
            return dy, None, None, *(None for _ in inputs)
        return None, None, None, *parallel.gradients(inputs, ctx.softplus, dy, d_last)
