"""The `cpu` back end: lays tensors out for `cpu_kernels`, and joins them to autograd."""

import threading
from functools import lru_cache
from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from lcbhd.errors import UserError
from lcbhd.ssm import cpu_kernels as kernels
from lcbhd.ssm.lanes import LANES

SLAB = 8  # blocks in a task: their states and A fit the first-level cache together
_launch_lock = threading.Lock()  # Numba's portable thread pool takes one caller at a time


@lru_cache(maxsize=64)
def _tasks(batch: int, groups: int, blocks: int) -> np.ndarray:
    """(batch × groups × slabs, 4). The thread count plays no part, so it changes no result."""
    size = blocks // groups
    return np.array(
        [
            (b, g, g * size + first, g * size + min(first + SLAB, size))
            for b in range(batch)
            for g in range(groups)
            for first in range(0, size, SLAB)
        ],
        dtype=np.int64,
    )


def _launch(name: str, tasks: np.ndarray, use_softplus: bool, *tensors: Tensor) -> None:
    """Run a kernel on as many threads as torch is set to use."""
    arrays = tuple(x.detach().numpy() for x in tensors)
    threads = torch.get_num_threads()
    if threads == 1:  # forked data loaders land here, where a thread pool would be unsafe
        for task in range(len(tasks)):
            getattr(kernels, name)(task, tasks, use_softplus, arrays)
        return
    with _launch_lock:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        getattr(kernels, f"{name}_threaded")(tasks, use_softplus, arrays)
    if torch.get_num_threads() != threads:  # starting Numba's pool resets a shared OpenMP runtime
        torch.set_num_threads(threads)


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, use_softplus: bool, keep: bool, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        u, _, A, B, *_ = inputs
        batch, length, blocks, _ = u.shape
        chunks = -(-length // kernels.CHUNK) if keep else 0
        y, h = torch.empty_like(u), u.new_zeros(batch, *A.shape)
        saved = u.new_empty(batch, chunks, *A.shape)
        ctx.tasks, ctx.use_softplus = _tasks(batch, B.shape[1], blocks), use_softplus
        _launch("forward", ctx.tasks, use_softplus, *inputs, y, h, saved)
        ctx.save_for_backward(*inputs, saved)
        return y, h

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor, dh: Tensor) -> tuple[Tensor | None, ...]:
        u, delta, A, B, C, D, z, bias, _ = inputs = ctx.saved_tensors
        du, ddelta, dz = (torch.empty_like(x) for x in (u, delta, z))
        dA, dD, dbias = (u.new_zeros(len(u), *x.shape) for x in (A, D, bias))
        dB, dC = u.new_empty(2, len(ctx.tasks), *B.shape[2:])
        dh = dh.clone(memory_format=torch.contiguous_format)
        grads = (dy.contiguous(), dh, du, ddelta, dA, dB, dC, dD, dz, dbias)
        _launch("backward", ctx.tasks, ctx.use_softplus, *inputs, *grads)
        dB, dC = (x.unflatten(0, (*B.shape[:2], -1)).sum(2) for x in (dB, dC))
        return None, None, du, ddelta, dA.sum(0), dB, dC, dD.sum(0), dz, dbias.sum(0)


@torch.compiler.disable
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
    if not u.is_cpu or u.dtype == torch.float64:
        raise UserError(
            "The cpu back end needs CPU tensors in float32 or narrower; "
            f"got {u.dtype} on {u.device}."
        )
    dim, groups = u.shape[1], B.shape[1]
    width = dim // groups
    padding = -width % LANES

    def to_blocks(x: Tensor) -> Tensor:
        """(..., dim) -> (..., blocks, LANES). No copy for channels-last float32 in whole blocks."""
        if padding:
            x = F.pad(x.unflatten(-1, (groups, width)), (0, padding)).flatten(-2)
        return x.float().contiguous().unflatten(-1, (-1, LANES))

    def from_blocks(x: Tensor) -> Tensor:
        x = x.flatten(-2)
        return x.unflatten(-1, (groups, -1))[..., :width].flatten(-2) if padding else x

    inputs = (
        to_blocks(u.mT),
        to_blocks(delta.mT),
        to_blocks(A.T).transpose(0, 1).contiguous(),
        B.mT.float().contiguous(),
        C.mT.float().contiguous(),
        to_blocks(u.new_zeros(dim) if D is None else D),
        to_blocks(u.new_empty(0, 0, dim) if z is None else z.mT),
        to_blocks(u.new_zeros(dim) if delta_bias is None else delta_bias),
    )
    keep = torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
    y, h = _Scan.apply(bool(delta_softplus), keep, *inputs)
    return from_blocks(y).mT, from_blocks(h.transpose(1, 2)).mT
