"""Test AP against minutes of training: `auto`, the `laptop` recipe and stock Ultralytics YOLO11n.

Each point is a whole run with one seed, whose schedule ends at that time.
"""

import argparse
import tempfile
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch
import yaml
from common import save, show

import lcbhd
from lcbhd.detections import LOWEST_SCORE, Detections, centre_form
from lcbhd.metrics import score


def ours(data, folder, **settings):
    scores = lcbhd.train("lcbhd-n", data, folder, device="cpu", **settings).metrics
    return {"minutes": sum(row["seconds"] for row in scores["history"]) / 60, "AP": scores["AP"]}


def as_yolo(data, folder):
    """Our training set. Ultralytics also wants a validation set, and scores it at the end."""
    for split, samples in (("train", data.split("train")), ("val", data.split("train")[:2])):
        images, labels = folder / "images" / split, folder / "labels" / split
        images.mkdir(parents=True)
        labels.mkdir(parents=True)
        for number, sample in enumerate(samples):
            (images / f"{number}{sample.source.suffix}").symlink_to(sample.source.resolve())
            boxes = centre_form(sample.boxes) / np.tile([sample.width, sample.height], 2)
            np.savetxt(labels / f"{number}.txt", np.c_[sample.labels, boxes], "%.6g")
    about = {"train": "images/train", "val": "images/val", "names": data.classes}
    (folder / "data.yaml").write_text(yaml.safe_dump(about))
    return folder / "data.yaml"


def stock(data, folder, start, minutes):
    """Ultralytics' defaults with its own time limit, on as many threads as we have."""
    from ultralytics import YOLO

    model, threads, clock = YOLO(start), torch.get_num_threads(), []
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(threads))
    for event in ("on_train_start", "on_train_epoch_end"):
        model.add_callback(event, lambda _: clock.append(time.perf_counter()))
    options = {"device": "cpu", "val": False, "plots": False, "save_dir": folder / "run"}
    model.train(data=as_yolo(data, folder), time=minutes / 60, **options)
    samples, found = data.split(data.reported), []
    for sample in samples:
        (result,) = model(sample.source, conf=LOWEST_SCORE, device="cpu", verbose=False)
        rows = result.boxes.data.numpy()
        found.append(Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(int)))
    torch.set_num_threads(threads)
    ap = score(samples, found, data.classes, default=data.protocol)["AP"]
    return {"minutes": (clock[-1] - clock[0]) / 60, "AP": ap}


def draw(rows, title, file):
    figure, ax = plt.subplots(figsize=(6, 3.6), layout="constrained")
    for name in dict.fromkeys(row["way"] for row in rows):
        points = [(row["minutes"], row["AP"]) for row in rows if row["way"] == name]
        ax.plot(*zip(*points, strict=True), "o-", label=name, clip_on=False)
    ax.set(xlabel="Minutes of training", ylabel="AP on the test set", title=title)
    ax.set(xlim=0, ylim=0)
    ax.grid(alpha=0.3)
    ax.legend(loc="center right")
    figure.savefig(file, dpi=130)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--minutes", type=float, nargs="+", default=[1, 2, 3, 5])
    parser.add_argument("--yolo", default="yolo11n.pt", help="yolo11n.yaml starts from scratch")
    parser.add_argument("--save", type=Path, metavar="FILE", help="also write the figures as JSON")
    parser.add_argument("--figure", type=Path, default=Path("peers.png"))
    options = parser.parse_args()
    data, rows = lcbhd.data.load(options.data), []
    runs = [
        (
            f"Ultralytics {options.yolo}",
            stock,
            {"start": options.yolo, "minutes": max(options.minutes)},
        ),
        *(("lcbhd, auto", ours, {"minutes": minutes}) for minutes in options.minutes),
        ("lcbhd, laptop recipe", ours, {"recipe": "laptop", "tune_every": 0}),
    ]
    lcbhd.yolo  # noqa: B018  (puts Ultralytics offline)
    for way, run, settings in runs:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(show({"way": way, **run(data, Path(folder), **settings)}))
        draw(rows, data.name, options.figure)
        if options.save:
            save(options.save, {"threads": torch.get_num_threads(), "runs": rows})
