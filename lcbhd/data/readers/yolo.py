"""YOLO datasets: a text file for each image, beside it or in `labels`, with or without YAML."""

import os
import re
from collections import Counter
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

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
    named_split,
    opening,
    places,
    split_below,
    split_of,
    subfolders,
    words,
)
from lcbhd.data.readers.locating import Locator
from lcbhd.data.readers.orphans import account, mostly_xml
from lcbhd.data.readers.shapes import expecting
from lcbhd.data.readers.yolo_rows import RowReader
from lcbhd.data.sample import Sample
from lcbhd.files import read_text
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
        files = (
            f
            for top in _image_folders(path)
            for f in find_files(child(top.parent, "labels"), (".txt",))
        )
        return not any(_ROW.match(opening(file)) for file in files)
    return "voc" in others and not _configs(path) and mostly_xml(path)


def _configs(folder: Path) -> list[Path]:
    files = sorted(files_in(folder, _YAML))
    return [file for file in files if re.search(rb"(?m)^\W*train\W", file.read_bytes())]


def read(path: Path) -> Dataset:
    configs = [path] if path.is_file() else _configs(path) or sorted(files_in(path, _YAML))
    if len(configs) > 1:
        raise UserError(f"{path} has several YAML files. Name one: {', '.join(map(str, configs))}.")
    builder = DatasetBuilder()
    config = _config(configs[0]) if configs else {}
    images = _from_yaml(configs[0], config, builder) if configs else _from_folders(path, builder)
    files = sorted({file for part in images.values() for file in part}, key=path_order)
    if not files:
        raise UserError(f"{path} holds no images.")
    root = path.parent if path.is_file() else path
    names = config.get("names") or class_names(
        root, _label_folder(files[0].parent)[1], child(root, "labels")
    )
    if not names and root.resolve().name.lower() == "coco128":  # its archive has no class names
        names = re.split("[,\n]", _COCO)
    rows = RowReader(range(len(names) if names else MAX_CLASSES), config.get("kpt_shape"))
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
    if child(root, "images").is_dir():
        return [child(f, "images") for _, f in places(root, lambda f: child(f, "images").is_dir())]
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


def _config(file: Path) -> dict[str, Any]:
    """With `names` as a list, and `kpt_shape` as a count. A `download:` entry is never run."""
    try:
        # BaseLoader keeps text as text: a class called "no" or "007" stays so.
        config = yaml.load(read_text(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{file} is not valid YAML: {error}") from None
    if not isinstance(config, dict) or not config.get("train"):
        raise UserError(f"{file} needs a 'train:' entry that names a folder of images.")
    names: Any = config.get("names") or None
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if names and not (isinstance(names, list) and all(isinstance(n, str) for n in names)):
        raise UserError(f"{file}: 'names' must be a list, or map 0, 1, 2, ... to names.")
    with expecting(file, "'kpt_shape: [POINTS, 2 or 3]'"):
        points, numbers = map(int, config.get("kpt_shape") or (0, 0))
    pose = points * numbers if "kpt_shape" in config else None
    return config | {"names": names, "kpt_shape": pose}


def _from_yaml(
    file: Path, config: dict[str, Any], builder: DatasetBuilder
) -> dict[str, list[Path]]:
    meant: dict[Path, tuple[str, ...]] = {}
    listed: dict[str, list[Path]] = {}
    lines: list[tuple[Path, str | None, str]] = []
    for split in ("train", "val", "test"):
        values = [value for key, value in config.items() if named_split(key) == split]
        entries = [str(e) for value in values for e in (value if type(value) is list else [value])]
        for entry in (entry for entry in entries if entry.lower() not in ("", "null", "~")):
            place = _place(file, str(config.get("path", "")), entry, builder)
            parts = PureWindowsPath(entry).parts
            if place and meant.setdefault(place, parts) != parts:  # day1/images and day2/images
                place = None
            if place is None and split == "test" and "val" in listed:
                builder.report("no-test-set", file)  # as in many exports
            elif place is None:
                raise UserError(
                    f"{file} names {entry}, but {entry} does not exist here. Edit its '{split}:' "
                    "line to give the images' folder, starting from the YAML file's own."
                )
            else:
                listed.setdefault(split, []).extend(find_files(place))
                lines += [
                    (place, split, line) for line in (words(place) if place.is_file() else [])
                ]
    # A list's lines start from its folder. Those of CVAT or of another machine do not.
    paths = [Path(os.path.normpath(at.parent / line.replace("\\", "/"))) for at, _, line in lines]
    if not all(map(os.path.isfile, paths)):
        there = zip(lines, paths, map(os.path.isfile, paths), strict=True)
        known = [(at, None, str(p.absolute()) if ok else line) for (at, _, line), p, ok in there]
        paths = Locator(file.parent, builder).locate(known)
        if not file.is_absolute():  # as the folders' images are named
            paths = [Path(os.path.relpath(path)) if path.is_file() else path for path in paths]
    for (_, own, _), path in zip(lines, paths, strict=True):
        listed[str(own)].append(path)
    return listed


def _place(file: Path, root: str, entry: str, builder: DatasetBuilder) -> Path | None:
    """The folder or list that an entry means. Exports are moved about with their YAML inside."""
    written = PureWindowsPath(entry)  # which knows both kinds of slash
    literal = file.parent / root.replace("\\", "/") / entry.replace("\\", "/")
    literal, parts = Path(os.path.normpath(literal)), written.parts[bool(written.anchor) :]
    # The ends of a path from elsewhere that lie beside the file: val/images, but not its images.
    ends = (
        (Path(os.path.normpath(file.parent.joinpath(*parts[at:]))), parts[:at])
        for at in range(len(parts) if written.anchor or ".." in parts else 1)
        if ".." not in parts[at:] and not split_of(*parts[:at][-1:])
    )
    near, lost = next(((end, lost) for end, lost in ends if end.exists()), (None, ()))
    if near is None or (literal.exists() and literal.samefile(near)):
        return literal if literal.exists() else None
    if literal.exists():  # Roboflow's entries start with a stray "../"
        first, second = (near, literal) if lost == ("..",) and not root else (literal, near)
        builder.report("two-places", file, entry, first, second)
        return first
    if set(lost) - {".."}:
        builder.report("moved-path", file, entry, near)
    return near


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
