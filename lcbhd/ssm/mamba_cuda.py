"""The `mamba_ssm` back end: that package's CUDA kernels, imported only when a GPU needs them."""

from functools import cache
from importlib import import_module

import torch
from torch import Tensor

from lcbhd.runtime.errors import UserError

INSTALL = "pip install --no-build-isolation mamba-ssm"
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


def scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    delta_softplus: bool,
) -> tuple[Tensor, Tensor]:
    if not u.is_cuda or u.dtype == torch.float64:
        raise UserError(
            "The mamba_ssm back end needs CUDA tensors in float32 or narrower; "
            f"got {u.dtype} on {u.device}."
        )
    if reason := problem():
        raise UserError(f"{reason}. Install them with: {INSTALL}")
    # The kernels want sequences of one type, and contiguous float32 parameters.
    u, delta, B, C, z = (x if x is None else x.to(u.dtype) for x in (u, delta, B, C, z))  # type: ignore[assignment]
    A, D, delta_bias = (x if x is None else x.float().contiguous() for x in (A, D, delta_bias))  # type: ignore[assignment]
    return import_module(_INTERFACE).selective_scan_fn(
        u, delta, A, B, C, D, z, delta_bias, delta_softplus, return_last_state=True
    )
