"""What the scan's and the models' benchmarks share: options, a clock, and the stored record."""

import argparse
import sys
import time
from pathlib import Path

import torch

from lcbhd.files import write_json
from lcbhd.runtime import machine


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
    about = {"command": " ".join(["python", *sys.argv])}
    about |= machine.describe(torch.device("cuda" if gpu else "cpu"))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, about | figures)
