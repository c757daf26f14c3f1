"""The papers' modules, in plain torch: (batch, channels, height, width) -> the same shape."""

from lcbhd.nn.cbam import CBAM
from lcbhd.nn.sl_mamba import SLMamba, position_encoding, saliency

__all__ = ["CBAM", "SLMamba", "position_encoding", "saliency"]
