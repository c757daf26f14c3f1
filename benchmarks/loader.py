"""CPU time for one training sample of the `paper` recipe, beside stock Ultralytics' loader.

A dataset's images are linked over and over, until there are as many as VisDrone trains on. Both
loaders read them in one shuffled order, in turns of one batch, on one thread.
"""

import argparse
import random
import tempfile
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from common import show

import lcbhd.yolo  # first, to keep Ultralytics offline

# isort: split
from ultralytics.cfg import get_cfg
from ultralytics.data import build_yolo_dataset

from lcbhd.detections import centre_form
from lcbhd.recipes import RECIPES
from lcbhd.yolo.dataset import TrainingSet
from lcbhd.yolo.environment import quiet

IMAGES, WARM_UP, BATCHES = 6471, 10, 60


def linked(samples, folder):
    """IMAGES samples, which are also a YOLO folder."""
    (folder / "images").mkdir()
    (folder / "labels").mkdir()
    for index, sample in enumerate(islice(cycle(samples), IMAGES)):
        link = folder / "images" / f"{index:05}{sample.source.suffix}"
        link.symlink_to(sample.source.resolve())
        boxes = centre_form(sample.boxes) / ([sample.width, sample.height] * 2)
        np.savetxt(folder / f"labels/{index:05}.txt", np.column_stack([sample.labels, boxes]), "%g")
        yield replace(sample, name=link.name, source=link)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a dataset's folder, such as VisDrone's")
    dataset, recipe = lcbhd.data.load(parser.parse_args().data), RECIPES["paper"]
    args = get_cfg(overrides={"imgsz": recipe.imgsz, "batch": recipe.batch})
    data = {"names": dict(enumerate(dataset.classes)), "channels": 3}
    with tempfile.TemporaryDirectory() as folder, quiet():
        samples = list(linked(dataset.samples, Path(folder)))
        loaders = {
            "lcbhd": TrainingSet(samples, recipe, args, data),
            "ultralytics": build_yolo_dataset(args, f"{folder}/images", recipe.batch, data),
        }
        order = random.Random(0).sample(range(IMAGES), (WARM_UP + BATCHES) * recipe.batch)
        seconds = {name: [] for name in loaders}
        for batch in np.reshape(order, (-1, recipe.batch)).tolist():
            for name, loader in loaders.items():
                started = time.process_time()
                loader.collate_fn([loader[index] for index in batch])
                seconds[name].append(time.process_time() - started)
    ours, theirs = (float(np.mean(s[WARM_UP:])) * 1e3 / recipe.batch for s in seconds.values())
    show({"lcbhd_ms": ours, "ultralytics_ms": theirs, "ratio": ours / theirs})


if __name__ == "__main__":
    main()
