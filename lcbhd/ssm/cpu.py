"""The `cpu` back end: lays tensors out for `cpu_kernels`. `operator` has the contract."""

import threading
from functools import lru_cache
from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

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


def _to_blocks(x: Tensor, groups: int) -> Tensor:
    """(..., dim) -> (..., blocks, LANES). No copy for channels-last float32 in whole blocks."""
    if padding := -(x.shape[-1] // groups) % LANES:
        x = F.pad(x.unflatten(-1, (groups, -1)), (0, padding)).flatten(-2)
    return x.float().contiguous().unflatten(-1, (-1, LANES))


def _from_blocks(x: Tensor, groups: int, dim: int) -> Tensor:
    return x.flatten(-2).unflatten(-1, (groups, -1))[..., : dim // groups].flatten(-2)


def _lay_out(*inputs: Any) -> tuple[Tensor, ...]:
    u, delta, A, B, C, D, z, bias = inputs
    dim, groups = u.shape[1], B.shape[1]
    z = u.new_empty(0, 0, dim) if z is None else z.mT
    D, bias = (u.new_zeros(dim) if x is None else x for x in (D, bias))
    u, delta, A, D, z, bias = (_to_blocks(x, groups) for x in (u.mT, delta.mT, A.T, D, z, bias))
    B, C = (x.mT.float().contiguous() for x in (B, C))
    return u, delta, A.transpose(0, 1).contiguous(), B, C, D, z, bias


def empty_outputs(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    u, _, A, B, *_, keep = arguments
    (batch, dim, length), groups = u.shape, B.shape[1]
    blocks = groups * ((dim // groups + LANES - 1) // LANES)
    chunks = (length + kernels.CHUNK - 1) // kernels.CHUNK if keep else 0
    return (
        u.new_empty(batch, length, dim).mT,
        u.new_empty(batch, *A.shape, dtype=torch.float32),
        u.new_empty(batch, chunks, blocks, A.shape[1], LANES, dtype=torch.float32),
    )


def forward(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    u, _, _, B, *_, softplus, _ = arguments
    if not u.is_cpu or u.dtype == torch.float64:
        raise UserError(
            "The cpu back end needs CPU tensors in float32 or narrower; "
            f"got {u.dtype} on {u.device}."
        )
    (batch, dim, _), groups = u.shape, B.shape[1]
    y, last_state, saved = empty_outputs(*arguments)
    inputs = _lay_out(*arguments[:8])
    out, h = torch.empty_like(inputs[0]), saved.new_zeros(batch, *inputs[2].shape)
    _launch("forward", _tasks(batch, groups, h.shape[1]), softplus, *inputs, out, h, saved)
    last_state.copy_(_from_blocks(h.transpose(1, 2), groups, dim).mT)
    out = _from_blocks(out, groups, dim).mT
    return (
        out if (out.dtype, out.stride()) == (y.dtype, y.stride()) else y.copy_(out),
        last_state,
        saved,
    )


def backward(*arguments: Any) -> tuple[Tensor, ...]:
    *given, softplus, saved, dy, d_last = arguments
    u, delta, A, B, _, D, z, bias = inputs = _lay_out(*given)
    dim, groups = dy.shape[1], B.shape[1]
    tasks = _tasks(len(u), groups, len(A))
    du, ddelta, dz = (torch.empty_like(x) for x in (u, delta, z))
    dA, dD, dbias = (u.new_zeros(len(u), *x.shape) for x in (A, D, bias))
    dB, dC = u.new_empty(2, len(tasks), *B.shape[2:])
    dh = _to_blocks(d_last.mT, groups).transpose(1, 2).clone(memory_format=torch.contiguous_format)
    grads = (_to_blocks(dy.mT, groups), dh, du, ddelta, dA, dB, dC, dD, dz, dbias)
    _launch("backward", tasks, softplus, *inputs, saved, *grads)
    dB, dC = (x.unflatten(0, (*B.shape[:2], -1)).sum(2).mT for x in (dB, dC))
    du, ddelta, dA, dD, dz, dbias = (
        _from_blocks(x, groups, dim)
        for x in (du, ddelta, dA.sum(0).transpose(0, 1), dD.sum(0), dz, dbias.sum(0))
    )
    return du.mT, ddelta.mT, dA.T, dB, dC, dD, dz.mT, dbias
