"""CPU time to read each format's labels, with every image's header; memory for a large image.

Each format is as crowded as its benchmark; YOLO is as crowded as VisDrone.
"""

import argparse
import io
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from lcbhd.data import load
from lcbhd.data.images import read_image

BOXES = {"visdrone": 54, "yolo": 54, "widerperson": 30, "coco": 25, "voc": 3, "csv": 25, "dota": 67}
SIDE = 800
OBJECT = (
    "<object><name>car</name><pose>Unspecified</pose><truncated>0</truncated><difficult>0"
    "</difficult><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    "</object>\n"
)


def label_text(form, boxes):
    if form == "visdrone":
        return "".join(f"{x},{y},{w},{h},1,4,0,0\n" for x, y, w, h in boxes)
    if form == "yolo":
        rows = ([x + w / 2, y + h / 2, w, h] for x, y, w, h in boxes)
        return "".join(f"3 {' '.join(f'{v / SIDE:.6f}' for v in row)}\n" for row in rows)
    if form == "dota":
        corners = ((x, y, x + w, y, x + w, y + h, x, y + h) for x, y, w, h in boxes)
        return "".join(f"{' '.join(map(str, row))} car 0\n" for row in corners)
    if form == "csv":
        return "".join(f"IMAGE,{x},{y},{x + w},{y + h},car\n" for x, y, w, h in boxes)
    if form == "widerperson":
        return f"{len(boxes)}\n" + "".join(f"1 {x} {y} {x + w} {y + h}\n" for x, y, w, h in boxes)
    objects = "".join(OBJECT.format(x, y, x + w, y + h) for x, y, w, h in boxes)
    size = f"<size><width>{SIDE}</width><height>{SIDE}</height></size>"
    return f"<annotation>{size}\n{objects}</annotation>"


def write(root, form, images, count):
    rng = np.random.default_rng(0)
    scenes = rng.integers([0, 0, 4, 4], [700, 700, 90, 90], (100, count, 4)).tolist()
    labels = root / ("labels" if form == "yolo" else "annotations")
    labels.mkdir()
    (root / "images").mkdir()
    Image.new("RGB", (SIDE, SIDE)).save(image := io.BytesIO(), "JPEG")
    texts = [label_text(form, boxes) for boxes in scenes]
    suffix = {"widerperson": ".jpg.txt", "voc": ".xml"}.get(form, ".txt")
    for number in range(images):
        (root / f"images/{number:06}.jpg").write_bytes(image.getvalue()[:1024])  # its header
        if form not in ("coco", "csv"):
            (labels / f"{number:06}{suffix}").write_text(texts[number % 100])
    if form == "csv":
        rows = (texts[n % 100].replace("IMAGE", f"{n:06}.jpg") for n in range(images))
        (labels / "labels.csv").write_text("image,xmin,ymin,xmax,ymax,label\n" + "".join(rows))
    if form == "coco":
        size = {"width": SIDE, "height": SIDE}
        content = {
            "images": [{"id": n, "file_name": f"{n:06}.jpg", **size} for n in range(images)],
            "categories": [{"id": 1, "name": "car"}],
            "annotations": [
                {"id": n * count + k, "image_id": n, "category_id": 1, "bbox": box, "iscrowd": 0}
                | {"area": box[2] * box[3]}
                for n in range(images)
                for k, box in enumerate(scenes[n % 100])
            ],
        }
        (labels / "labels.json").write_text(json.dumps(content))


def seconds(form, images, count):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), form, images, count)
        start = time.process_time()
        dataset = load(folder)
        spent = time.process_time() - start
    assert dataset.format == form and sum(len(s.boxes) for s in dataset.samples) == images * count
    return spent


def save_large(path):
    if path.suffix == ".tif":
        pixels = np.random.default_rng(0).integers(300, 2048, (10_000, 10_000, 3), np.uint16)
        return tifffile.imwrite(path, pixels, extratags=[(0x0112, "H", 1, 6, True)])
    (exif := Image.Exif())[0x0112] = 6
    Image.new("I;16" if path.suffix == ".png" else "RGB", (10_000, 10_000)).save(path, exif=exif)


def peak_megabytes(path):
    read_image(path)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=[*BOXES, "memory"])
    parser.add_argument("--images", type=int, default=30_000)
    parser.add_argument("--boxes", type=int, help="in each image")
    options = parser.parse_args()
    if "memory" in options.formats:  # first: a child's peak starts from its parent's
        fresh = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
        with tempfile.TemporaryDirectory() as folder, fresh:
            for name in ("colour.jpg", "16-bit.png", "16-bit-colour.tif"):
                fresh.apply(save_large, [Path(folder, name)])
                peak = fresh.apply(peak_megabytes, [Path(folder, name)])
                print(f"| 100 megapixels, {name}, on its side | {peak:.0f} MB |")
    for form in (form for form in options.formats if form != "memory"):
        count = options.boxes or BOXES[form]
        few, many = (seconds(form, n, count) for n in (options.images // 10, options.images))
        print(
            f"| {form} | {options.images:,} images | {options.images * count:,} boxes "
            f"| {many:.1f} s | {many / few:.1f} × a tenth |"
        )
