"""`lcbhd predict`: annotated images and detections.json, for an image or a folder."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lcbhd.data.dataset import image_ids
from lcbhd.data.images import image_size, read_image
from lcbhd.detections import Detections, results
from lcbhd.drawing import annotate
from lcbhd.files import write_atomically
from lcbhd.inference import folders, journal
from lcbhd.inference.detector import Detector
from lcbhd.models.weights import Card, locate
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError
from lcbhd.slicing import require_side

BATCH = 10_000  # detections turned into text at a time


class _Task(NamedTuple):
    """One image. Its results from an interrupted run still hold if none of this has changed."""

    name: str
    id: int
    side: int  # the longer one
    drawing: str
    modified: int


def predict(
    weights: str | Path,
    source: str | Path,
    out: str | Path | None = None,
    conf: float = 0.25,
    device: str | None = None,
    slice: int | None = None,
    views: int | None = None,
) -> Path:
    """Returns the folder written. Images show the boxes that score at least `conf`.

    detections.json also has the boxes with lower scores, so scoring it gives the model's full AP.
    An image far larger than the training images is cut into tiles; `slice` sets their side by hand.
    If it is interrupted, the same call goes on where it stopped.
    """
    if not 0 <= conf <= 1:
        raise UserError(f"conf must be from 0 to 1; got {conf}.")
    if slice is not None:
        require_side(slice)
    source = Path(source).expanduser()
    root, names = folders.source_images(source)
    # Before anything is written.
    sides = [max(image_size(root / name)) for name in progress.bar(names, "Checking images")]
    times = [(root / name).stat().st_mtime_ns for name in names]
    tasks = [
        *map(_Task, names, image_ids(names), sides, folders.drawing_names(names, sides), times)
    ]
    detector, at = Detector.load(weights, device, views), folders.short_path(root)
    with locate(weights).open("rb") as stored:
        digest = hashlib.file_digest(stored, "sha256").hexdigest()
    job = [digest, str(source.resolve()), float(conf), int(slice or 0), int(views or 0)]
    faults: list[str] = []
    with folders.claimed(out, job) as folder:
        with journal.start(folder, job) as file:
            done = journal.Journal(file)
            left = [t for t in tasks if t not in done or not (folder / t.drawing).exists()]
            if len(left) < len(tasks):
                progress.note(f"Resuming after {len(tasks) - len(left)} of {len(tasks)} images.")
            for task, image, found in _detected(detector, root, left, slice, faults):
                faults += _draw(image, found.above(conf), detector.card, folder / task.drawing)
                del image  # a large one must not be held while the next is read
                done.add(task, _rows(found, task, detector.card, at))
            write_atomically(folder / results.FILE_NAME, done.as_json(tasks))
            kept = sum(task in done for task in tasks)
        (folder / journal.FILE_NAME).unlink()
    if faults:
        which = "the other" if kept < len(tasks) else "all"
        raise UserError(
            "\n".join([*faults, f"The results for {which} {kept} images are in {folder}."])
        )
    return folder


def _detected(
    detector: Detector, root: Path, tasks: list[_Task], slice: int | None, faults: list[str]
) -> Iterator[tuple[_Task, np.ndarray, Detections]]:
    """Images that need no slicing share batches. One that cannot be read is added to `faults`."""
    waiting: deque[tuple[_Task, np.ndarray]] = deque()  # read, and not yet detected on

    def read(some: Iterable[_Task]) -> Iterator[np.ndarray]:
        for task in some:
            try:
                waiting.append((task, read_image(root / task.name)))
            except UserError as error:  # damaged past its header: the others' work is not lost
                faults.append(str(error))
            else:
                yield waiting[-1][1]

    def is_sliced(task: _Task) -> bool:
        scale = detector.card.scale
        return slice is not None and (
            task.side > slice or bool(scale and scale.needs_tiles(task.side))
        )

    one_by_one = partial(map, partial(detector, slice=slice))
    for large, alike in groupby(progress.bar(tasks, "Detecting"), is_sliced):
        for found in (one_by_one if large else detector.stream)(read(alike)):
            yield *waiting.popleft(), found


def _draw(image: np.ndarray, found: Detections, card: Card, target: Path) -> list[str]:
    """Returns its fault, if any. A drawing that cannot be written must cost no detections."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        annotate(image, found, card.classes).save(target, quality=92, compress_level=1)
    except OSError as error:  # such as a path that is too long for the system
        return [f"Cannot write {target}: {error.strerror or error}."]
    return []


def _rows(found: Detections, task: _Task, card: Card, at: str) -> Iterator[list[dict[str, Any]]]:
    for start in range(0, len(found), BATCH):
        rows = found[start : start + BATCH].to_coco(
            task.id, task.name, card.class_ids, card.classes
        )
        yield [row | {"folder": at} for row in rows]
