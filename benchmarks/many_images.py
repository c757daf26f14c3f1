"""CPU time and peak memory of `lcbhd train --minutes 1` on many small images with no splits."""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from common import show

from lcbhd.runs import Run

SIDE, OBJECTS = 128, 25


def write(root, images):
    """A YOLO folder of white squares, 4 to 8 px wide, on grounds that all differ."""
    rng = np.random.default_rng(0)
    for name in ("images", "labels"):
        (root / name).mkdir(parents=True)
    for number in range(images):
        pixels, rows = cv2.resize(rng.integers(0, 128, (20, 20), np.uint8), (SIDE, SIDE)), []
        for x, y, side in rng.integers([0, 0, 4], [SIDE - 8, SIDE - 8, 9], (OBJECTS, 3)).tolist():
            pixels[y : y + side, x : x + side] = 255
            box = (x + side / 2, y + side / 2, side, side)
            rows.append(f"0 {' '.join(f'{value / SIDE:.5f}' for value in box)}\n")
        cv2.imwrite(root / f"images/{number}.jpg", pixels)
        (root / f"labels/{number}.txt").write_text("".join(rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int, nargs="*", default=[10, 100_000], help="smallest first")
    for images in parser.parse_args().images:
        with tempfile.TemporaryDirectory() as folder:
            write(data := Path(folder) / "data", images)
            run, before = Run(Path(folder) / "run"), resource.getrusage(resource.RUSAGE_CHILDREN)
            options = ["--data", data, "--out", run.folder, "--minutes", "1"]
            subprocess.run([sys.executable, "-m", "lcbhd", "train", *options], check=True)
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            minutes = (sum(after[:2]) - sum(before[:2])) / 60
            row = {"images": images, "cpu_minutes": minutes, "peak_gb": after.ru_maxrss / 1e6}
            show(row | {"AP50": run.metrics["AP50"]})
