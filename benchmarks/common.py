"""What the scan's and the models' benchmarks share: options, a clock, and the stored record."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from lcbhd.files import write_json
from lcbhd.runtime import machine


def parse(description, **flags):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--save", type=Path, metavar="FILE", help="also write the figures as JSON")
    for name, about in flags.items():
        parser.add_argument(f"--{name.replace('_', '-')}", action="store_true", help=about)
    return parser.parse_args()


def milliseconds(run):
    started = time.perf_counter()
    run()
    return (time.perf_counter() - started) * 1e3


def cold_and_warm(code, cache_variable, names):
    """What `code` prints in a new process: with an empty cache of kernels, then with a full one."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {cache_variable: folder}
        for cache in ("cold", "warm"):
            printed = subprocess.check_output([sys.executable, "-c", code], env=environment)
            yield {"cache": cache, **dict(zip(names, map(float, printed.split()), strict=True))}


def show(row):
    """Print a row of figures, and return it rounded as printed."""
    row = {key: float(f"{x:.4g}") if isinstance(x, float) else x for key, x in row.items()}
    print(*(f"{key}={value}" for key, value in row.items()), sep="  ", flush=True)
    return row


def save(path, figures, gpu=False):
    about = {"command": " ".join(["python", *sys.argv])}
    about |= machine.describe(torch.device("cuda" if gpu else "cpu"))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, about | figures)
