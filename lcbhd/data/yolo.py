"""YOLO datasets: `images` and `labels` folders, with or without a YAML file."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from lcbhd.data.dataset import Dataset, Sample, fixed_splits
from lcbhd.data.images import find_files, image_size
from lcbhd.data.labels import Row, child, class_index, make_sample, number_lines
from lcbhd.errors import UserError
from lcbhd.files import read_text

LAYOUT = "YOLO (a YAML file, 'images' beside 'labels', or such pairs in 'train' and 'val')"
MAX_CLASSES = 10_000
_SPLIT_FOLDERS = {"train": "train", "val": "val", "test": "test"} | {
    "valid": "val",
    "validation": "val",
    "testing": "test",
}
_YAML = (".yaml", ".yml")


def recognises(path: Path) -> bool:
    if path.is_file():
        return path.suffix.lower() in _YAML
    return bool(_yaml_files(path)) or any(
        child(folder, "images").is_dir() for folder in (path, child(path, "train"))
    )


def read(path: Path) -> Dataset:
    configs = [path] if path.is_file() else _yaml_files(path)
    if len(configs) > 1:
        raise UserError(f"{path} has several YAML files. Name one: {', '.join(map(str, configs))}.")
    problems: list[str] = []
    pictures, names = _from_yaml(configs[0], problems) if configs else _from_folders(path)
    files = sorted({file for part in pictures.values() for file in part})
    if not files:
        raise UserError(f"{path} holds no pictures.")
    samples = _read_samples(files, range(len(names) if names else MAX_CLASSES), problems)
    if not any(len(sample.labels) for sample in samples.values()):
        raise UserError(f"{path} has no boxes. Expected a 'labels' folder beside 'images'.")
    names = names or [str(i) for i in range(1 + max(_largest(s) for s in samples.values()))]

    splits, own_splits = _split({key: [samples[f] for f in part] for key, part in pictures.items()})
    return Dataset(
        path.resolve().stem, "yolo", names, list(range(len(names))), list(samples.values()), splits,
        own_splits=own_splits, problems=problems,
    )  # fmt: skip


def _split(listed: dict[str, list[Sample]]) -> tuple[dict[str, list[Sample]], bool]:
    """The splits, and whether the dataset chose them. A scored picture is never trained on."""
    held_out = {key: listed[key] for key in ("val", "test") if listed.get(key)}
    # Such as COCO128's val, which is its training set, or a folder that has nothing but val.
    pool = listed.get("train") or next(iter(held_out.values()))
    held_out = {key: part for key, part in held_out.items() if not set(pool) <= set(part)}
    scored = {sample for part in held_out.values() for sample in part}
    rest = [sample for sample in dict.fromkeys(pool) if sample not in scored]
    return fixed_splits(rest, hold_out=not held_out) | held_out, bool(held_out)


def _largest(sample: Sample) -> int:
    return int(sample.labels.max(initial=0))


def _yaml_files(folder: Path) -> list[Path]:
    return sorted(f for f in folder.iterdir() if f.suffix.lower() in _YAML and f.name[0] != ".")


def _from_folders(root: Path) -> tuple[dict[str, list[Path]], list[str] | None]:
    """Splits from folder names, such as images/train2017 or valid/images."""
    images = child(root, "images")
    pictures: dict[str, list[Path]] = {}
    for top in [images] if images.is_dir() else [child(d, "images") for d in root.iterdir()]:
        for file in find_files(top):
            parts = (part.lower().rstrip("0123456789") for part in file.relative_to(root).parts)
            split = next((_SPLIT_FOLDERS[p] for p in parts if p in _SPLIT_FOLDERS), "train")
            pictures.setdefault(split, []).append(file)
    if (listing := child(root, "classes.txt")).is_file():
        return pictures, [line.strip() for line in read_text(listing).splitlines() if line.strip()]
    if root.resolve().name.lower() == "coco128":  # its archive has no class names
        from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights as Coco

        return pictures, [name for name in Coco.COCO_V1.meta["categories"][1:] if name != "N/A"]
    return pictures, None


def _from_yaml(file: Path, problems: list[str]) -> tuple[dict[str, list[Path]], list[str] | None]:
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
        lines = filter(None, map(str.strip, read_text(place).replace("\\", "/").splitlines()))
        return [Path(os.path.normpath(place.parent / line)) for line in lines]

    listed = {}
    for key in ("train", "val", "test"):
        try:
            if str(config.get(key, "")).lower() not in ("", "null", "~"):
                listed[key] = pictures(config[key])
        except UserError as error:
            if key != "test" or "val" not in listed:
                raise
            problems.append(str(error).rstrip("."))  # exports often name a test set they lack
    return listed, names


def _read_samples(pictures: list[Path], ids: range, problems: list[str]) -> dict[Path, Sample]:
    @cache
    def label_files(folder: Path) -> dict[str, Path]:
        """The label files for a folder of pictures: its last 'images' becomes 'labels'."""
        for above in (folder, *folder.parents):
            if above.name.lower() == "images":
                folder = child(above.parent, "labels") / folder.relative_to(above)
                break
        files = folder.glob("[!.]*.[tT][xX][tT]")
        return {file.stem: file for file in files if file.name != "classes.txt"}

    repeats = Counter(picture.name for picture in pictures)
    root = os.path.commonpath([picture.absolute().parent for picture in pictures])
    samples, used = {}, set()
    for picture in pictures:
        size = image_size(picture)
        labels = label_files(picture.parent).get(picture.stem)  # none: a picture with no objects
        used.add(labels)
        rows = _rows(labels, size, ids) if labels else iter(())
        name = picture.absolute().relative_to(root).as_posix()
        name = picture.name if repeats[picture.name] == 1 else name
        samples[picture] = make_sample(name, picture, size, rows, problems)
    found = {
        file for folder in {p.parent for p in pictures} for file in label_files(folder).values()
    }
    problems += [f"{file}: there is no picture of this name" for file in sorted(found - used)]
    return samples


def _rows(file: Path, size: tuple[int, int], ids: range) -> Iterator[Row]:
    for where, (label, x, y, w, h) in number_lines(file, "'class x y width height'"):
        if max(x, y, w, h) > 1.5:  # rounding overshoots 1 by a little; pixels, by far
            raise UserError(f"{where}: coordinates must be fractions of the picture, not pixels.")
        x, w, y, h = x * size[0], w * size[0], y * size[1], h * size[1]
        yield where, class_index(where, label, ids), (x - w / 2, y - h / 2, x + w / 2, y + h / 2)
