"""The `torch` back end: an associative scan in plain tensor operations, for any device."""

from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from lcbhd.ssm import reference
from lcbhd.ssm.discretisation import discretise_diagonal

CHUNK = 256  # tokens whose states exist at one time


def associative_scan(a: Tensor, b: Tensor) -> Tensor:
    """Every h[t] = a[t] h[t-1] + b[t] along the first axis, from h = 0, in 2 log₂(length) rounds.

    Two steps in a row are one step of the same form: (a₁, b₁) then (a₂, b₂) is
    (a₂ a₁, a₂ b₁ + b₂). So join neighbours, scan the half-length sequence, and fill the gaps.
    """
    length = len(a)
    if length == 1:
        return b
    if length % 2:
        h = associative_scan(a[:-1], b[:-1])
        return torch.cat([h, a[-1:] * h[-1:] + b[-1:]])
    (a1, a2), (b1, b2) = (x.unflatten(0, (-1, 2)).unbind(1) for x in (a, b))
    second = associative_scan(a2 * a1, a2 * b1 + b2)
    before = torch.cat([torch.zeros_like(second[:1]), second[:-1]])
    return torch.stack([a1 * before + b1, second], dim=1).flatten(0, 1)


def _chunk(
    h: Tensor, A: Tensor, u: Tensor, delta: Tensor, B: Tensor, C: Tensor
) -> tuple[Tensor, Tensor]:
    a, B_bar = discretise_diagonal(A, B[..., None, :], delta[..., None], "mamba")
    b = B_bar * u[..., None]
    states = associative_scan(a, torch.cat([a[:1] * h + b[:1], b[1:]]))
    # A view of the last state would keep the whole chunk alive.
    return (C[..., None, :] * states).sum(-1), states[-1].clone()


def recurrence(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> tuple[Tensor, Tensor]:
    """As `reference.recurrence`. The backward pass recomputes each chunk instead of storing it."""
    h, ys = torch.zeros_like(A), []
    chunks = (x.movedim(-1, 0).contiguous().split(CHUNK) for x in (u, delta, B, C))
    for chunk in zip(*chunks, strict=True):
        y, h = checkpoint(_chunk, h, A, *chunk, use_reentrant=False, preserve_rng_state=False)
        ys.append(y)
    return torch.cat(ys).movedim(0, -1), h


scan = partial(reference.scan, recurrence=recurrence)
