"""The `cpu` back end: hands tensors to `cpu_kernels`. `operator` states the contract."""

import threading
from functools import cache, lru_cache, partial
from itertools import pairwise
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from lcbhd.runtime.errors import UserError
from lcbhd.ssm import cpu_kernels as kernels
from lcbhd.ssm.lanes import LANES

SLAB = 8  # the most blocks in a task; they share one sum over channels for dB and dC
_HUGE = 2**20  # floats: from this size on, NumPy asks the system for huge pages
_launch_lock = threading.Lock()  # Numba's portable thread pool takes one caller at a time


def _ceil(a: int, b: int) -> int:
    return (a + b - 1) // b


@lru_cache(maxsize=64)
def _tasks(batch: int, groups: int, width: int, threads: int) -> np.ndarray:
    """Each group's `width` channels, cut into runs of blocks that `threads` can share evenly."""
    blocks = _ceil(width, LANES)
    runs = _ceil(blocks, SLAB)
    while runs < blocks and batch * groups * runs % threads:
        runs += 1
    edges = [blocks * run // runs for run in range(runs + 1)]
    return np.array(
        [
            (b, g, first, g * width + first * LANES, g * width + min(end * LANES, width))
            for b in range(batch)
            for g in range(groups)
            for first, end in pairwise(edges)
        ],
        dtype=np.int64,
    )


@cache
def _compiled(name: str, threaded: bool, *ranks: int) -> Any:
    """One compilation for all layouts; a plain call would compile anew for each mix of them."""
    arrays = numba.types.Tuple([numba.types.Array(numba.float32, rank, "A") for rank in ranks])
    signature = numba.void(numba.int64, numba.int64[:, ::1], numba.boolean, arrays)
    kernel = getattr(kernels, name)
    one_task = kernel.compile(signature.args)
    if not threaded:
        return one_task
    threads = kernels.on_threads.compile((numba.types.FunctionType(signature), *signature.args[1:]))
    return partial(threads, numba.types.CompileResultWAP(kernel.overloads[signature.args]))


def _launch(name: str, tasks: np.ndarray, use_softplus: bool, *tensors: Any) -> None:
    """Run a kernel on the nine inputs and further tensors, with as many threads as torch uses."""
    given: list[Any] = [x if x is None else x.detach().float().numpy() for x in tensors]
    u, delta, A, B, C, D, z, bias, initial, *others = given
    D, bias = (u[0, :0] if x is None else x[None] for x in (D, bias))
    z, initial = (u[:0] if x is None else x for x in (z, initial))
    arrays = (u, delta, A, B, C, D, z, bias, initial, *others)
    threads, ranks = torch.get_num_threads(), [x.ndim for x in arrays]
    if threads == 1:  # forked data loaders land here, where a thread pool would be unsafe
        kernel = _compiled(name, False, *ranks)
        for task in range(len(tasks)):
            kernel(task, tasks, use_softplus, arrays)
        return
    with _launch_lock:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        _compiled(name, True, *ranks)(tasks, use_softplus, arrays)
    if torch.get_num_threads() != threads:  # starting Numba's pool resets a shared OpenMP runtime
        torch.set_num_threads(threads)


def _fresh(x: Tensor) -> Tensor:
    """`empty_like` in float32. The first touch of ordinary pages costs half as much as the scan."""
    x = torch.empty_like(x, dtype=torch.float32)
    if x.numel() < _HUGE:
        return x
    memory = np.empty(x.numel() + LANES, np.float32)
    aligned = torch.from_numpy(memory[-memory.ctypes.data // 4 % LANES :][: x.numel()])
    return x.set_(aligned.untyped_storage(), 0, x.shape, x.stride())


def empty_outputs(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    u, _, A, B, *_, keep = arguments
    (batch, dim, length), (groups, states) = u.shape, B.shape[1:3]
    chunks, blocks = _ceil(length, kernels.CHUNK) if keep else 0, _ceil(dim // groups, LANES)
    return (
        torch.empty_like(u),
        u.new_empty(batch, dim, states, dtype=torch.float32),
        u.new_empty(batch, groups, chunks, blocks, states, LANES, dtype=torch.float32),
    )


def forward(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    *inputs, softplus, keep = arguments
    u = inputs[0]
    if not u.is_cpu or u.dtype == torch.float64:
        raise UserError(
            "The cpu back end needs CPU tensors in float32 or narrower; "
            f"got {u.dtype} on {u.device}."
        )
    y, last_state, saved = empty_outputs(*arguments)
    y, saved = _fresh(y), _fresh(saved) if keep else saved
    batch, groups = saved.shape[:2]
    tasks = _tasks(batch, groups, u.shape[1] // groups, torch.get_num_threads())
    _launch("forward", tasks, softplus, *inputs, y, last_state, saved)
    return y.to(u.dtype), last_state, saved


def backward(*arguments: Any) -> tuple[Tensor, ...]:
    *inputs, softplus, saved, dy, d_last = arguments
    u, delta, A, B, C, _, z, _, initial = inputs
    (batch, dim, states), groups = d_last.shape, B.shape[1]
    tasks = _tasks(batch, groups, dim // groups, 2)  # fixed, so that threads change no sum
    du, ddelta = _fresh(u), _fresh(delta)
    dz = du if z is None else _fresh(z)
    dB, dC = (_fresh(x.expand(len(tasks) // batch // groups, *x.shape)) for x in (B, C))
    dweights = saved.new_empty(batch, dim, states + 2)
    d_initial = du if initial is None else _fresh(initial)
    grads = (du, ddelta, dB, dC, dz, dweights, d_initial)
    _launch("backward", tasks, softplus, *inputs, saved, dy, d_last, *grads)
    dA, dD, dbias = (x.sum(0) for x in (dweights[..., :-2], dweights[..., -2], dweights[..., -1]))
    return du, ddelta, dA, dB.sum(0), dC.sum(0), dD, dz, dbias, d_initial
