"""The two states that a Mamba block keeps between calls of `step`, in mamba-ssm's shapes.

conv_state  (batch, d_inner, d_conv)    the convolution's last inputs, the oldest first
ssm_state   (batch, d_inner, d_state)   the scan's state h
"""

from typing import Any

import torch
from torch import Tensor, nn

from lcbhd.runtime.errors import UserError


class Decoding(nn.Module):
    """The part of `Mamba` that allocates, finds and checks those states."""

    d_inner: int
    d_conv: int
    d_state: int
    layer_idx: int | None
    conv1d: nn.Conv1d

    def allocate_inference_cache(
        self, batch_size: int, max_seqlen: int = 0, dtype: torch.dtype | None = None, **_: Any
    ) -> tuple[Tensor, Tensor]:
        """Both states before the first token. Their size does not depend on `max_seqlen`.

        By default `ssm_state` is float32 or wider: half precision would round small updates away.
        """
        weight, rows = self.conv1d.weight, (batch_size, self.d_inner)
        wide = torch.promote_types(weight.dtype, torch.float32)
        return (
            weight.new_zeros(*rows, self.d_conv, dtype=dtype),
            weight.new_zeros(*rows, self.d_state, dtype=dtype or wide),
        )

    def _states(self, inference_params: Any, batch: int) -> tuple[Tensor, Tensor]:
        """This layer's states in mamba-ssm's `InferenceParams`. Offset 0 starts a new sequence."""
        if self.layer_idx is None:
            raise UserError("To use inference_params, give each Mamba block its own layer_idx.")
        layers, offset = inference_params.key_value_memory_dict, inference_params.seqlen_offset
        if self.layer_idx not in layers:
            layers[self.layer_idx] = self.allocate_inference_cache(batch)
        elif offset == 0:
            for state in layers[self.layer_idx]:
                # In place, since a CUDA graph may hold the state's address.
                (state.detach_() if state.requires_grad else state).zero_()
        return layers[self.layer_idx]

    def _check_states(self, tokens: Tensor, conv_state: Tensor, ssm_state: Tensor) -> None:
        rows = (len(tokens), self.d_inner)
        wanted = (*rows, self.d_conv), (*rows, self.d_state)
        if tokens.ndim != 3 or (conv_state.shape, ssm_state.shape) != wanted:
            raise UserError(
                f"step needs tokens (batch, length, d_model) and states {wanted[0]} and {wanted[1]}"
                f", as allocate_inference_cache makes them; got {tuple(tokens.shape)}, "
                f"{tuple(conv_state.shape)} and {tuple(ssm_state.shape)}."
            )
