"""The kernel back ends as one torch operator, which autograd and `torch.compile` can see through.

A kernel module has three functions. `inputs` stands for (u, delta, A, B, C, D, z, delta_bias,
initial_state), with shapes already checked, B and C as (batch, groups, state, length), any strides
and any floating types. The last four may be None. No function changes or returns an argument.

    forward(*inputs, softplus, keep) -> (y, last_state, saved)
        y has u's type; last_state is float32, (batch, dim, state). `saved` is whatever `backward`
        needs beyond the inputs, and may be empty unless `keep`. Wrong devices raise UserError.
    empty_outputs(*inputs, softplus, keep) -> (y, last_state, saved)
        The same, unfilled: the compiler reads their shapes, strides and types. It must compute
        nothing and take symbolic sizes, and `forward` does best to allocate by calling it.
    backward(*inputs, softplus, saved, dy, d_last) -> nine gradients
        dy and d_last are tensors, with any strides (zero too). The gradient of an absent input
        is ignored. One that is not laid out and typed as `torch.empty_like(its input)` is copied.
"""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from lcbhd.runtime.errors import UserError
from lcbhd.ssm import parallel, transforms

# Imported at first use: Numba and Triton are slow to load, and Triton is for Linux only.
KERNELS = {"cpu": "lcbhd.ssm.cpu", "triton": "lcbhd.ssm.triton_scan"}

# Not `torch.library.custom_op`, whose first call spends seconds importing the compiler.
_library = torch.library.Library("lcbhd", "DEF")
_ARGUMENTS = (
    "str backend, Tensor u, Tensor delta, Tensor A, Tensor B, Tensor C, Tensor? D, Tensor? z, "
    "Tensor? delta_bias, Tensor? initial_state, bool softplus"
)
_library.define(f"scan({_ARGUMENTS}, bool keep) -> (Tensor, Tensor, Tensor)")
_library.define(f"scan_backward({_ARGUMENTS}, Tensor saved, Tensor dy, Tensor d_last) -> Tensor[]")


def scan(backend: str, *arguments: Any) -> tuple[Tensor, Tensor]:
    """`reference.scan(*arguments)`, run by the kernels of `backend`."""
    inputs, softplus = arguments[:9], bool(arguments[9])
    keep = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs)
    y, last_state, _ = torch.ops.lcbhd.scan(backend, *inputs, softplus, keep)
    return y, last_state


def _forward(backend: str, *arguments: Any) -> Any:
    return import_module(KERNELS[backend]).forward(*arguments)


def _empty_outputs(backend: str, *arguments: Any) -> Any:
    return import_module(KERNELS[backend]).empty_outputs(*arguments)


def _backward(backend: str, *arguments: Any) -> list[Tensor]:
    """The gradients of the inputs that are present: an operator cannot return None."""
    grads = import_module(KERNELS[backend]).backward(*arguments)
    return [_like(x, grad) for x, grad in zip(arguments[:9], grads, strict=True) if x is not None]


def _empty_gradients(backend: str, *arguments: Any) -> list[Tensor]:
    return [torch.empty_like(x) for x in arguments[:9] if x is not None]


def _like(x: Tensor, grad: Tensor) -> Tensor:
    wanted = torch.empty_like(x)
    fits = (grad.dtype, grad.stride(), grad.storage_offset()) == (x.dtype, wanted.stride(), 0)
    return grad if fits else wanted.copy_(grad)


def _remember(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.backend, *tensors, ctx.softplus, ctx.kept = inputs
    ctx.save_for_backward(*tensors, output[2])
    ctx.mark_non_differentiable(output[2])
    ctx.set_materialize_grads(False)  # or `saved` would get a gradient of zeros, as large as itself


def _differentiate(ctx: Any, dy: Tensor | None, d_last: Tensor | None, _: None) -> Any:
    if not ctx.kept:
        raise UserError("The scan operator has gradients only when it is called with keep=True.")
    *inputs, saved = ctx.saved_tensors
    if transforms.in_backward(dy, d_last):
        return None, *parallel.gradients(inputs, ctx.softplus, dy, d_last), None, None
    u, A = inputs[0], inputs[2]
    dy = torch.zeros_like(u) if dy is None else dy
    d_last = u.new_zeros(u.shape[0], *A.shape, dtype=torch.float32) if d_last is None else d_last
    grads = torch.ops.lcbhd.scan_backward(ctx.backend, *inputs, ctx.softplus, saved, dy, d_last)
    return None, *(None if x is None else grads.pop(0) for x in inputs), None, None


_library.impl("scan", _forward, "CompositeExplicitAutograd")
_library.impl("scan_backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("lcbhd::scan", _empty_outputs, lib=_library)
torch.library.register_fake("lcbhd::scan_backward", _empty_gradients, lib=_library)
torch.library.register_autograd(
    "lcbhd::scan", _differentiate, setup_context=_remember, lib=_library
)
