"""The registries of models and of users' parts, and the weights file. No framework is loaded."""

from lcbhd.models.extensions import load_plugin, register_block, register_loss, register_part
from lcbhd.models.registry import MODELS, configure, framework, resolve, spec

__all__ = [
    "MODELS",
    "configure",
    "framework",
    "load_plugin",
    "register_block",
    "register_loss",
    "register_part",
    "resolve",
    "spec",
]
