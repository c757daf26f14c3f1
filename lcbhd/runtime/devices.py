"""Which device to compute on."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lcbhd.runtime import distributed
from lcbhd.runtime.errors import UserError, require_choice


def available() -> list[str]:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return ["cpu", *gpus, *(["mps"] if torch.backends.mps.is_available() else [])]


def choose(name: str | None = None) -> torch.device:
    """By default a CUDA GPU, else the CPU. `cuda` is the first, or under torchrun one's own."""
    default = "cuda" if torch.cuda.is_available() else "cpu"
    name = default if name is None else str(name).lower()
    if "," in name:
        raise UserError("For several GPUs, run  torchrun --nproc-per-node N -m lcbhd train ...")
    own = distributed.rank(local=True)
    full = f"cuda:{own}" if name == "cuda" else f"cuda:{name}" if name.isdecimal() else name
    require_choice("device", full, available())
    return torch.device(full)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Compute on this many CPU threads for a while; 0 leaves the number as it is."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
