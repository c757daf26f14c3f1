"""Which device to compute on."""

import torch

from lcbhd.errors import require_choice


def available() -> list[str]:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return ["cpu", *gpus, *(["mps"] if torch.backends.mps.is_available() else [])]


def choose(name: str | None = None) -> torch.device:
    """By default the first CUDA GPU, else the CPU. `cuda` and `0` both mean `cuda:0`."""
    if name is None:
        return torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
    name = str(name).lower()
    full = "cuda:0" if name == "cuda" else f"cuda:{name}" if name.isdecimal() else name
    require_choice("device", full, available())
    return torch.device(full)
