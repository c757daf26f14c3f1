"""The selective scan's front door: check the arguments, then pick a back end."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lcbhd.runtime.errors import UserError, require_choice
from lcbhd.ssm import choice, mamba_cuda, operator, parallel, reference, transforms

_SCANS: dict[str, Callable[..., tuple[Tensor, Tensor]]] = {
    "reference": reference.scan,
    "torch": parallel.scan,
    "cpu": partial(operator.scan, "cpu"),
    "triton": partial(operator.scan, "triton"),
    "mamba_ssm": mamba_cuda.scan,
}
BACKENDS = ("auto", *_SCANS)


def selective_scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
    *,
    initial_state: Tensor | None = None,
    backend: str = "auto",
) -> Any:
    """Mamba's recurrence (LCB-Net eq. 9-13), with the arguments of mamba-ssm's selective_scan_fn.

        Δ[t] = softplus(delta[t] + delta_bias)          softplus only if `delta_softplus`
        h[t] = exp(Δ[t] A) h[t-1] + Δ[t] B[t] u[t]      h starts at `initial_state`, or at zero
        y[t] = (C[t] · h[t] + D u[t]) silu(z[t])

    u, delta, z: (batch, dim, length). A: (dim, state), real. D, delta_bias: (dim,).
    B, C: (batch, state, length) or (batch, groups, state, length).
    Returns y, with the shape and type of u, or (y, last h) with h (batch, dim, state).
    Pass that h as the next call's `initial_state` to scan a sequence in pieces.
    The state is float32 or wider whatever the inputs are. A back end named here runs or raises.
    """
    require_choice("backend", backend, BACKENDS)
    if torch.jit.is_tracing():
        raise UserError("The scan cannot be traced or exported: a trace would freeze its length.")
    B, C = (x.unsqueeze(1) if x.ndim == 3 else x for x in (B, C))
    _check(u, delta, A, B, C, D, z, delta_bias, initial_state)
    if B.shape[1] != C.shape[1]:
        groups = math.lcm(B.shape[1], C.shape[1])
        B, C = (x.repeat_interleave(groups // x.shape[1], dim=1) for x in (B, C))
    inputs = (u, delta, A, B, C, D, z, delta_bias, initial_state)
    if backend != "reference" and transforms.active(*inputs):
        if backend not in ("auto", "torch"):
            raise UserError(
                f"The {backend} back end does not support torch.func transforms or forward-mode "
                "derivatives. Pass backend='auto' or backend='torch'."
            )
        backend = "torch"
    if backend == "auto":
        backend, _ = choice.choose_backend(u.device, u.dtype, initial_state is not None)
    if backend == "triton" and not choice.HAS_TRITON:
        raise UserError(f"{choice.NO_TRITON}. Pass backend='auto'.")
    with torch.autocast(u.device.type, enabled=False):
        y, last_state = _SCANS[backend](*inputs, delta_softplus)
    return (y.to(u.dtype), last_state) if return_last_state else y.to(u.dtype)


def _check(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    initial_state: Tensor | None,
) -> None:
    """The kernels check no bounds, so every shape is settled here."""
    if u.ndim != 3 or A.ndim != 2 or 0 in (*u.shape, *A.shape):
        raise UserError(
            "u must be (batch, dim, length) and A (dim, state), with no empty axis; "
            f"got {tuple(u.shape)} and {tuple(A.shape)}."
        )
    (batch, dim, length), state = u.shape, A.shape[1]
    for name, x in (("B", B), ("C", C)):
        if x.ndim != 4 or x.shape[1] == 0 or dim % x.shape[1]:
            raise UserError(
                f"{name} must be (batch, state, length), or (batch, groups, state, length) with "
                f"groups dividing dim = {dim}; got {tuple(x.shape)}."
            )
    for name, given, shape in (
        ("u", u, u.shape),
        ("delta", delta, u.shape),
        ("A", A, (dim, state)),
        ("B", B, (batch, B.shape[1], state, length)),
        ("C", C, (batch, C.shape[1], state, length)),
        ("D", D, (dim,)),
        ("z", z, u.shape),
        ("delta_bias", delta_bias, (dim,)),
        ("initial_state", initial_state, (batch, dim, state)),
    ):
        if given is None:
            continue
        if given.shape != shape:
            raise UserError(f"{name} must have shape {tuple(shape)}; got {tuple(given.shape)}.")
        if given.device != u.device or not given.is_floating_point():
            raise UserError(
                f"{name} must be real floating point on {u.device}; "
                f"got {given.dtype} on {given.device}."
            )
