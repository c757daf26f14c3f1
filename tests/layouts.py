"""Writes a small dataset in each layout, by plain string formatting."""

import json

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 64, 32
NAMES = ["ant", "bee", "cat"]


def save_image(path, size=(WIDTH, HEIGHT), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size).save(path, **options)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def xml(rows, size=(WIDTH, HEIGHT), extra=""):
    objects = "".join(
        f"<object><name>{NAMES[c]}</name>{extra}<bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
        f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>\n"
        for c, x, y, w, h in rows
    )
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation>{sides}\n{objects}</annotation>\n"


def coco(truth, ids=(0, 5, 90), names=NAMES):
    size = {"width": WIDTH, "height": HEIGHT}
    return {
        "images": [{"id": 7 * int(stem), "file_name": f"{stem}.jpg", **size} for stem in truth],
        "categories": [{"id": i, "name": name} for i, name in zip(ids, names, strict=True)][::-1],
        "annotations": [
            {"image_id": 7 * int(stem), "category_id": ids[c], "bbox": box}
            for stem, rows in truth.items()
            for c, *box in rows
        ],
    }


def labelme(rows, name):
    shapes = [
        {"label": NAMES[c], "points": [[x + w, y], [x, y + h]], "shape_type": "rectangle"}
        for c, x, y, w, h in rows
    ]
    content = {"shapes": shapes, "imagePath": name, "imageWidth": WIDTH, "imageHeight": HEIGHT}
    return json.dumps({"version": "5.4.1"} | content, indent=1)


def task(name, *values):
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    results = [{"id": f"r{n}", **size, "value": value} for n, value in enumerate(values)]
    return {"id": 1, "annotations": [{"result": results}], "data": {"image": name}}


def percent(c, x, y, w, h):
    across, down = 100 / WIDTH, 100 / HEIGHT
    box = {"x": x * across, "y": y * down, "width": w * across, "height": h * down}
    return box | {"rotation": 0, "rectanglelabels": [NAMES[c]]}


def one_file(form, images):
    """For the formats that have one. `images` has rows by the path that the file is to write."""
    if form == "coco":
        content = coco({str(n): rows for n, rows in enumerate(images.values(), 1)})
        for image, name in zip(content["images"], images, strict=True):
            image["file_name"] = name
        return json.dumps(content, indent=1)
    if form == "label-studio":
        tasks = [task(name, *(percent(*row) for row in rows)) for name, rows in images.items()]
        return json.dumps(tasks, indent=1)
    lines = []
    for name, rows in images.items():
        corners = [(x, y, x + w, y + h, NAMES[c]) for c, x, y, w, h in rows]
        if form == "csv":
            lines += [",".join(map(str, [name, *row])) for row in corners or [[""] * 5]]
        else:
            box = '<box xtl="{}" ytl="{}" xbr="{}" ybr="{}" label="{}"/>'
            lines.append(f'<image name="{name}" width="{WIDTH}" height="{HEIGHT}">')
            lines += [*(box.format(*row) for row in corners), "</image>"]
    if form == "csv":
        return "\n".join(["image_path,xmin,ymin,xmax,ymax,label", *lines, ""])
    return "\n".join(['<?xml version="1.0"?>', "<annotations>", *lines, "</annotations>"])


ONE_FILE = {"coco": "a.json", "csv": "a.csv", "cvat": "a.xml", "label-studio": "a.json"}


def text(form, rows):
    line = {
        "visdrone": lambda c, x, y, w, h: f"{x},{y},{w},{h},1,{c + 1},0,0",
        "widerperson": lambda c, x, y, w, h: f"{c + 1} {x} {y} {x + w} {y + h}",
        "dota": lambda c, x, y, w, h: (
            f"{x + w / 2} {y} {x + w} {y + h / 2} {x + w / 2} {y + h} {x} {y + h / 2} {NAMES[c]} 0"
        ),
        "polygons": lambda c, x, y, w, h: (
            f"{c} {x / WIDTH} {y / HEIGHT} {(x + w) / WIDTH} {y / HEIGHT} "
            f"{(x + w) / WIDTH} {(y + h) / HEIGHT} {x / WIDTH} {(y + h) / HEIGHT}"
        ),
        "yolo": lambda c, x, y, w, h: (
            f"{c} {(x + w / 2) / WIDTH} {(y + h / 2) / HEIGHT} {w / WIDTH} {h / HEIGHT}"
        ),
    }[form]
    top = {"widerperson": f"{len(rows)}\n", "dota": "imagesource:GoogleEarth\ngsd:0.146\n"}
    return top.get(form, "") + "".join(line(*row) + "\n" for row in rows)


