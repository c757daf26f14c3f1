"""Detections for other programs, as one text file for each image."""

from collections import Counter
from pathlib import PurePosixPath

import numpy as np

from lcbhd.data.classes import by_name
from lcbhd.data.readers.visdrone import CLASSES
from lcbhd.detections.boxes import centre_form, coco_boxes
from lcbhd.detections.detections import Detections
from lcbhd.runtime.errors import UserError

FOLDERS = {"visdrone": "visdrone", "yolo": "labels"}  # by format


def file_name(format: str, image: str) -> str:
    return str(FOLDERS[format] / PurePosixPath(image).with_suffix(".txt"))


def require_own_names(format: str, images: list[str]) -> None:
    uses = Counter(file_name(format, image).casefold() for image in images)
    if alike := [image for image in images if uses[file_name(format, image).casefold()] > 1]:
        raise UserError(
            f"--format {format} names each file after its image, so {', '.join(alike[:4])} "
            "would share files. Rename them."
        )


def visdrone(found: Detections, classes: list[str], class_ids: list[int]) -> str:
    """Best first, with every digit. VisDrone's classes get its numbers, whatever the labels had."""
    official = by_name(classes, CLASSES) + 1
    ids = (official if official.all() else np.array(class_ids))[found.labels]
    rows = zip(coco_boxes(found.boxes).tolist(), found.scores.tolist(), ids, strict=True)
    return "".join(f"{','.join(map(str, box))},{score},{id},-1,-1\n" for box, score, id in rows)


def yolo(found: Detections, width: int, height: int) -> str:
    """As labels are, so without scores: the class's index, and the box in parts of the image."""
    rows = zip(found.labels, centre_form(found.boxes) / ([width, height] * 2), strict=True)
    return "".join(f"{label} {' '.join(f'{x:.8f}' for x in box)}\n" for label, box in rows)
