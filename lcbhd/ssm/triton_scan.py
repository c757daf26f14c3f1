"""The `triton` back end: allocates for `triton_kernels` and launches them. See `operator`."""

from typing import Any

import torch
import triton
from torch import Tensor

from lcbhd.runtime.errors import UserError
from lcbhd.ssm import triton_kernels as kernels

LANES, TILE, PACK = kernels.LANES.value, kernels.TILE.value, kernels.PACK.value
# Cut the sequence until there are about this many programs: four for each of an H100's 528 warp
# schedulers. No property of the device plays a part, so the order of every sum is fixed.
PROGRAMS = 2048
MAX_CHUNKS = 256  # one program of `carry` holds them all
INTERPRETED = not isinstance(kernels.forward, triton.JITFunction)  # TRITON_INTERPRET=1


def empty_outputs(u: Tensor, delta: Tensor, A: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    (batch, dim, length), state, keep = u.shape, A.shape[1], rest[-1]
    saved = _floats(u, batch, _parts(length, TILE) if keep else 0, state, dim)
    return torch.empty_like(u), _floats(u, batch, state, dim).mT, saved


def forward(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    u, delta, A, B, C, D, z, bias, initial, softplus, keep = arguments
    if not (u.is_cuda or INTERPRETED) or u.dtype == torch.float64:
        raise UserError(
            "The triton back end needs CUDA tensors in float32 or narrower; "
            f"got {u.dtype} on {u.device}."
        )
    y, last, saved = empty_outputs(*arguments)
    initial = initial if initial is None else initial.float()
    tensors = (*_strided(u, delta, D, z, bias, initial, y), last, saved if keep else None)
    _launch(kernels.forward, tensors, A, B, C, softplus)
    return y, last, saved


def backward(*arguments: Any) -> tuple[Tensor | None, ...]:
    u, delta, A, B, C, D, z, bias, _, softplus, saved, dy, d_last = arguments
    (batch, groups, state, length), dim = B.shape, A.shape[0]
    blocks, chunks, _ = _plan(A, B)
    du, d_delta, dz = (x if x is None else torch.empty_like(x) for x in (u, delta, z))
    d_BC = _floats(u, batch, groups, blocks, state, 2, _parts(length, TILE) * TILE)
    sums = _floats(u, batch * chunks, state + 2, dim)
    tensors = (*_strided(u, delta, D, z, bias, dy, d_last, du, d_delta, dz), saved, d_BC, sums)
    d_states = _launch(kernels.backward, tensors, A, B, C, softplus)
    dB, dC = d_BC.sum(2)[..., :length].unbind(3)
    sums, d_initial = sums.sum(0), d_states[:, -1].mT  # the last chunk ends before token 0
    return du, d_delta, sums[:state].T, dB, dC, sums[state], dz, sums[state + 1], d_initial


def _plan(A: Tensor, B: Tensor) -> tuple[int, int, int]:
    """Blocks of channels in a group, chunks in the sequence, and tiles in a chunk."""
    batch, groups, _, length = B.shape
    blocks, tiles = _parts(A.shape[0] // groups, LANES), _parts(length, TILE)
    wanted = max(1, min(PROGRAMS // (batch * groups * blocks), MAX_CHUNKS))
    tiles_per_chunk = _parts(tiles, wanted)
    return blocks, _parts(tiles, tiles_per_chunk), tiles_per_chunk


def _launch(kernel: Any, tensors: tuple, A: Tensor, B: Tensor, C: Tensor, softplus: bool) -> Tensor:
    """Four launches, or two where batch and channels alone fill the GPU. Returns `states`."""
    (batch, groups, state, length), dim = B.shape, A.shape[0]
    blocks, chunks, tiles_per_chunk = _plan(A, B)
    size = batch * groups * state * _parts(length, TILE) * TILE
    rates, BC = _floats(A, state, dim), _floats(A, 2 * size)
    states, spans = _floats(A, batch, chunks, state, dim), _floats(A, batch, chunks, dim)
    sizes = (groups, dim // groups, length, chunks, tiles_per_chunk, state)
    arguments = (*tensors, rates, BC, states, spans, *sizes, softplus)
    rows = batch * groups * blocks  # on the grid's first axis: the others end at 65,535
    with torch.cuda.device_of(A):
        kernels.pack[(_parts(max(size, state * dim), PACK),)](
            *_strided(A, B, C), rates, BC, size, groups, dim, length, state
        )
        if chunks > 1:
            kernel[rows, chunks - 1](*arguments, False, num_warps=1)
            held = 1 << (chunks - 2).bit_length()
            kernels.carry[(batch * state * _parts(dim, LANES),)](
                rates, states, spans, dim, chunks, state, held, num_warps=_parts(held, 16)
            )
        kernel[rows, chunks](*arguments, True, num_warps=1)
    return states


def _strided(*tensors: Tensor | None) -> list[tuple | None]:
    return [x if x is None else (x, *x.stride()) for x in tensors]


def _floats(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.float32)


def _parts(total: int, size: int) -> int:
    return (total + size - 1) // size
