"""From h' = A h + B x to h[k] = Ā h[k-1] + B̄ x[k]. LCB-Net eq. 1-6; lesson 02.

zoh        Ā = exp(ΔA)                    B̄ = (ΔA)⁻¹ (exp(ΔA) - I) ΔB    eq. 5-6
bilinear   Ā = (I - ΔA/2)⁻¹ (I + ΔA/2)    B̄ = (I - ΔA/2)⁻¹ ΔB
euler      Ā = I + ΔA                     B̄ = ΔB
mamba      Ā = exp(ΔA)                    B̄ = ΔB                         what the kernels compute
"""

import torch
from torch import Tensor

from lcbhd.runtime.errors import require_choice

METHODS = ("zoh", "bilinear", "euler", "mamba")


def discretise(A: Tensor, B: Tensor, delta: float, method: str = "zoh") -> tuple[Tensor, Tensor]:
    """(Ā, B̄) for a full matrix A (state, state) and B (state, inputs)."""
    require_choice("method", method, METHODS)
    dA, dB = delta * A, delta * B
    states, inputs = B.shape
    eye = torch.eye(states, dtype=A.dtype, device=A.device)
    if method == "zoh":
        # A held input is a state that never changes. One exponential of that larger system gives
        # both matrices, and unlike eq. 6 it needs no inverse, so A may be singular.
        held = torch.cat([torch.cat([dA, dB], dim=1), A.new_zeros(inputs, states + inputs)])
        step = torch.linalg.matrix_exp(held)
        return step[:states, :states], step[:states, states:]
    if method == "bilinear":
        implicit = eye - dA / 2
        return torch.linalg.solve(implicit, eye + dA / 2), torch.linalg.solve(implicit, dB)
    if method == "euler":
        return eye + dA, dB
    return torch.linalg.matrix_exp(dA), dB


def discretise_diagonal(
    A: Tensor, B: Tensor, delta: Tensor | float, method: str = "zoh"
) -> tuple[Tensor, Tensor]:
    """(Ā, B̄) when A holds only a diagonal, as in Mamba (eq. 10-11). Arguments broadcast."""
    require_choice("method", method, METHODS)
    dA, dB = delta * A, delta * B
    if method == "zoh":
        # (exp(x) - 1) / x is 0/0 at x = 0, where its series takes over.
        tiny = dA.abs() < 1e-4
        safe = torch.where(tiny, 1.0, dA)
        return dA.exp(), dB * torch.where(tiny, 1 + dA / 2 + dA**2 / 6, safe.expm1() / safe)
    if method == "bilinear":
        return (1 + dA / 2) / (1 - dA / 2), dB / (1 - dA / 2)
    if method == "euler":
        return 1 + dA, dB
    return dA.exp(), dB
