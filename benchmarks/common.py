"""What the scan's and the models' benchmarks share: options, a clock, and the stored record."""

import argparse
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

import numba
import torch
from llvmlite import binding

from lcbhd.files import write_json


def parse(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--save", type=Path, metavar="FILE", help="also write the figures as JSON")
    return parser.parse_args()


def milliseconds(run):
    started = time.perf_counter()
    run()
    return (time.perf_counter() - started) * 1e3


def show(row):
    """Print a row of figures, and return it rounded as printed."""
    row = {key: float(f"{x:.4g}") if isinstance(x, float) else x for key, x in row.items()}
    print(*(f"{key}={value}" for key, value in row.items()), sep="  ", flush=True)
    return row


def save(path, figures, gpu=False):
    processor = f"{platform.machine()} {binding.get_host_cpu_name()}, {os.cpu_count()} CPUs"
    commit = subprocess.getoutput(f'git -C "{Path(__file__).parent}" describe --always --dirty')
    about = {
        "command": " ".join(["python", *sys.argv]),
        "commit": commit if " " not in commit else None,
        "hardware": torch.cuda.get_device_name() if gpu else processor,
        "versions": {"torch": torch.__version__, "numba": numba.__version__},
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, about | figures)
