"""`lcbhd predict`: annotated images and detections.json, for images or a video."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lcbhd.data.classes import Asked
from lcbhd.data.dataset import image_ids
from lcbhd.data.images import image_size, read_image
from lcbhd.detections import Detections, results, text_files
from lcbhd.drawing import annotate
from lcbhd.files import encoded, printable, write_atomically
from lcbhd.inference import folders, journal
from lcbhd.inference.detector import Detector
from lcbhd.inference.inputs import as_files, is_video
from lcbhd.inference.options import Options
from lcbhd.models.weights import Card, locate
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError, require_choice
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
    source: Any,
    out: str | Path | None = None,
    conf: float = 0.25,
    device: str | None = None,
    slice: int | None = None,
    views: int | None = None,
    iou: float | None = None,
    imgsz: int | None = None,
    classes: Asked | None = None,
    format: str | Sequence[str] = (),
) -> Path:
    """Returns the folder written. Its drawings show the boxes that score at least `conf`.

    source: a video, a folder, or one or several images in any form that `Detector` takes.
    slice: the side of the tiles. Without it, a very large image is cut into tiles as needed.
    iou, imgsz, classes: as for `Detector.using`.
    format: `visdrone`, `yolo` or both, for text files beside detections.json.

    For images, detections.json also has the boxes with lower scores, so scoring it gives the
    model's full AP. If it is interrupted, the same call goes on where it stopped.
    """
    Options(conf, iou, imgsz)  # refuses a bad one at once
    formats = sorted({format} if isinstance(format, str) else {*format})
    for name in formats:
        require_choice("format", name, text_files.FOLDERS)
    if slice is not None:
        require_side(slice)
    detector = Detector.load(weights, device, views, iou=iou, imgsz=imgsz, classes=classes)
    with locate(weights).open("rb") as stored:
        digest = hashlib.file_digest(stored, "sha256").hexdigest()
    asked = str([float(conf), int(slice or 0), int(views or 0), detector.options, formats])
    with as_files(source) as paths:
        job: list[object] = [digest, [str(path.resolve()) for path in paths], asked]
        if len(paths) > 1 or not is_video(paths[0]):
            return _predict_images(detector, paths, out, conf, slice, formats, job)
        if formats:
            raise UserError("--format is for images. A video's boxes are in detections.json.")
        from lcbhd.inference.video import predict_video

        return predict_video(detector.using(conf), paths[0], out, slice, job)


def _predict_images(
    detector: Detector,
    sources: list[Path],
    out: str | Path | None,
    conf: float,
    slice: int | None,
    formats: list[str],
    job: object,
) -> Path:
    root, names = folders.source_images(sources)
    # Before anything is written.
    sides = [max(image_size(root / name)) for name in progress.bar(names, "Checking images")]
    times = [(root / name).stat().st_mtime_ns for name in names]
    tasks = [
        *map(_Task, names, image_ids(names), sides, folders.drawing_names(names, sides), times)
    ]
    for name in formats:
        text_files.require_own_names(name, names)
    card, at = detector.card, folders.short_path(root)
    faults: list[str] = []
    with folders.claimed(out, job) as folder:
        with journal.start(folder, job) as file:
            done = journal.Journal(file)
            left = [t for t in tasks if t not in done or not (folder / t.drawing).exists()]
            if len(left) < len(tasks):
                progress.note(f"Resuming after {len(tasks) - len(left)} of {len(tasks)} images.")
            for task, image, found in _detected(detector, root, left, slice, faults):
                faults += _write(folder, task, image, found, conf, card, formats)
                del image  # a large one must not be held while the next is read
                done.add(task, _rows(found, task, card, at))
            if "yolo" in formats:
                listing = "".join(f"{printable(name)}\n" for name in card.classes)
                write_atomically(folder / "classes.txt", encoded(listing))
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
    """An image that cannot be read is added to `faults`."""
    waiting: deque[tuple[_Task, np.ndarray]] = deque()  # read, and not yet detected on

    def read(some: Iterable[_Task]) -> Iterator[np.ndarray]:
        for task in some:
            try:
                waiting.append((task, read_image(root / task.name)))
            except UserError as error:  # damaged past its header: the others' work is not lost
                faults.append(str(error))
            else:
                yield waiting[-1][1]

    for found in detector.stream(read(progress.bar(tasks, "Detecting")), slice):
        yield *waiting.popleft(), found


def _write(
    folder: Path,
    task: _Task,
    image: np.ndarray,
    found: Detections,
    conf: float,
    card: Card,
    formats: list[str],
) -> list[str]:
    """Returns its fault, if any. A file that cannot be written must cost no detections."""
    try:
        for name in formats:
            target = folder / text_files.file_name(name, task.name)
            target.parent.mkdir(parents=True, exist_ok=True)
            if name == "yolo":
                target.write_text(text_files.yolo(found.above(conf), *image.shape[1::-1]))
            else:
                target.write_text(text_files.visdrone(found, card.classes, card.class_ids))
        target = folder / task.drawing
        target.parent.mkdir(parents=True, exist_ok=True)
        annotate(image, found.above(conf), card.classes).save(target, quality=92, compress_level=1)
    except OSError as error:  # such as a path that is too long for the system
        return [f"Cannot write {target}: {error.strerror or error}."]
    return []


def _rows(found: Detections, task: _Task, card: Card, at: str) -> Iterator[list[dict[str, Any]]]:
    for start in range(0, len(found), BATCH):
        rows = found[start : start + BATCH].to_coco(
            task.id, task.name, card.class_ids, card.classes
        )
        yield [row | {"folder": at} for row in rows]
