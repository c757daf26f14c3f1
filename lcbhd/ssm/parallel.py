"""The `torch` back end: an associative scan in plain tensor operations, for any device."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from lcbhd.ssm import reference, transforms
from lcbhd.ssm.discretisation import discretise_diagonal

CHUNK = 256  # tokens whose states exist at one time


def associative_scan(a: Tensor, b: Tensor) -> Tensor:
    """Every h[t] = a[t] h[t-1] + b[t] along the first axis, from h = 0, in 2 log₂(length) rounds.

    Two time steps in a row make one of the same form: (a₁, b₁) then (a₂, b₂) is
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


def recurrence(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, initial_state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """As `reference.recurrence`. The backward pass recomputes each chunk instead of storing it."""
    h, ys = torch.zeros_like(A) if initial_state is None else initial_state, []
    run = partial(checkpoint, _chunk, use_reentrant=False, preserve_rng_state=False)
    if transforms.active(u, delta, A, B, C, h):  # torch.func does not allow checkpoints
        run = partial(_chunk)
    chunks = (x.movedim(-1, 0).contiguous().split(CHUNK) for x in (u, delta, B, C))
    for chunk in zip(*chunks, strict=True):
        y, h = run(h, A, *chunk)
        ys.append(y)
    return torch.cat(ys).movedim(0, -1), h


scan = partial(reference.scan, recurrence=recurrence)


def gradients(
    inputs: Sequence[Tensor | None], softplus: bool, dy: Tensor | None, d_last: Tensor | None
) -> list[Tensor | None]:
    """The backward pass of `scan`, for the cases that a kernel's own cannot serve."""
    with torch.enable_grad():
        # Each input gets a view of its own, since one input may be computed from another.
        views: list[Any] = [x if x is None else x.view_as(x) for x in inputs]
        arguments: list[Any] = [*views, softplus]
        outputs = scan(*arguments)
    used = [
        (x, d) for x, d in zip(outputs, (dy, d_last), strict=True)
        if d is not None and x.requires_grad
    ]  # fmt: skip
    wanted = [i for i, x in enumerate(views) if x is not None and x.requires_grad]
    grads = torch.autograd.grad(
        [x for x, _ in used], [views[i] for i in wanted], [d for _, d in used],
        create_graph=torch.is_grad_enabled(), allow_unused=True,
    )  # fmt: skip
    found = dict(zip(wanted, grads, strict=True))
    return [found.get(i) for i in range(len(inputs))]
