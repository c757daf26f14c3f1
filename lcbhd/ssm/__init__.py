"""State space models: discretisation, the selective scan and the Mamba block."""

from lcbhd.ssm.choice import choose_backend
from lcbhd.ssm.discretisation import METHODS, discretise, discretise_diagonal
from lcbhd.ssm.mamba import Mamba
from lcbhd.ssm.scan import BACKENDS, selective_scan

__all__ = [
    "BACKENDS",
    "METHODS",
    "Mamba",
    "choose_backend",
    "discretise",
    "discretise_diagonal",
    "selective_scan",
]
