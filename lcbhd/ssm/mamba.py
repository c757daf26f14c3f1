"""The Mamba block (Gu and Dao, 2023), with mamba-ssm's parameter names and initialisation."""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lcbhd.runtime.errors import UserError
from lcbhd.ssm.scan import selective_scan


class Mamba(nn.Module):
    """(batch, length, d_model) -> the same shape. Token t sees tokens 0..t only.

    The state dict loads into `mamba_ssm.Mamba` of the same sizes, and back. `scan` is a
    function to call in place of `selective_scan`. It gets no `backend` argument.
    """

    def __init__(
        self,
        d_model: int,
        d_state: int = 16,
        d_conv: int = 4,
        expand: int = 2,
        backend: str = "auto",
        *,
        scan: Callable[..., Tensor] | None = None,
    ) -> None:
        super().__init__()
        if scan is not None and (backend != "auto" or not callable(scan)):
            raise UserError("scan must be a function like selective_scan, given without a backend.")
        dim, rank = expand * d_model, math.ceil(d_model / 16)
        self.backend, self.scan = backend, scan
        self.sizes = [rank, d_state, d_state]
        self.in_proj = nn.Linear(d_model, 2 * dim, bias=False)
        self.conv1d = nn.Conv1d(dim, dim, d_conv, groups=dim)
        self.x_proj = nn.Linear(dim, sum(self.sizes), bias=False)
        self.dt_proj = nn.Linear(rank, dim)
        self.out_proj = nn.Linear(dim, d_model, bias=False)
        # A = -exp(A_log) stays negative, so every state decays. It starts at -1, -2, ..., -d_state.
        self.A_log = nn.Parameter(torch.arange(1.0, d_state + 1).log().repeat(dim, 1))
        self.D = nn.Parameter(torch.ones(dim))
        # Steps start log-uniform in [0.001, 0.1]: memories from ten to a thousand tokens long.
        step = torch.empty(dim).uniform_(math.log(1e-3), math.log(1e-1)).exp()
        with torch.no_grad():
            self.dt_proj.bias.copy_(step.expm1().log())  # the inverse of softplus

    def forward(self, tokens: Tensor) -> Tensor:
        # Channels stay innermost in memory throughout, which is what the CPU kernels read.
        u, z = (F.linear(tokens, weight) for weight in self.in_proj.weight.chunk(2))
        u = F.silu(self._causal_conv(u))
        low_rank, B, C = self.x_proj(u).split(self.sizes, dim=-1)  # LCB-Net eq. 7-8
        delta = F.linear(low_rank, self.dt_proj.weight)  # eq. 9; the scan adds bias and softplus
        A = -self.A_log.float().exp()
        scan = self.scan or partial(selective_scan, backend=self.backend)
        y = scan(
            u.mT, delta.mT, A, B.mT, C.mT, self.D, z.mT, self.dt_proj.bias, delta_softplus=True
        )
        return self.out_proj(y.mT)

    def _causal_conv(self, u: Tensor) -> Tensor:
        """conv1d over each token and those before it. Only conv2d has a channels-last path."""
        conv, row = self.conv1d, u.unsqueeze(1).permute(0, 3, 1, 2)
        padding = (0, conv.kernel_size[0] - 1)  # at both ends; the later one's outputs are dropped
        row = F.conv2d(row, conv.weight.unsqueeze(2), conv.bias, 1, padding, groups=conv.groups)
        return row.squeeze(2).mT[:, : u.shape[1]]
