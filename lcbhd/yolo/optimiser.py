"""AdamW, with Muon's steps (Jordan et al., 2024) for the groups that ask for them.

Muon gives every direction of a weight matrix's update about the same length, which makes a short
run learn much more. torch's and Ultralytics' versions compute in bfloat16, several times slower
than float32 on most CPUs.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer


def suits_muon(weight: Tensor) -> bool:
    """Matrices with a short side of 16 to 128: a step's cost grows with that side."""
    return weight.ndim in (2, 4) and 16 <= min(len(weight), weight[0].numel()) <= 128


def exempt_from_decay(model: nn.Module, optimizer: Optimizer) -> Optimizer:
    """Move Mamba's A_log and D to the last group of Ultralytics' that has no weight decay.

    Weight decay would pull A towards -1 and D towards 0; Mamba exempts both.
    """
    exempt = [p for name, p in model.named_parameters() if name.endswith((".A_log", ".D"))]
    moved = set(exempt)
    for group in optimizer.param_groups:
        group["params"] = [p for p in group["params"] if p not in moved]
    [g for g in optimizer.param_groups if g["param_group"] == "bn"][-1]["params"] += exempt
    return optimizer


def slowed(groups: Iterable[Any], chosen: Iterable[Tensor], factor: float) -> list[Any]:
    """Move the chosen parameters out of their groups, into new ones with a lower learning rate."""
    moved, new = set(chosen), []
    for group in groups:
        slower = [p for p in group["params"] if p in moved]
        group["params"] = [p for p in group["params"] if p not in moved]
        new.append(group | {"params": slower, "lr": group["lr"] * factor})
    return new


def orthogonalise(matrix: Tensor) -> Tensor:
    """U S Vᵀ -> about U Vᵀ, by five Newton-Schulz rounds with Jordan's coefficients.

    Each round multiplies X by a polynomial in X Xᵀ, so the rounds can run on that small square.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    x = matrix / (matrix.norm() + 1e-9)
    gram, steps = x @ x.T, []
    while True:
        steps.append(torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315))
        steps[-1].diagonal().add_(3.4445)
        if len(steps) == 5:
            return reduce(torch.mm, [*reversed(steps), x])
        gram = steps[-1] @ gram @ steps[-1].T


class AdamWithMuon(torch.optim.AdamW):
    def __init__(self, groups: list[dict[str, Any]], **options: Any) -> None:
        super().__init__(groups, **options)
        # A gradient scaler leaves it to fused AdamW's kernel to unscale, and to skip a step that
        # overflowed. Muon's steps do not pass through that kernel, so the scaler must do both.
        if any(group.get("muon") and group["params"] for group in groups):
            self._step_supports_amp_scaling = False

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Fused AdamW pairs numbers by their place in memory, which differs between devices."""
        super().load_state_dict(state_dict)
        for weight, state in self.state.items():
            for key in state.keys() - {"step"}:
                state[key] = torch.empty_like(weight).copy_(state[key])

    @torch.no_grad()
    def step(self, closure: None = None) -> Any:  # type: ignore[override]
        for group in self.param_groups:
            if group.get("muon"):
                for weight in group["params"]:
                    self._muon_step(weight, group)
        return super().step()

    def _muon_step(self, weight: Tensor, group: dict[str, Any]) -> None:
        if weight.grad is None:
            return
        beta, state = group["betas"][0], self.state[weight]
        if not state:  # AdamW expects a step count in every state that it loads
            state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(weight))
        ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - beta), beta)  # Nesterov
        update = orthogonalise(ahead.flatten(1))
        size = 0.2 * max(update.shape) ** 0.5  # that of AdamW's updates, so one rate serves both
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.add_(update.reshape(weight.shape), alpha=-group["lr"] * size)
        weight.grad = None  # so that AdamW passes over it
