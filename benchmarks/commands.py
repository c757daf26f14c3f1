"""Wall time of each command on a small and a large input: from a shell, and inside Python.

The shell's time includes start-up. Python's is for a second call, as a notebook would make it.
Arguments after the run's folder choose the commands that start with them.
"""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image
from video import write as write_video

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
    "predict WEIGHTS large/images --format yolo visdrone --out NEW",
    "predict WEIGHTS small.mp4 --out NEW",
    "predict WEIGHTS large.mp4 --out NEW",
    "explain WEIGHTS small/images/0001.png --out NEW",
    "explain WEIGHTS large.png --out NEW",
    "side-by-side WEIGHTS --data small --out NEW",
    "side-by-side WEIGHTS --data large --out NEW",
    "export small-run --out NEW.onnx",
    "export large-run --out NEW.onnx",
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
    write_video(root.with_suffix(".mp4"), dataset.samples, (128, 128), images)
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
    new = f"out-{next(numbers)}"
    names = {"NEW": new, "NEW.onnx": f"{new}.onnx", "WEIGHTS": str(weights)}
    started = time.perf_counter()
    status = run([names.get(word, word) for word in command.split()])
    assert status == ("data get" in command), command  # which only prints instructions
    return time.perf_counter() - started


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("Give the folder that `lcbhd train lcb-net-n --data scenes` leaves.")
    weights = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, images in (("small", 20), ("large", 1000)):
            write_scenes(Path(name), images)
            lcbhd.predict(weights, f"{name}/images", f"found-{name}")
        tile = lcbhd.data.scenes(5).samples[0].image()
        Image.fromarray(np.tile(tile, (8, 16, 1))).save("large.png")
        for name, model in (("small", "lcbhd-n"), ("large", "hd-bsnet-yolo11n")):
            in_python(f"train {model} --data small --out {name}-run {STEP}".split())
        for command in (each for each in COMMANDS if each.startswith(tuple(sys.argv[2:]) or "")):
            shell = seconds(in_shell, command, weights)
            calls = [
                seconds(in_python, command, weights) for _ in range(1 + ("large" not in command))
            ]
            print(f"| `{command}` | {shell:.2f} | {calls[-1]:.2f} |", flush=True)
