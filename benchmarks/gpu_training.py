"""gpu.py's `training` step: train, interrupt, resume and predict, in each mixed precision."""

import tempfile
import time
from contextlib import nullcontext, suppress
from itertools import product
from pathlib import Path
from unittest import mock

import torch
from PIL import Image

import lcbhd
from lcbhd.files import read_json
from lcbhd.runtime import devices

RUNS = {  # mosaics in loader processes, Muon, and mmdet
    "lcb-net-s": {"recipe": "paper", "epochs": 4, "nbs": 16, "close_mosaic": 0},
    "lcb-net-n": {"recipe": "scenes"},
    "hd-bsnet-faster-rcnn": {"recipe": "scenes"},
}
TINY = {"epochs": 2, "steps": 1, "batch": 2, "imgsz": 64, "tune_every": 0}
NARROW = {"depth": 18, "width": 16, "rois": 8, "proposals": 16}


def _interrupt(history):
    if len(history) == 2:  # before that epoch is saved
        raise KeyboardInterrupt


def runs(device):
    """A row for each run. A CPU rehearses in float16 only: Ultralytics refuses bfloat16 there."""
    real = device == "cuda"
    data = lcbhd.data.scenes(300) if real else lcbhd.data.scenes(5, size=64)
    for bf16, (model, settings) in product((True, False) if real else (False,), RUNS.items()):
        dtype = torch.bfloat16 if bf16 else torch.float16
        if real and devices.precision(torch.device(device), True, bf16) != dtype:
            print(f"{model} in {dtype} is not measured: this GPU does not train in it.")
            continue
        if not real:
            settings = settings | TINY | (NARROW if "rcnn" in model else {})
        forced = mock.patch.object(devices, "precision", return_value=dtype)
        with tempfile.TemporaryDirectory() as folder, nullcontext() if real else forced:
            row = _run(model, data, Path(folder), device, settings | {"bf16": bf16})
        yield {"model": model, "recipe": settings["recipe"], **row}
        assert row["precision"] == str(dtype)
        if real and settings["recipe"] == "scenes":  # the paper's recipe has only warmed up
            assert row["last_loss"] < row["first_loss"] and row["AP50"], f"{model} did not learn."


def _run(model, data, folder, device, settings):
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    started, out = time.perf_counter(), folder / "run"
    with suppress(KeyboardInterrupt):
        lcbhd.train(model, data, out, device=device, on_epoch=_interrupt, **settings)
    assert (out / "checkpoint.pt").exists(), "There is no checkpoint to resume from."
    run = lcbhd.train(model, data, out, device=device, resume=True)
    Image.fromarray(data.samples[-1].image()).save(folder / "scene.png")
    lcbhd.predict(run.weights, folder / "scene.png", folder / "found", device=device)
    metrics = read_json(run.metrics_file)
    losses = [sum(x for key, x in row.items() if "loss" in key) for row in metrics["history"]]
    return {
        "precision": metrics["machine"]["precision"],
        "first_loss": losses[0],
        "last_loss": losses[-1],
        "AP50": metrics["protocols"]["coco"]["AP50"],
        "detections": len(read_json(folder / "found/detections.json")),
        "last_epoch_s": metrics["history"][-1]["seconds"],
        "total_s": time.perf_counter() - started,
        "peak_gb": torch.cuda.max_memory_allocated() / 1e9,
    }
