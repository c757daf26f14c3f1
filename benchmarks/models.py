"""Size, FLOPs and latency of each model: 640 px, batch 1, BatchNorm fused.

Class counts are those of the papers' tables: 10 for LCB-Net, 1 for HD-BSNet.
"""

import argparse
import timeit

import torch
from torch.utils.flop_counter import FlopCounterMode

from lcbhd import devices
from lcbhd.yolo import build_model

ROWS = [
    ("yolov8n", {}),
    ("lcb-net-n", {}),
    ("yolov8s", {}),
    ("lcb-net-s", {"sdm": False, "cbam": False, "box_loss": "ciou"}),
    ("lcb-net-s", {"cbam": False, "box_loss": "ciou"}),
    ("lcb-net-s", {"box_loss": "ciou"}),
    ("lcb-net-s", {}),
    ("lcb-net-s", {"layers": 1}),
    ("lcb-net-s", {"layers": 3}),
    ("lcb-net-s", {"bidirectional": True}),
    ("yolo11n", {}),
    ("yolo11n-p2", {}),
    ("hd-bsnet-yolo11n", {}),
    ("hd-bsnet-yolo11n", {"wiring": "released"}),
]


@torch.no_grad()
def measure(name, switches, device):
    model = build_model(name, 1 if "yolo11" in name else 10, **switches).eval().fuse(verbose=False)
    image = torch.rand(1, 3, 640, 640)
    with FlopCounterMode(display=False) as counter:
        model(image)
    model, image = (x.to(device, memory_format=torch.channels_last) for x in (model, image))
    seconds = min(timeit.repeat(lambda: model(image)[0].cpu(), number=1, repeat=8))
    millions = sum(p.numel() for p in model.parameters()) / 1e6
    label = " ".join([name, *(f"{key}={value}" for key, value in switches.items())])
    gflops = counter.get_total_flops() / 1e9
    print(f"| {label} | {millions:.3f} M | {gflops:.2f} GFLOPs | {seconds * 1e3:.0f} ms |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    device = devices.choose(parser.parse_args().device)
    for row in ROWS:
        measure(*row, device)
