"""CPU time of scoring against pycocotools, and the time and memory of slicing.

`scoring` takes COCO truth and results, or else generates dense scenes. `slicing` takes weights.
`memory` scores generated detections for a test set of AI-TOD's size, as the end of a run does.
"""

import argparse
import contextlib
import io
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import lcbhd
from lcbhd.data import Dataset, Sample
from lcbhd.detections import Detections, results
from lcbhd.evaluation import report


def generated(images=200, objects=70, strays=150):
    rng, truth, found = np.random.default_rng(0), [], []
    for image in range(images):
        boxes = rng.uniform([0, 0, 8, 8], [1300, 700, 60, 60], (objects + strays, 4))
        for index, box in enumerate(boxes):
            row = {"image_id": image, "category_id": int(rng.integers(1, 11))}
            near = np.abs(box + rng.normal(0, 2, 4)).round(1).tolist()
            found.append(row | {"bbox": near, "score": round(rng.random(), 6)})
            if index < objects:
                truth.append(row | {"bbox": box.tolist(), "area": box[2] * box[3], "iscrowd": 0})
    images = [
        {"id": i, "file_name": f"{i}.jpg", "width": 1360, "height": 765} for i in range(images)
    ]
    classes = [{"id": i, "name": str(i)} for i in range(1, 11)]
    return {"images": images, "categories": classes, "annotations": truth}, found


def repeated(truth, found, copies, folder):
    """The two files, with each image `copies` times."""

    def each(rows, key):
        return [row | {key: row[key] * copies + k} for k in range(copies) for row in rows]

    images = [row | {"file_name": f"{row['id']}.jpg"} for row in each(truth["images"], "id")]
    boxes = [row | {"id": i} for i, row in enumerate(each(truth["annotations"], "image_id"), 1)]
    files = folder / "truth.json", folder / "results.json"
    files[0].write_text(json.dumps(truth | {"images": images, "annotations": boxes}))
    files[1].write_text(json.dumps(each(found, "image_id")))
    return files


def by_pycocotools(truth, found):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        labels = COCO(truth)
        scorer = COCOeval(labels, labels.loadRes(str(found)), "bbox")
        scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    return {"AP": 100 * scorer.stats[0]}


def row(label, function, *arguments, **options):
    started = time.process_time()
    scores = function(*arguments, **options)
    print(f"| {label} | {time.process_time() - started:.2f} s | AP {scores['AP']:.4f} |")


def command(*arguments):
    """CPU seconds of `lcbhd ...` with its start-up, and the peak GB of any command so far."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        [sys.executable, "-m", "lcbhd", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(after[:2]) - sum(before[:2]), gigabytes(after)


def gigabytes(usage):
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def scoring(files, folder):
    data = [json.loads(file.read_text()) for file in files] or generated()
    evaluate = lcbhd.evaluate  # imports are not timed, for either
    for copies in (1, 10):
        truth, pred = repeated(*data, copies, folder)
        print(f"{copies * len(data[0]['images'])} images, {copies * len(data[1])} detections")
        row("lcbhd, from files", evaluate, truth, pred=pred)
        if copies == 1:
            row("pycocotools, from files", by_pycocotools, truth, pred)
            seconds, _ = command("eval", "--data", truth, "--pred", pred)
            print(f"| lcbhd eval, with start-up | {seconds:.2f} s | |")
        dataset = lcbhd.data.load(truth)
        case = dataset.samples, results.read(pred, dataset, dataset.samples), dataset.classes
        for protocol in lcbhd.metrics.PROTOCOLS:
            row(f"{protocol}, in memory", lcbhd.metrics.score, *case, protocol)


def memory(images, detections, folder):
    """800 px images of 25 objects, and detections with covariances, of which 50 are on objects."""
    rng = np.random.default_rng(0)

    def boxes(count):
        low = rng.uniform(0, 780, (count, 2))
        return np.c_[low, low + rng.uniform(4, 20, (count, 2))]

    def found(sample):
        near = np.tile(sample.boxes, (2, 1)) + rng.normal(0, 1, (50, 4))
        scores = np.r_[rng.random(50), rng.uniform(0.001, 0.05, detections - 50)]
        labels = np.r_[sample.labels, sample.labels, rng.integers(8, size=detections - 50)]
        every = np.r_[near, boxes(detections - 50)].astype(np.float32)
        covariance = np.tile(np.eye(4), (detections, 1, 1))
        return Detections(every, scores.astype(np.float32), labels, covariance)[np.argsort(-scores)]

    samples = [
        Sample(f"{n}", None, 800, 800, boxes(25), rng.integers(8, size=25)) for n in range(images)
    ]
    classes, splits = [*"abcdefgh"], {"test": samples}
    dataset = Dataset("generated", "aitod", classes, [*range(8)], samples, splits, protocol="aitod")
    label, protocols = f"{images} images of {detections} detections", lcbhd.metrics.PROTOCOLS
    row(label, report, dataset, "test", map(found, samples), others=protocols)
    print(f"Peak memory: {gigabytes(resource.getrusage(resource.RUSAGE_SELF)):.2f} GB")


def slicing(weights, image, side, megapixels, folder):
    tile = (
        Image.open(image)
        if image
        else Image.fromarray(lcbhd.data.scenes(1, side).samples[0].image())
    )
    for size in sorted(megapixels):
        length = round(1000 * size**0.5)
        large = Image.new("RGB", (length, length))
        for corner in np.ndindex(length // tile.width + 1, length // tile.height + 1):
            large.paste(tile, (corner[0] * tile.width, corner[1] * tile.height))
        large.save(folder / "large.jpg", quality=92)
        del large
        out = folder / f"out-{size}"
        seconds, peak = command(
            "predict", weights, folder / "large.jpg", "--out", out, "--slice", side
        )
        written = (out / results.FILE_NAME).stat().st_size / 1e6
        print(
            f"| {size:g} megapixels | {seconds:.0f} s | {peak:.2f} GB | {written:.0f} MB of JSON |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    sub = commands.add_parser("scoring")
    sub.set_defaults(function=scoring)
    sub.add_argument("files", nargs="*", type=Path, metavar="TRUTH RESULTS")
    sub = commands.add_parser("memory")
    sub.set_defaults(function=memory)
    sub.add_argument("--images", type=int, default=14_018)
    sub.add_argument("--detections", type=int, default=3000, help="in each image")
    sub = commands.add_parser("slicing")
    sub.set_defaults(function=slicing)
    sub.add_argument("weights")
    sub.add_argument("--image", help="to tile; by default a generated scene")
    sub.add_argument("--side", type=int, default=640)
    sub.add_argument("--megapixels", type=float, nargs="+", default=[10, 100])
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as scratch:
        options.pop("function")(**options, folder=Path(scratch))
