"""YOLO datasets: a text file for each image, beside it or in `labels`, with or without YAML."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from lcbhd.data.checks import Labels
from lcbhd.data.dataset import Dataset, DatasetBuilder
from lcbhd.data.images import SUFFIXES, find_files, image_size, path_order
from lcbhd.data.readers.folders import (
    child,
    class_names,
    files_in,
    is_class_list,
    is_flat,
    listed_stems,
    split_below,
    split_of,
    subfolders,
    words,
)
from lcbhd.data.readers.labels import class_indices, number_table
from lcbhd.data.readers.orphans import account, mostly_xml
from lcbhd.data.sample import Sample
from lcbhd.files import read_text
from lcbhd.runtime.errors import UserError

LAYOUT = "YOLO (a YAML file, 'images' beside 'labels', or a text file beside each image)"
MAX_CLASSES = 10_000
_YAML = (".yaml", ".yml")
_CORNERS = np.kron([[1, 1], [-0.5, 0.5]], np.eye(2))  # from centre and size
_DECIMAL_COMMA = re.compile(r'(?<=[ \t;"]\d),(?=\d)')
_COCO = """person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant
stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,backpack
umbrella,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,baseball glove
skateboard,surfboard,tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,banana,apple
sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,potted plant,bed,dining table
toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,oven,toaster,sink,refrigerator,book
clock,vase,scissors,teddy bear,hair drier,toothbrush"""


def recognises(path: Path) -> bool:
    if path.is_file():
        return path.suffix.lower() in _YAML
    if any(re.search(rb"(?m)^\W*train\W", file.read_bytes()) for file in files_in(path, _YAML)):
        return True
    tops = _image_folders(path)
    labels = [child(top.parent, "labels") for top in tops]
    below = (f for top in labels for f in (top, *subfolders(top)))
    apart = any(not is_class_list(file) for folder in below for file in files_in(folder, ".txt"))
    beside = (is_flat(f, ".txt") for top in tops or [path] for f in (top, *subfolders(top)))
    return (apart or any(beside)) and not mostly_xml(path)


def read(path: Path) -> Dataset:
    configs = [path] if path.is_file() else sorted(files_in(path, _YAML))
    if len(configs) > 1:
        raise UserError(f"{path} has several YAML files. Name one: {', '.join(map(str, configs))}.")
    builder = DatasetBuilder()
    images, names = (
        _from_yaml(configs[0], builder) if configs else (_from_folders(path, builder), None)
    )
    files = sorted({file for part in images.values() for file in part}, key=path_order)
    if not files:
        raise UserError(f"{path} holds no images.")
    root = path.parent if path.is_file() else path
    names = names or class_names(root, _label_folder(files[0].parent)[1], child(root, "labels"))
    if not names and root.resolve().name.lower() == "coco128":  # its archive has no class names
        names = re.split("[,\n]", _COCO)
    ids = range(len(names) if names else MAX_CLASSES)
    samples, read_from, tops = _read_samples(files, ids, builder)
    parts = [(split, samples[file]) for split, part in images.items() for file in part]
    if path.is_dir():  # around a YAML file that is named alone, anything may lie
        tops = [path, *(top for top in tops if not top.is_relative_to(path))]
    parts = account(tops, ".txt", parts, read_from, builder)
    largest = max(int(sample.labels.max(initial=-1)) for sample in samples.values())
    if largest < 0:
        raise UserError(f"{path} has no boxes. Expected a 'labels' folder beside 'images'.")
    classes = dict(enumerate(names or map(str, range(largest + 1))))
    dataset = builder.dataset(path, "yolo", classes, parts)
    kept = set(dataset.samples)  # in the order of their paths, which numbers them in results
    dataset.samples = [sample for sample in samples.values() if sample in kept]
    return dataset


def _image_folders(root: Path) -> list[Path]:
    if (images := child(root, "images")).is_dir():
        return [images]
    found = [f for folder in subfolders(root) if (f := child(folder, "images")).is_dir()]
    names = [f.parent.name.lower() for f in found]  # a lone one is a wrapper, whatever its name
    return found if "train" in names or (len(names) > 1 and split_of(*names)) else []


def _from_folders(root: Path, builder: DatasetBuilder) -> dict[str, list[Path]]:
    """Splits from folder names, such as images/train2017, and from lists, such as val.txt."""
    files = [file for top in _image_folders(root) for file in find_files(top)]
    flat = [] if files else [f for f in (root, *subfolders(root)) if is_flat(f, ".txt")]
    files = files or sorted(file for folder in flat for file in files_in(folder, SUFFIXES))
    # A folder that holds every image sets none apart, whatever its name.
    top = Path(*os.path.commonprefix([file.parts[:-1] for file in files]))
    lists = listed_stems(root) or listed_stems(top)
    uses = Counter(file.stem for file in files if lists)
    complete = any(split.startswith("train") for stem in uses for split in lists.get(stem, []))
    for stem in lists:
        if stem not in uses:
            builder.report("absent", root / stem)
    images: dict[str, list[Path]] = {}
    for file in files:
        splits = lists.get(file.stem, []) if lists else []
        if own := split_below(top, file):  # a list of names cannot tell namesakes apart
            splits = [own, *splits] if splits and uses[file.stem] == 1 else [own]
        if complete and not splits:
            builder.report("unlisted", file)
            continue
        for split in splits or ["train"]:
            images.setdefault(split, []).append(file)
    return images


def _from_yaml(
    file: Path, builder: DatasetBuilder
) -> tuple[dict[str, list[Path]], list[str] | None]:
    """A `download:` entry, which Ultralytics would run, is ignored."""
    try:
        # BaseLoader keeps text as text: a class called "no" or "007" stays so.
        config = yaml.load(read_text(file), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{file} is not valid YAML: {error}") from None
    if not isinstance(config, dict) or not config.get("train"):
        raise UserError(f"{file} needs a 'train:' entry that names a folder of images.")
    names: Any = config.get("names") or None
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if names and not (isinstance(names, list) and all(isinstance(n, str) for n in names)):
        raise UserError(f"{file}: 'names' must be a list, or map 0, 1, 2, ... to names.")

    def images(entry: Any) -> list[Path]:
        if isinstance(entry, list):
            return [image for item in entry for image in images(item)]
        root, relative = str(config.get("path", "")), str(entry).replace("\\", "/")
        # Exports are moved about with their YAML inside; Roboflow's start with a stray "../".
        places = [file.parent / root / relative, file.parent / relative.removeprefix("../")]
        if (place := next((p for p in places if p.exists()), None)) is None:
            raise UserError(f"{file} names {entry}, but {places[0]} does not exist.")
        if place.is_dir():
            return find_files(Path(os.path.normpath(place)))
        lines = (line.replace("\\", "/") for line in words(place))
        stray = "" if (place.parent / "data").is_dir() else "data/"  # CVAT's lines start so
        return [Path(os.path.normpath(place.parent / line.removeprefix(stray))) for line in lines]

    listed = {}
    for key in ("train", "val", "test"):
        try:
            if str(config.get(key, "")).lower() not in ("", "null", "~"):
                listed[key] = images(config[key])
        except UserError:
            if key != "test" or "val" not in listed:
                raise
            builder.report("no-test-set", file)  # as in many exports
    return listed, names


def _label_folder(folder: Path) -> tuple[Path, Path]:
    """Its last 'images' as 'labels', if there is such a folder, and the images' place in that."""
    for above in (folder, *folder.parents):
        if above.name.lower() == "images" and (labels := child(above.parent, "labels")).is_dir():
            return labels, labels / folder.relative_to(above)
    return folder, folder


