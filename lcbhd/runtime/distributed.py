"""The processes that `torchrun` starts. Each trains on its share; the first keeps the files."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # a progress bar asks for the rank, and should not wait for torch
    import torch

PATIENCE = timedelta(hours=3)  # the others wait while the first scores a split


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def rank(local: bool = False) -> int:
    """Among all the processes, or among this machine's."""
    return int(os.environ["LOCAL_RANK" if local else "RANK"]) if count() > 1 else 0


@contextmanager
def joined(device: "torch.device") -> Iterator[None]:
    """Connects the processes, unless there is one, or the caller has done so."""
    from torch import cuda, distributed

    if count() == 1 or distributed.is_initialized():
        yield
        return
    if device.type == "cuda":
        cuda.set_device(device)
    backend = "nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo"
    distributed.init_process_group(backend, timeout=PATIENCE)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def on_rank_zero[Result](job: Callable[[], Result]) -> Result:
    """The first process does the job; all wait for it, and get its result."""
    if count() == 1:
        return job()
    from torch import distributed

    distributed.barrier()
    box = [job() if rank() == 0 else None]
    distributed.broadcast_object_list(box)
    return box[0]  # type: ignore[return-value]
