"""Size, FLOPs and latency of each model, prepared as `predict` prepares it: 640 px, batch 1.

Class counts are those of the papers' tables: 10 for LCB-Net, 1 for HD-BSNet.
"""

import statistics
from functools import partial

import torch
from common import milliseconds, parse, save, show

from lcbhd.inference.cost import size
from lcbhd.yolo import build_model

FAMILIES = [  # each is timed against its first member
    [("yolov8n", {}), ("lcb-net-n", {}), ("lcbhd-n", {})],
    [
        ("yolov8s", {}),
        ("lcb-net-s", {}),
        ("lcbhd-s", {}),
        ("lcb-net-s", {"sdm": False, "cbam": False, "box_loss": "ciou"}),
        ("lcb-net-s", {"cbam": False, "box_loss": "ciou"}),
        ("lcb-net-s", {"box_loss": "ciou"}),
        ("lcb-net-s", {"layers": 1}),
        ("lcb-net-s", {"layers": 3}),
        ("lcb-net-s", {"bidirectional": True}),
    ],
    [
        ("yolo11n-p2", {}),
        ("yolo11n", {}),
        ("hd-bsnet-yolo11n", {}),
        ("hd-bsnet-yolo11n", {"wiring": "released"}),
    ],
]


@torch.no_grad()
def compare(family, rounds=12):
    """The models take turns, so that a slow spell of the machine falls on all of them."""
    image = torch.rand(1, 3, 640, 640).to(memory_format=torch.channels_last)
    rows, runs = [], []
    for name, switches in family:
        classes = 1 if "yolo11" in name else 10
        model = build_model(name, classes, **switches)
        model.freeze([str(number) for number in range(classes)])
        parameters, gflops = size(model, partial(model, image))
        rows.append(
            {"model": name, "switches": switches, "parameters": parameters, "gflops": gflops}
        )
        runs.append(partial(model, image))
    turns = [[milliseconds(run) for run in runs] for _ in range(rounds)]
    times = [statistics.median(column) for column in zip(*turns, strict=True)]
    for row, ms in zip(rows, times, strict=True):
        yield row | {"ms": ms, "against": family[0][0], "ratio": ms / times[0]}


if __name__ == "__main__":
    options = parse(__doc__)
    rows = [show(row) for family in FAMILIES for row in compare(family)]
    if options.save:
        save(options.save, {"threads": torch.get_num_threads(), "models": rows})
