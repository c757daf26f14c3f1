"""The processes that `torchrun` starts. Each trains on its share; the first keeps the files."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

import torch
from torch import distributed

Result = TypeVar("Result")
PATIENCE = timedelta(hours=3)  # the others wait while the first scores a split


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def rank() -> int:
    return int(os.environ["RANK"]) if count() > 1 else 0


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Connects the processes, unless there is one, or the caller has done so."""
    if count() == 1 or distributed.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = "nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo"
    distributed.init_process_group(backend, timeout=PATIENCE)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def by_first(job: Callable[[], Result]) -> Result:
    """The first process does the job; all wait for it, and get its result."""
    if count() == 1:
        return job()
    distributed.barrier()
    box = [job() if rank() == 0 else None]
    distributed.broadcast_object_list(box)
    return box[0]  # type: ignore[return-value]