# Rows of (class, left, top, width, height) by stem. The first image has no objects.
_rng = np.random.default_rng(0)
TRUTH = {
    f"{n + 1:06}": _rng.integers([0, 0, 0, 2, 2], [3, 40, 16, 20, 16], (n, 5)).tolist()
    for n in range(6)
}


LAYOUTS = {  # format, and where images and labels go
    "visdrone": ("visdrone", "images/{}.jpg", "annotations/{}.txt"),
    "visdrone, flat": ("visdrone", "{}.jpg", "{}.txt"),
    "widerperson": ("widerperson", "Images/{}.jpg", "Annotations/{}.jpg.txt"),
    "yolo": ("yolo", "images/{}.jpg", "labels/{}.txt"),
    "yolo, flat": ("yolo", "{}.jpg", "{}.txt"),
    "yolo, beside the images": ("yolo", "images/{}.jpg", "images/{}.txt"),
    "darknet": ("yolo", "obj_train_data/{}.jpg", "obj_train_data/{}.txt"),
    "voc": ("voc", "VOCdevkit/VOC2007/JPEGImages/{}.jpg", "VOCdevkit/VOC2007/Annotations/{}.xml"),
    "voc, flat": ("voc", "{}.JPG", "{}.XML"),
    "voc, beside the images": ("voc", "images/{}.jpg", "images/{}.xml"),
    "voc, in labels": ("voc", "images/{}.jpg", "labels/{}.xml"),
    "coco": ("coco", "images/{}.jpg", "annotations/instances.json"),
    "coco, flat": ("coco", "{}.jpg", "_annotations.coco.json"),
    "polygons": ("yolo", "images/{}.jpg", "labels/{}.txt"),
    "dota": ("dota", "images/{}.jpg", "labelTxt/{}.txt"),
    "dota, nested": ("dota", "images/part1/{}.jpg", "labelTxt-v1.0/labelTxt/{}.txt"),
    "labelme": ("labelme", "{}.jpg", "{}.json"),
    "labelme, apart": ("labelme", "photos/{}.jpg", "annotations/{}.json"),
    "csv": ("csv", "images/{}.jpg", "labels.csv"),
    "csv, flat": ("csv", "{}.jpg", "_annotations.CSV"),
    "cvat": ("cvat", "images/{}.jpg", "annotations.xml"),
    "label-studio": ("label-studio", "images/{}.jpg", "project-1.json"),
    "coco, from cvat": ("coco", "images/default/{}.jpg", "annotations/instances_default.json"),
}


def build(root, layout, truth):
    form, images, labels = LAYOUTS[layout]
    for stem, rows in truth.items():
        save_image(root / images.format(stem))
        if form == "labelme":
            write(root / labels.format(stem), labelme(rows, f"..\\photos\\{stem}.jpg"))
        elif form not in ONE_FILE:
            kind = "polygons" if layout == "polygons" else form
            write(root / labels.format(stem), xml(rows) if form == "voc" else text(kind, rows))
    if form in ONE_FILE:
        write(root / labels, one_file(form, {f"{stem}.jpg": rows for stem, rows in truth.items()}))
    if form == "yolo":
        write(root / ("classes.txt" if layout == "yolo" else "obj.names"), "\n".join(NAMES))
    return root


def rows_of(dataset):
    return {
        s.name[:6]: np.column_stack([s.labels, s.boxes[:, :2], s.boxes[:, 2:] - s.boxes[:, :2]])
        .round(3)
        .tolist()
        for s in dataset.samples
    }


def stems(dataset):
    return {split: [s.name[:-4] for s in part] for split, part in dataset.splits.items()}
