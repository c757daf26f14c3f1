"""The papers' modules, in plain torch, for any detector."""

from lcbhd.nn.bsmm import BSMM
from lcbhd.nn.cbam import CBAM
from lcbhd.nn.focus import LAPM, PMFM, patch_attention
from lcbhd.nn.folding import fold_norms
from lcbhd.nn.hd_bsnet import HDBSNet
from lcbhd.nn.hdpm import HDPM
from lcbhd.nn.sl_mamba import SLMamba, position_encoding, saliency

__all__ = [
    "BSMM",
    "CBAM",
    "HDPM",
    "LAPM",
    "PMFM",
    "HDBSNet",
    "SLMamba",
    "fold_norms",
    "patch_attention",
    "position_encoding",
    "saliency",
]
