"""Which device to compute on, and in which precision and memory layout."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lcbhd.runtime import distributed, progress
from lcbhd.runtime.errors import UserError, require_choice

_OTHER_TORCH = "pip uninstall torch torchvision, then install from https://pytorch.org/get-started"
# Ultralytics trains in float32 on these, because float16 gives losses of NaN there.
_UNSOUND_IN_FLOAT16 = re.compile(r"GTX 16\d\d|\bT(400|550|600|1000|1200|2000)\b|K40m")


def available() -> list[str]:
    # `device_count` asks the driver, so it also counts GPUs that torch cannot start.
    count = torch.cuda.device_count() if torch.cuda.is_available() and not gpu_problem() else 0
    gpus = [f"cuda:{index}" for index in range(count)]
    return ["cpu", *gpus, *(["mps"] if torch.backends.mps.is_available() else [])]


def gpu_problem() -> str | None:
    """Why torch cannot use the NVIDIA GPU that seems to be here, and the fix. Otherwise None."""
    cuda = torch.version.cuda
    if torch.cuda.is_available():
        built_for = re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))
        oldest = min((divmod(int(number), 10) for number in built_for), default=None)
        gpus = range(torch.cuda.device_count())
        if not oldest or any(torch.cuda.get_device_capability(i) >= oldest for i in gpus):
            return None
        return (
            f"The {torch.cuda.get_device_name(0)} is too old for this torch, which is built for "
            f"CUDA {cuda}. Fix: {_OTHER_TORCH} with an older CUDA version."
        )
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or not (torch.cuda.device_count() or shutil.which("nvidia-smi")):
        return None
    if cuda is None:
        usual = ", as pip's usual torch for Windows is" if sys.platform == "win32" else ""
        return f"This torch is built without CUDA{usual}. Fix: {_OTHER_TORCH} with CUDA chosen."
    try:
        torch.cuda.init()  # fails, and says why
    except RuntimeError as error:
        if "too old" in str(error):
            return (
                f"The NVIDIA driver is too old for this torch, which is built for CUDA {cuda}. "
                f"Fix: update the driver. Or {_OTHER_TORCH} with a CUDA version no higher than "
                "the one that nvidia-smi shows."
            )
        return (
            f"torch cannot start CUDA {cuda}: {str(error).partition('. ')[0].rstrip('.')}. "
            "Fix: run nvidia-smi. If it lists no GPU, update the NVIDIA driver and restart, or "
            "on a cluster ask for a GPU."
        )
    return None


def choose(name: str | None = None) -> torch.device:
    """By default a CUDA GPU, else the CPU. `cuda` is the first, or under torchrun one's own."""
    if name is None:
        if problem := gpu_problem():
            progress.note(f"Using the CPU. {problem}")
        name = "cuda" if torch.cuda.is_available() and not problem else "cpu"
    name = str(name).lower()
    if "," in name:
        raise UserError("For several GPUs, run  torchrun --nproc-per-node N -m lcbhd train ...")
    own = distributed.rank(local=True)
    full = f"cuda:{own}" if name == "cuda" else f"cuda:{name}" if name.isdecimal() else name
    if full.startswith("cuda") and (problem := gpu_problem()):
        raise UserError(f"Cannot use {full}. {problem}")
    if full != "cpu":  # asking for the GPUs starts CUDA
        require_choice("device", full, available())
    return torch.device(full)


def precision(device: torch.device, amp: bool, bf16: bool, cpu_bf16: bool = False) -> torch.dtype:
    """The type that a training step's convolutions and matrix products compute in."""
    if amp and cpu_bf16 and device.type == "cpu":
        return torch.bfloat16
    if not amp or device.type != "cuda":
        return torch.float32
    if bf16 and torch.cuda.get_device_capability(device) >= (8, 0):  # older GPUs only emulate it
        return torch.bfloat16
    unsound = _UNSOUND_IN_FLOAT16.search(torch.cuda.get_device_name(device))
    return torch.float32 if unsound else torch.float16


def cpu_has_bf16() -> bool:
    """Whether the CPU has instructions for bfloat16, as AMD's have since Zen 4."""
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def memory_format(device: torch.device) -> torch.memory_format:
    """Channels last, except where Ultralytics found it wrong (MPS) or slow (CUDA on Windows)."""
    unsuited = device.type == "mps" or (device.type == "cuda" and sys.platform == "win32")
    return torch.contiguous_format if unsuited else torch.channels_last


def lay_out(model: torch.nn.Module, device: torch.device) -> None:
    """Put each filter in `memory_format`. `Module.to` would fail on a tensor with five axes."""
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.ndim == 4:
            tensor.data = tensor.data.to(memory_format=memory_format(device))


@contextmanager
def memory_advice(batch: int) -> Iterator[None]:
    """Turns a GPU's lack of memory in training into a message that names the batch to try."""
    try:
        yield
    except RuntimeError as error:
        if "out of memory" not in str(error):  # MPS has no error type for it
            raise
        half = batch // 2 // distributed.count() * distributed.count()
        smaller = f"--batch {half}" if half else "a smaller --imgsz or model"
        raise UserError(
            f"The GPU ran out of memory with batches of {batch}. Start a new run with {smaller}. "
            "In a comparison, give every row the same change."
        ) from error


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Compute on this many CPU threads for a while; 0 leaves the number as it is."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
