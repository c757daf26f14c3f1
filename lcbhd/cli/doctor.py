"""`lcbhd doctor`: what is installed, what will run, and how to mend what is missing."""

import platform
import time
from importlib import metadata

import torch

from lcbhd import __version__
from lcbhd.runtime import devices
from lcbhd.runtime.errors import INSTALL_ALL
from lcbhd.ssm import choose_backend, mamba_cuda, selective_scan

PACKAGES = (
    *("torch", "torchvision", "numba", "ultralytics", "timm", "safetensors"),
    *("scikit-image", "matplotlib", "jupyterlab", "ipywidgets", "nbgrader", "mmdet", "mmengine"),
    *("mmcv-lite", "mmcv", "triton", "mamba-ssm"),
)
OPTIONAL = ("mmcv", "triton", "mamba-ssm")  # no extra installs these


def report() -> tuple[str, bool]:
    """The text, and whether everything installed works. Missing extras are no fault."""
    system = f"{platform.system()} {platform.machine()}"
    lines = [f"lcbhd {__version__}, Python {platform.python_version()}, {system}", ""]
    for package in PACKAGES:
        try:
            state = metadata.version(package)
        except metadata.PackageNotFoundError:
            state = "not installed" + ("" if package in OPTIONAL else f". Fix: {INSTALL_ALL}")
        lines.append(f"  {package:<18}{state}")
    lines.append("")
    trials = [_try_scan(torch.device(name)) for name in devices.available()]
    lines += [text for text, _ in trials]
    if problem := devices.gpu_problem():
        lines.append(f"The NVIDIA GPU cannot be used. {problem}")
    elif not torch.cuda.is_available():
        lines.append("No CUDA GPU, so Triton and mamba-ssm are not needed.")
    elif choose_backend(torch.device("cuda:0"))[0] == "torch":
        lines.append(
            "For a faster scan on the GPU: Triton needs Linux, a C compiler and Python's headers "
            f"(apt install gcc python3-dev). Or: {mamba_cuda.INSTALL}"
        )
    return "\n".join(lines), not problem and all(works for _, works in trials)


def _try_scan(device: torch.device) -> tuple[str, bool]:
    backend, reason = choose_backend(device)
    about = {"cpu": f"{torch.get_num_threads()} threads", "mps": "Apple GPU"}.get(device.type)
    text = f"{device} ({about or torch.cuda.get_device_name(device)}): scan '{backend}', {reason}"
    u, delta, B, C = torch.rand(4, 1, 16, 40, generator=torch.Generator().manual_seed(0)).to(device)
    inputs, started = (u, delta, -B[0, :, :16], B, C), time.perf_counter()
    try:
        expected = selective_scan(*inputs, backend="reference")
        torch.testing.assert_close(selective_scan(*inputs), expected, rtol=1e-4, atol=1e-4)
    except Exception as error:  # reporting any failure is this command's job
        return f"{text}\n  FAILED: {error}\n  Fix: reinstall in a new environment.", False
    return (
        f"{text}\n  matches the reference; first call {time.perf_counter() - started:.1f} s",
        True,
    )
