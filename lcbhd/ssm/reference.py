"""The `reference` back end: the recurrence, one token at a time. Lesson 03."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from lcbhd.ssm.discretisation import discretise_diagonal


def recurrence(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    method: str = "mamba",
    initial_state: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """LCB-Net eq. 10-13. `method="zoh"` is eq. 11 as printed; the kernels take B̄ = ΔB.

    u, delta (..., dim, length); A (..., dim, state); B, C (..., state, length).
    Returns y (..., dim, length) and the last state (..., dim, state), which a later call can
    take as its `initial_state`.
    """
    h, ys = torch.zeros_like(A) if initial_state is None else initial_state, []
    # unbind, not u[..., t]: indexing in a loop makes the backward pass quadratic in the length.
    for u_t, delta_t, B_t, C_t in zip(*(x.unbind(-1) for x in (u, delta, B, C)), strict=True):
        A_bar, B_bar = discretise_diagonal(A, B_t[..., None, :], delta_t[..., None], method)
        h = A_bar * h + B_bar * u_t[..., None]  # eq. 12
        ys.append((C_t[..., None, :] * h).sum(-1))  # eq. 13
    return torch.stack(ys, dim=-1), h


def scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None,
    z: Tensor | None,
    delta_bias: Tensor | None,
    initial_state: Tensor | None,
    delta_softplus: bool,
    recurrence: Callable[..., tuple[Tensor, Tensor]] = recurrence,
) -> tuple[Tensor, Tensor]:
    """Step size, recurrence, skip and gate. B and C are (batch, groups, state, length)."""
    dtype = torch.promote_types(u.dtype, torch.float32)
    u, delta, A, B, C = (x.to(dtype) for x in (u, delta, A, B, C))
    if delta_bias is not None:
        delta = delta + delta_bias[:, None]
    if delta_softplus:
        delta = F.softplus(delta)  # eq. 9
    grouped = (B.shape[1], -1)  # the channels of one group share B and C
    h = None if initial_state is None else initial_state.to(dtype).unflatten(1, grouped)
    delta, A = delta.unflatten(1, grouped), A.unflatten(0, grouped)
    y, h = recurrence(u.unflatten(1, grouped), delta, A, B, C, initial_state=h)
    y = y.flatten(1, 2)
    if D is not None:
        y = y + D[:, None] * u
    if z is not None:
        y = y * F.silu(z.to(dtype))
    return y, h.flatten(1, 2)
