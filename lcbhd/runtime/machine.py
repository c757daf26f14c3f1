"""What a measurement was made with: the code, the libraries and the hardware."""

import os
import platform
import subprocess
from importlib import metadata
from pathlib import Path
from shutil import which
from typing import Any

import torch
from llvmlite import binding

from lcbhd import __version__


def describe(device: torch.device, *libraries: str) -> dict[str, Any]:
    """`commit` is None for an installed wheel, whose version says which code it is."""
    root = Path(__file__).parents[2]
    processor = f"{platform.machine()} {binding.get_host_cpu_name()}, {os.cpu_count()} CPUs"
    versions = {name: metadata.version(name) for name in ("torch", "numba", *libraries)}
    return {
        "commit": _commit(root) if (root / ".git").exists() and which("git") else None,
        "hardware": torch.cuda.get_device_name(device) if device.type == "cuda" else processor,
        "versions": {"lcbhd": __version__, "python": platform.python_version(), **versions},
    }


def _commit(root: Path) -> str | None:
    command = ["git", "describe", "--always", "--dirty"]
    return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip() or None
