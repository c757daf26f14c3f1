"""`lcbhd predict`: annotated images and detections.json, for an image or a folder."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from lcbhd.data.dataset import image_ids
from lcbhd.data.images import find_files, image_size, read_image
from lcbhd.detections import Detections, results
from lcbhd.drawing import annotate
from lcbhd.files import new_folder
from lcbhd.inference.detector import Detector
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError
from lcbhd.slicing import require_side

BATCH = 10_000  # detections turned into text at a time
MAX_JPEG_SIDE = 65_500


def predict(
    weights: str | Path,
    source: str | Path,
    out: str | Path | None = None,
    conf: float = 0.25,
    device: str | None = None,
    slice: int | None = None,
) -> Path:
    """Returns the folder written. Images show the boxes that score at least `conf`.

    detections.json keeps every box down to 0.001, so that scoring it gives the model's full AP.
    With `slice`, the network sees each image in overlapping squares of that many pixels.
    """
    source = Path(source).expanduser()
    if not 0 <= conf <= 1:
        raise UserError(f"conf must be from 0 to 1; got {conf}.")
    if slice is not None:
        require_side(slice)
    if not source.exists():
        raise UserError(f"{source} does not exist. Give an image or a folder of images.")
    root, files = (source, find_files(source)) if source.is_dir() else (source.parent, [source])
    if not files:
        raise UserError(f"{source} holds no images.")
    # Before anything is written.
    sides = [max(image_size(file)) for file in progress.bar(files, "Checking images")]
    detector = Detector.load(weights, device)
    card, folder = detector.card, new_folder(out, "predictions")
    names = [file.relative_to(root).as_posix() for file in files]
    ids = dict(zip(names, image_ids(names), strict=True))
    at = {"folder": "/".join(root.resolve().parts[1:][-2:])}  # splits may share file names
    waiting: deque[tuple[str, np.ndarray]] = deque()  # read, and not yet drawn
    faults = []

    def read(jobs: Iterable[tuple[str, int]]) -> Iterator[np.ndarray]:
        for name, _ in jobs:
            try:
                waiting.append((name, read_image(root / name)))
            except UserError as error:  # damaged past its header: the others' work is not lost
                faults.append(str(error))
            else:
                yield waiting[-1][1]

    def detected() -> Iterator[Detections]:
        """Images that need no slicing share batches."""
        jobs = zip(progress.bar(names, "Detecting"), sides, strict=True)
        for large, alike in groupby(jobs, lambda job: slice is not None and job[1] > slice):
            one_by_one = partial(map, partial(detector, slice=slice))
            yield from (one_by_one if large else detector.stream)(read(alike))

    def rows() -> Iterator[list[dict[str, Any]]]:
        for found in detected():
            name, image = waiting.popleft()
            for start in range(0, len(found), BATCH):
                part = found[start : start + BATCH]
                yield [r | at for r in part.to_coco(ids[name], name, card.class_ids, card.classes)]
            found = found.above(conf)
            suffix = ".jpg" if max(image.shape) <= MAX_JPEG_SIDE else ".png"
            target = folder / (name if name.lower().endswith((".jpg", ".png")) else name + suffix)
            target.parent.mkdir(parents=True, exist_ok=True)
            annotate(image, found, card.classes).save(target, quality=92, compress_level=1)
            del image  # a large one must not be held while the next is read

    results.write(folder / results.FILE_NAME, rows())
    if faults:
        done = f"The results for the other {len(names) - len(faults)} images are in {folder}."
        raise UserError("\n".join([*faults, done]))
    return folder
