"""SIRST (Dai, Wu, Zhou and Barnard, 2021): infrared targets a few pixels wide, as masks."""

from pathlib import Path

import cv2
import numpy as np

from lcbhd.data.dataset import Dataset, DatasetBuilder
from lcbhd.data.images import find_files, image_size, read_image
from lcbhd.data.readers.folders import child, places, words
from lcbhd.data.sample import Sample
from lcbhd.data.splits import by_name
from lcbhd.runtime.errors import UserError

_LISTS = {"train": "train.txt", "tune": "val.txt", "test": "test.txt"}


def recognises(path: Path) -> bool:
    return bool(places(path, _has_masks))


def _has_masks(folder: Path) -> bool:
    return child(folder, "images").is_dir() and any(child(folder, "masks").glob("*_pixels0.png"))


def read(path: Path) -> Dataset:
    """A box for each blob of a mask. The XML files give one box an image, so they are not read."""
    parts = [
        (split, _sample(file, child(folder, "masks")))
        for split, folder in places(path, _has_masks)
        for file in find_files(child(folder, "images"))
    ]
    if not (lists := child(path, "idx_427")).is_dir():
        return DatasetBuilder().dataset(path, "sirst", {1: "target"}, parts, "SIRST", by_name)
    samples = {Path(sample.name).stem: sample for _, sample in parts}
    splits = {split: _listed(child(lists, name), samples) for split, name in _LISTS.items()}
    return Dataset("SIRST", "sirst", ["target"], [1], list(samples.values()), splits, True)


def _sample(image: Path, masks: Path) -> Sample:
    size, mask = image_size(image), read_image(masks / f"{image.stem}_pixels0.png")[..., 0]
    _, _, blobs, _ = cv2.connectedComponentsWithStats((mask > 127).astype(np.uint8), connectivity=8)
    corners = np.hstack([blobs[1:, :2], blobs[1:, :2] + blobs[1:, 2:4]])  # blob 0 is the ground
    boxes = corners * np.tile(np.divide(size, mask.shape[::-1]), 2)  # Misc_111's mask is larger
    labels = np.zeros(len(boxes), np.int64)
    return Sample(image.name, image, *size, boxes.astype(np.float32), labels)


def _listed(file: Path, samples: dict[str, Sample]) -> list[Sample]:
    stems = words(file)
    if missing := [stem for stem in stems if stem not in samples]:
        raise UserError(f"{file} lists {missing[0]}, but there is no such image.")
    return [samples[stem] for stem in stems]
