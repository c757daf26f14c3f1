"""YOLO datasets: a text file for each image, beside it or in `labels`, with or without YAML."""

import os
import re
from collections import Counter
from pathlib import Path

from lcbhd.data.checks import Labels
from lcbhd.data.dataset import Dataset, DatasetBuilder
from lcbhd.data.images import SUFFIXES, find_files, path_order
from lcbhd.data.readers.folders import (
    child,
    class_names,
    files_in,
    is_class_list,
    is_flat,
    listed_stems,
    opening,
    split_below,
    split_folders,
    split_of,
    subfolders,
)
from lcbhd.data.readers.orphans import account, mostly_xml
from lcbhd.data.readers.yolo.config import Config, read_config
from lcbhd.data.readers.yolo.rows import RowReader
from lcbhd.data.sample import Sample
from lcbhd.runtime.errors import UserError

MAX_CLASSES = 10_000
_YAML = (".yaml", ".yml")
_ROW = re.compile(r"\s*\d+( +[01]\.\d+){4}")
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
    if _configs(path):
        return True
    tops = _image_folders(path)
    labels = [child(top.parent, "labels") for top in tops]
    below = (f for top in labels for f in (top, *subfolders(top)))
    apart = any(not is_class_list(file) for folder in below for file in files_in(folder, ".txt"))
    beside = (is_flat(f, ".txt") for top in tops or [path] for f in (top, *subfolders(top)))
    return apart or any(beside)


def gives_way(path: Path, others: list[str]) -> bool:
    """Whether a folder that may be YOLO's is better read in one of these other formats."""
    if "dota" in others:  # whose text files lie as YOLO's do, and Roboflow adds a YAML file
        labels = (child(top.parent, "labels") for top in _image_folders(path))
        return not any(_ROW.match(opening(f)) for top in labels for f in find_files(top, (".txt",)))
    return "voc" in others and not _configs(path) and mostly_xml(path)


def _configs(folder: Path) -> list[Path]:
    files = sorted(files_in(folder, _YAML))
    return [file for file in files if re.search(rb"(?m)^\W*train\W", file.read_bytes())]


def read(path: Path) -> Dataset:
    configs = [path] if path.is_file() else _configs(path) or sorted(files_in(path, _YAML))
    if len(configs) > 1:
        raise UserError(f"{path} has several YAML files. Name one: {', '.join(map(str, configs))}.")
    builder = DatasetBuilder()
    images, names, pose = (
        read_config(configs[0], builder) if configs else Config(_from_folders(path, builder))
    )
    files = sorted({file for part in images.values() for file in part}, key=path_order)
    if not files:
        raise UserError(f"{path} holds no images.")
    root = path.parent if path.is_file() else path
    names = names or class_names(root, _label_folder(files[0].parent)[1], child(root, "labels"))
    if not names and root.resolve().name.lower() == "coco128":  # its archive has no class names
        names = re.split("[,\n]", _COCO)
    rows = RowReader(range(len(names) if names else MAX_CLASSES), pose)
    samples, read_from, tops = _read_samples(files, rows, builder)
    rows.finish()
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
        beside = (folder for _, folder in split_folders(root) if child(folder, "labels").is_dir())
        return [images, *(child(folder, "images") for folder in beside)]
    found = [f for folder in subfolders(root) if (f := child(folder, "images")).is_dir()]
    names = [f.parent.name.lower() for f in found]  # a lone one is a wrapper, whatever its name
    return found if "train" in names or (len(names) > 1 and split_of(*names)) else []


def _from_folders(root: Path, builder: DatasetBuilder) -> dict[str, list[Path]]:
    """Splits from folder names, such as images/train2017, and from lists, such as val.txt."""
    files = [file for top in _image_folders(root) for file in find_files(top)]
    flat = [] if files else [f for f in (root, *subfolders(root)) if is_flat(f, ".txt")]
    files = files or sorted(file for folder in flat for file in files_in(folder, SUFFIXES))
    # A folder that holds every image sets none apart, whatever its name.
    top = Path(os.path.commonpath({file.parent for file in files} or [""]))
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


def _label_folder(folder: Path) -> tuple[Path, Path]:
    """Its last 'images' as 'labels', if there is such a folder, and the images' place in that."""
    for above in (folder, *folder.parents):
        if above.name.lower() == "images" and (labels := child(above.parent, "labels")).is_dir():
            return labels, labels / folder.relative_to(above)
    return folder, folder


def _read_samples(
    images: list[Path], rows: RowReader, builder: DatasetBuilder
) -> tuple[dict[Path, Sample], dict[Sample, Path], list[Path]]:
    """Each image's sample, each sample's label file, and the folders that hold the labels."""
    folders: dict[tuple[str, ...], dict[str, Path]] = {}
    samples, read_from, tops = {}, {}, set()
    for image in images:
        if (above := image.parts[:-1]) not in folders:
            top, folder = _label_folder(image.parent)
            folders[above] = {f.stem: f for f in files_in(folder, ".txt") if not is_class_list(f)}
            tops.add(top)
        (size, _), file = builder.header(image), folders[above].get(image.stem)
        labels = rows.labels(file, size) if file else Labels()  # no file: no objects
        samples[image] = sample = builder.sample(image, size, labels)
        if file:
            read_from[sample] = file
    return samples, read_from, sorted(tops)
