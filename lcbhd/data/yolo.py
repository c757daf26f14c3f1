"""YOLO datasets: a text file for each picture, beside it or in `labels`, with or without YAML."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from lcbhd.data.dataset import Dataset, Sample
from lcbhd.data.folders import (
    SPLITS,
    child,
    class_names,
    files_in,
    is_class_list,
    subfolders,
    words,
)
from lcbhd.data.images import SUFFIXES, find_files, image_size, path_order
from lcbhd.data.labels import Labels, Reading, class_indices, number_table
from lcbhd.errors import UserError
from lcbhd.files import read_text

LAYOUT = "YOLO (a YAML file, 'images' beside 'labels', or a text file beside each picture)"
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
    if any(not is_class_list(file) for folder in below for file in files_in(folder, ".txt")):
        return True
    return any(_is_flat(f) for top in tops or [path] for f in (top, *subfolders(top)))


def read(path: Path) -> Dataset:
    configs = [path] if path.is_file() else sorted(files_in(path, _YAML))
    if len(configs) > 1:
        raise UserError(f"{path} has several YAML files. Name one: {', '.join(map(str, configs))}.")
    reading = Reading()
    pictures, names = _from_yaml(configs[0], reading) if configs else (_from_folders(path), None)
    files = sorted({file for part in pictures.values() for file in part}, key=path_order)
    if not files:
        raise UserError(f"{path} holds no pictures.")
    root = path.parent if path.is_file() else path
    names = names or class_names(root, _label_folder(files[0].parent), child(root, "labels"))
    if not names and root.resolve().name.lower() == "coco128":  # its archive has no class names
        names = re.split("[,\n]", _COCO)
    samples = _read_samples(files, range(len(names) if names else MAX_CLASSES), reading)
    largest = max(int(sample.labels.max(initial=-1)) for sample in samples.values())
    if largest < 0:
        raise UserError(f"{path} has no boxes. Expected a 'labels' folder beside 'images'.")
    parts = [(split, samples[file]) for split, part in pictures.items() for file in part]
    classes = dict(enumerate(names or map(str, range(largest + 1))))
    dataset = reading.dataset(path, "yolo", classes, parts)
    kept = set(dataset.samples)  # in the order of their paths, which numbers them in results
    dataset.samples = [sample for sample in samples.values() if sample in kept]
    return dataset


def _image_folders(root: Path) -> list[Path]:
    if (images := child(root, "images")).is_dir():
        return [images]
    found = [child(folder, "images") for folder in subfolders(root)]
    return (
        [f for f in found if f.is_dir()] if child(child(root, "train"), "images").is_dir() else []
    )


def _is_flat(folder: Path) -> bool:
    stems = {file.stem for file in files_in(folder, ".txt")}
    return bool(stems) and any(file.stem in stems for file in files_in(folder, SUFFIXES))


def _from_folders(root: Path) -> dict[str, list[Path]]:
    """Splits from folder names, such as images/train2017 or valid/images."""
    files = [file for top in _image_folders(root) for file in find_files(top)]
    flat = [] if files else filter(_is_flat, [root, *subfolders(root)])
    pictures: dict[str, list[Path]] = {}
    for file in files or sorted(file for folder in flat for file in files_in(folder, SUFFIXES)):
        parts = (part.lower().rstrip("0123456789") for part in file.parts[len(root.parts) :])
        pictures.setdefault(next((SPLITS[p] for p in parts if p in SPLITS), "train"), []).append(
            file
        )
    return pictures


def _from_yaml(file: Path, reading: Reading) -> tuple[dict[str, list[Path]], list[str] | None]:
    """A `download:` entry, which Ultralytics would run, is ignored."""
    try:
        # BaseLoader keeps text as text: a class called "no" or "007" stays so.
        config = yaml.load(read_text(file), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{file} is not valid YAML: {error}") from None
    if not isinstance(config, dict) or not config.get("train"):
        raise UserError(f"{file} needs a 'train:' entry that names a folder of pictures.")
    names: Any = config.get("names") or None
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if names and not (isinstance(names, list) and all(isinstance(n, str) for n in names)):
        raise UserError(f"{file}: 'names' must be a list, or map 0, 1, 2, ... to names.")

    def pictures(entry: Any) -> list[Path]:
        if isinstance(entry, list):
            return [picture for item in entry for picture in pictures(item)]
        root, relative = str(config.get("path", "")), str(entry).replace("\\", "/")
        # Exports are moved about with their YAML inside; Roboflow's start with a stray "../".
        places = [file.parent / root / relative, file.parent / relative.removeprefix("../")]
        if (place := next((p for p in places if p.exists()), None)) is None:
            raise UserError(f"{file} names {entry}, but {places[0]} does not exist.")
        if place.is_dir():
            return find_files(Path(os.path.normpath(place)))
        lines = (line.replace("\\", "/") for line in words(place))
        return [Path(os.path.normpath(place.parent / line)) for line in lines]

    listed = {}
    for key in ("train", "val", "test"):
        try:
            if str(config.get(key, "")).lower() not in ("", "null", "~"):
                listed[key] = pictures(config[key])
        except UserError:
            if key != "test" or "val" not in listed:
                raise
            reading.problems.append(f"{file}: its test set is absent")  # as in many exports
    return listed, names


def _label_folder(folder: Path) -> Path:
    """For a folder of pictures: its last 'images' becomes 'labels', if there is such a folder."""
    for above in (folder, *folder.parents):
        if above.name.lower() == "images" and (labels := child(above.parent, "labels")).is_dir():
            return labels / folder.relative_to(above)
    return folder


def _read_samples(pictures: list[Path], ids: range, reading: Reading) -> dict[Path, Sample]:
    folders: dict[tuple[str, ...], dict[str, Path]] = {}
    samples, used = {}, set()
    for picture in pictures:
        if (above := picture.parts[:-1]) not in folders:
            files = files_in(_label_folder(picture.parent), ".txt")
            folders[above] = {file.stem: file for file in files if not is_class_list(file)}
        size, file = image_size(picture), folders[above].get(picture.stem)
        labels = _labels(file, size, ids) if file else Labels()  # no file: no objects
        samples[picture] = reading.sample(picture, size, labels)
        used.add(file)
    strays = {file for files in folders.values() for file in files.values()} - used
    for file in sorted(file for file in strays if file.stem.lower() not in SPLITS):
        reading.problems.append(f"{file}: there is no picture of this name")
    return samples


def _labels(file: Path, size: tuple[int, int], ids: range) -> Labels:
    text = read_text(file)
    text = text if "." in text else _DECIMAL_COMMA.sub(".", text)  # fractions have no thousands
    table, where = number_table(file, text, "'class x y width height'", 5)
    edges = np.array([*size, *size], np.float64)
    boxes = (table[:, 1:] * edges) @ _CORNERS
    if np.count_nonzero(boxes < 0) or np.count_nonzero(boxes > edges):
        if (pixels := table[:, 1:] > 1.5).any():  # rounding overshoots 1 a little; pixels, by far
            place = where(int(pixels.any(1).argmax()))
            raise UserError(f"{place}: coordinates must be fractions of the picture, not pixels.")
        inside = boxes.clip(0, edges)
        boxes = np.where(abs(boxes - inside) < 0.01, inside, boxes)  # only rounded past the edge
    return Labels(boxes, class_indices(table[:, 0], ids, where), where)
