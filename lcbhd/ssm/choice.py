"""Which back end `auto` takes, and why."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from importlib.util import find_spec

import torch
from torch import Tensor

from lcbhd.ssm import mamba_cuda, operator, parallel

# The faster first. `python benchmarks/gpu.py` says when to swap them; nothing is measured yet.
CUDA_ORDER = ("mamba_ssm", "triton")
HAS_TRITON = find_spec("triton") is not None
NO_TRITON = "Triton is not installed (it comes with torch's CUDA builds for Linux)"
# (batch, dim, length, state): several chunks of several tiles, with tokens and channels left over
TRIAL = (2, 48, 4100, 16)


def choose_backend(
    device: torch.device, dtype: torch.dtype = torch.float32, initial_state: bool = False
) -> tuple[str, str]:
    """The back end that `auto` takes for such tensors, with or without a state, and why."""
    if dtype == torch.float64:
        return "torch", "the compiled kernels work in float32"
    if device.type == "cpu":
        return "cpu", "fused Numba kernels"
    if device.type != "cuda":
        return "torch", f"there is no compiled kernel for {device.type}"
    return _choose_on_gpu(device, dtype, initial_state)


# What `torch.compiler.assume_constant_result` does, less the seconds it takes to import the
# compiler: `torch.compile` then calls this function instead of tracing it.
choose_backend._dynamo_marked_constant = True  # type: ignore[attr-defined]


@cache
def _choose_on_gpu(
    device: torch.device, dtype: torch.dtype, initial_state: bool = False
) -> tuple[str, str]:
    check = partial(triton_problem, device, dtype, initial_state)
    candidates: dict[str, tuple[Callable[[], str | None], str]] = {
        "mamba_ssm": (mamba_cuda.problem, "mamba-ssm's CUDA kernels"),
        "triton": (check, "Triton kernels, checked against torch"),
    }
    problems: list[str] = []
    # mamba-ssm's kernel takes no initial state, and adding one outside it is slow.
    for name in ("triton", "mamba_ssm") if initial_state else CUDA_ORDER:
        find_problem, about = candidates[name]
        if (problem := find_problem()) is None:
            return name, "; ".join([about, *problems])
        problems.append(problem)
    reason = "; ".join(problems)
    warnings.warn(f"The scan on {device} takes the slow `torch` back end: {reason}", stacklevel=1)
    return "torch", reason


def triton_problem(
    device: torch.device, dtype: torch.dtype, initial_state: bool = False
) -> str | None:
    """Why our Triton kernels cannot be trusted with such tensors, or None if they can."""
    if not HAS_TRITON:
        return NO_TRITON
    # A new thread has none of the caller's modes: no_grad, autocast, checkpointing, fake tensors.
    with ThreadPoolExecutor(1) as thread:
        error = thread.submit(_trial, device, dtype, initial_state).exception()
    if error is None:
        return None
    return f"the Triton kernels failed their check ({type(error).__name__}: {error})"


def _trial(device: torch.device, dtype: torch.dtype, initial_state: bool) -> None:
    """Raise unless `triton` and `torch` agree on both outputs and on every gradient."""
    batch, dim, length, state = TRIAL
    draw = partial(torch.rand, generator=torch.Generator().manual_seed(0), device="cpu")
    u, delta, z, dy = (draw(4, batch, length, dim).mT - 0.5).to(device, dtype)
    B, C = (draw(2, batch, 1, length, state).mT - 0.5).to(device, dtype)
    A, D, bias = (
        x.to(device, torch.float32) for x in (-draw(dim, state), draw(dim), -4 * draw(dim))
    )
    inputs = [x.detach().requires_grad_() for x in (u, delta, A, B, C, D, z, bias)]
    h = (
        draw(batch, dim, state).to(device, torch.float32).requires_grad_()
        if initial_state
        else None
    )
    arguments: list = [*inputs, h, True]
    inputs += [] if h is None else [h]

    def results(y: Tensor, last: Tensor) -> list[Tensor]:
        return [y, last, *torch.autograd.grad((y * dy).sum() + last.sum(), inputs)]

    with torch.autograd.set_multithreading_enabled(False):  # the caller may be autograd's thread
        ours = results(*operator.scan("triton", *arguments))
        expected = results(*parallel.scan(*arguments))
    names = ("y", "the last state", "du", "ddelta", "dA", "dB", "dC", "dD", "dz", "dbias", "dh")
    for name, got, want in zip(names, ours, expected, strict=False):
        error = ((got.float() - want).abs().max() / want.abs().max()).item()
        if not error <= max(1e-3, 4 * torch.finfo(dtype).eps):
            raise ArithmeticError(f"{name} is off by {error:.1e} of its largest value")
