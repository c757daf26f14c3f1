"""Wall time of each command on a small and a large input: from a shell, and inside Python.

The shell's time includes start-up. Python's is for a second call, as a notebook would make it.
"""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

from PIL import Image

import lcbhd
from lcbhd.cli import main
from lcbhd.detections import centre_form

STEP = "--recipe laptop --epochs 1 --imgsz 128 --batch 2 --set steps=1 tune_every=0"
COMMANDS = [  # NEW stands for a new folder
    "--help",
    "doctor",
    "lab NEW --copy-only",
    "classroom NEW",
    "data get widerperson",
    "reproduce --json",
    "reproduce lcb-table3 --out NEW",
    "reproduce --draw --out NEW",
    f"train lcb-net-n --data small --out NEW {STEP}",
    f"train lcb-net-n --data large --out NEW {STEP}",
    f"train hd-bsnet-faster-rcnn --data small --out NEW {STEP} depth=18 width=64",
    "data show small --out NEW",
    "data show large --out NEW",
    "predict WEIGHTS small/images/0001.png --out NEW",
    "predict WEIGHTS large/images --out NEW",
    "eval --data small --weights WEIGHTS",
    "eval --data large --weights WEIGHTS",
    "report WEIGHTS --data small --out NEW",
    "report WEIGHTS --data large --out NEW",
    "eval --data small --pred found-small",
    "eval --data large --pred found-large",
]


def write_scenes(root, images):
    """As a YOLO folder."""
    dataset = lcbhd.data.scenes(images)
    for name in ("images", "labels"):
        (root / name).mkdir(parents=True)
    for sample in dataset.samples:
        Image.fromarray(sample.image()).save(root / "images" / sample.name)
        rows = zip(sample.labels, centre_form(sample.boxes) / sample.width, strict=True)
        text = "".join(f"{label} {' '.join(map(str, box))}\n" for label, box in rows)
        (root / "labels" / sample.name).with_suffix(".txt").write_text(text)
    (root / "classes.txt").write_text("\n".join(dataset.classes))


def in_shell(words):
    return subprocess.run([sys.executable, "-m", "lcbhd", *words], capture_output=True).returncode


def in_python(words):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        try:
            return main(words)
        except SystemExit as stop:
            return stop.code


def seconds(run, command, weights, numbers=count()):  # noqa: B008
    names = {"NEW": f"out-{next(numbers)}", "WEIGHTS": str(weights)}
    started = time.perf_counter()
    status = run([names.get(word, word) for word in command.split()])
    assert status == ("data get" in command), command  # which only prints instructions
    return time.perf_counter() - started


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Give the folder that `lcbhd train lcb-net-n --data scenes` leaves.")
    weights = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, images in (("small", 20), ("large", 1000)):
            write_scenes(Path(name), images)
            lcbhd.predict(weights, f"{name}/images", f"found-{name}")
        for command in COMMANDS:
            shell = seconds(in_shell, command, weights)
            calls = [
                seconds(in_python, command, weights) for _ in range(1 + ("large" not in command))
            ]
            print(f"| `{command}` | {shell:.2f} | {calls[-1]:.2f} |", flush=True)
