"""The Mamba block (Gu and Dao, 2023), with mamba-ssm's arguments, parameter names and start."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lcbhd.runtime.errors import UserError, require_choice
from lcbhd.ssm.decoding import Decoding
from lcbhd.ssm.linear import Linear, linear
from lcbhd.ssm.scan import selective_scan


class Mamba(Decoding):
    """(batch, length, d_model) -> the same shape. Token t sees tokens 0..t only.

    The arguments are those of `mamba_ssm.Mamba`. The state dict loads into that block, and back.
    `scan` is a function to call in place of `selective_scan`. It gets no `backend` argument.
    """

    def __init__(
        self, d_model: int, d_state: int = 16, d_conv: int = 4, expand: float = 2,
        dt_rank: int | str = "auto", dt_min: float = 0.001, dt_max: float = 0.1,
        dt_init: str = "random", dt_scale: float = 1.0, dt_init_floor: float = 1e-4,
        conv_bias: bool = True, bias: bool = False, use_fast_path: bool = True,
        layer_idx: int | None = None, device: Any = None, dtype: torch.dtype | None = None,
        *, backend: str = "auto", scan: Callable[..., Any] | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        dim, rank = int(expand * d_model), _rank(dt_rank, d_model)
        _check(dt_min, dt_max, dt_init, backend, scan)
        self.d_model, self.d_inner, self.d_state, self.d_conv = d_model, dim, d_state, d_conv
        self.layer_idx, self.backend, self.scan = layer_idx, backend, scan
        self.sizes = [rank, d_state, d_state]
        where = {"device": device, "dtype": dtype}
        self.in_proj = Linear(d_model, 2 * dim, bias, **where)
        self.conv1d = nn.Conv1d(dim, dim, d_conv, groups=dim, bias=conv_bias, **where)
        self.x_proj = Linear(dim, sum(self.sizes), bias=False, **where)
        self.dt_proj = Linear(rank, dim, **where)
        self.out_proj = Linear(dim, d_model, bias, **where)
        # A = -exp(A_log) stays negative, so every state decays. It starts at -1, -2, ..., -d_state.
        rates = torch.arange(1.0, d_state + 1, device=device)
        self.A_log = nn.Parameter(rates.log().repeat(dim, 1))
        self.D = nn.Parameter(torch.ones(dim, device=device))
        # Step sizes start log-uniform. From 0.001 to 0.1, memories last 10 to 1,000 time steps.
        size = torch.empty(dim, device=device).uniform_(math.log(dt_min), math.log(dt_max)).exp()
        with torch.no_grad():
            self.dt_proj.bias.copy_(size.clamp(min=dt_init_floor).expm1().log())  # softplus⁻¹
            if dt_init == "constant":  # nn.Linear's own start is the "random" one, ±1/√rank
                self.dt_proj.weight.fill_(rank**-0.5)
            self.dt_proj.weight.mul_(dt_scale)
        _mark(self)

    def forward(self, hidden_states: Tensor, inference_params: Any = None) -> Tensor:
        if inference_params is not None:
            return self.step(hidden_states, *self._states(inference_params, len(hidden_states)))[0]
        u, z = self._branches(hidden_states)
        return self.out_proj(self._scan(self._causal_conv(u), z).mT)

    def step(
        self, hidden_states: Tensor, conv_state: Tensor, ssm_state: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Continue a sequence by one token, or by several. Both states are updated in place."""
        self._check_states(hidden_states, conv_state, ssm_state)
        u, z = self._branches(hidden_states)
        recent = torch.cat([conv_state.mT.to(u.dtype), u], dim=1)
        u = self._causal_conv(recent)[:, self.d_conv :]
        # The backward pass needs the old state, so the scan gets a copy of it.
        y, last = self._scan(u, z, initial_state=ssm_state.clone(), return_last_state=True)
        conv_state.copy_(recent[:, -self.d_conv :].mT)
        return self.out_proj(y.mT), conv_state, ssm_state.copy_(last)

    def _branches(self, tokens: Tensor) -> list[Tensor]:
        """u and z. Channels stay innermost in memory, which is what the CPU kernels read."""
        weights, bias = self.in_proj.weight.chunk(2), self.in_proj.bias
        biases = (None, None) if bias is None else bias.chunk(2)
        return [linear(tokens, weights[i], biases[i]) for i in range(2)]

    def _scan(self, u: Tensor, z: Tensor, **options: Any) -> Any:
        u = F.silu(u)
        low_rank, B, C = self.x_proj(u).split(self.sizes, dim=-1)  # LCB-Net eq. 7-8
        delta = linear(low_rank, self.dt_proj.weight)  # eq. 9; the scan adds bias and softplus
        A = -self.A_log.float().exp()
        scan = self.scan or partial(selective_scan, backend=self.backend)
        return scan(
            u.mT, delta.mT, A, B.mT, C.mT, self.D, z.mT, self.dt_proj.bias,
            delta_softplus=True, **options,
        )  # fmt: skip

    def _causal_conv(self, u: Tensor) -> Tensor:
        """conv1d over each token and those before it. Only conv2d has a channels-last path."""
        conv, row = self.conv1d, u.unsqueeze(1).permute(0, 3, 1, 2)
        padding = (0, conv.kernel_size[0] - 1)  # at both ends; the later one's outputs are dropped
        row = F.conv2d(row, conv.weight.unsqueeze(2), conv.bias, 1, padding, groups=conv.groups)
        return row.squeeze(2).mT[:, : u.shape[1]]


def _rank(dt_rank: int | str, d_model: int) -> int:
    if dt_rank == "auto":
        return math.ceil(d_model / 16)
    if isinstance(dt_rank, str) or dt_rank < 1:
        raise UserError(
            f"dt_rank must be 'auto' or a positive integer; got {dt_rank!r}. "
            "To choose a back end, pass backend= by name."
        )
    return dt_rank


def _check(dt_min: float, dt_max: float, dt_init: str, backend: str, scan: Any) -> None:
    require_choice("dt_init", dt_init, ("random", "constant"))
    if not 0 < dt_min <= dt_max <= 80:  # exp overflows float32 at 89
        raise UserError(f"Step sizes need 0 < dt_min <= dt_max <= 80; got {dt_min} and {dt_max}.")
    if scan is not None and (backend != "auto" or not callable(scan)):
        raise UserError("scan must be a function like selective_scan, given without a backend.")


def _mark(block: Any) -> None:
    """Code written for mamba-ssm reads these marks, or else it would zero the step sizes' bias."""
    block.dt_proj.bias._no_reinit = True
    block.A_log._no_weight_decay = block.D._no_weight_decay = True
