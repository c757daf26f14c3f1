"""What a model costs: parameters, FLOPs and speed."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile

import cv2
import torch
from torch.utils.flop_counter import FlopCounterMode

from lcbhd.data import Sample
from lcbhd.inference.detector import Detector


def size(model: torch.nn.Module, run: Callable[[], object]) -> tuple[int, float]:
    """Parameters, and the GFLOPs of `run`: twice its convolutions' and products' multiply-adds."""
    with FlopCounterMode(display=False) as counter:
        run()
    return sum(p.numel() for p in model.parameters()), counter.get_total_flops() / 1e9


def cost(detector: Detector, samples: Sequence[Sample]) -> dict[str, float]:
    """Millions of parameters, GFLOPs on a square image, and images a second, one by one.

    The speed is the median over up to a second of these samples, with resizing and NMS.
    """
    square, seconds = cv2.resize(samples[0].image(), (detector.card.imgsz,) * 2), list[float]()
    as_it_is = Detector(detector.model, replace(detector.card, scale=None))
    parameters, gflops = size(detector.model, lambda: as_it_is(square))
    for sample in takewhile(lambda _: sum(seconds) < 1, samples[:50]):
        image, started = sample.image(), time.perf_counter()
        detector(image)
        seconds.append(time.perf_counter() - started)
    fps = 1 / statistics.median(seconds)
    return {"params": round(parameters / 1e6, 3), "gflops": round(gflops, 3), "fps": round(fps, 2)}