def _read_samples(
    images: list[Path], ids: range, builder: DatasetBuilder
) -> tuple[dict[Path, Sample], dict[Sample, Path], list[Path]]:
    """Each image's sample, each sample's label file, and the folders that hold the labels."""
    folders: dict[tuple[str, ...], dict[str, Path]] = {}
    samples, read_from, tops = {}, {}, set()
    for image in images:
        if (above := image.parts[:-1]) not in folders:
            top, folder = _label_folder(image.parent)
            folders[above] = {f.stem: f for f in files_in(folder, ".txt") if not is_class_list(f)}
            tops.add(top)
        size, file = image_size(image), folders[above].get(image.stem)
        labels = _labels(file, size, ids) if file else Labels()  # no file: no objects
        samples[image] = sample = builder.sample(image, size, labels)
        if file:
            read_from[sample] = file
    return samples, read_from, sorted(tops)


def _labels(file: Path, size: tuple[int, int], ids: range) -> Labels:
    text = read_text(file)
    text = text if "." in text else _DECIMAL_COMMA.sub(".", text)  # fractions have no thousands
    table, where = number_table(file, text, "'class x y width height'", 5)
    edges = np.array([*size, *size], np.float64)
    boxes = (table[:, 1:] * edges) @ _CORNERS
    if np.count_nonzero(boxes < 0) or np.count_nonzero(boxes > edges):
        if (pixels := table[:, 1:] > 1.5).any():  # rounding overshoots 1 a little; pixels, by far
            place = where(int(pixels.any(1).argmax()))
            raise UserError(f"{place}: coordinates must be fractions of the image, not pixels.")
        inside = boxes.clip(0, edges)
        boxes = np.where(abs(boxes - inside) < 0.01, inside, boxes)  # only rounded past the edge
    return Labels(boxes, class_indices(table[:, 0], ids, where), where)
