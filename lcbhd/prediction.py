"""`lcbhd predict`: annotated pictures and detections.json, for a picture or a folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lcbhd import progress, results
from lcbhd.data.dataset import image_ids
from lcbhd.data.images import find_files, image_size, read_image
from lcbhd.detector import Detector
from lcbhd.drawing import annotate
from lcbhd.errors import UserError
from lcbhd.files import new_folder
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
    """Returns the folder written. Pictures show the boxes that score at least `conf`.

    detections.json keeps every box down to 0.001, so that scoring it gives the model's full AP.
    With `slice`, the network sees each picture in overlapping squares of that many pixels.
    """
    source = Path(source).expanduser()
    if not 0 <= conf <= 1:
        raise UserError(f"conf must be from 0 to 1; got {conf}.")
    if slice is not None:
        require_side(slice)
    if not source.exists():
        raise UserError(f"{source} does not exist. Give a picture or a folder of pictures.")
    root, files = (source, find_files(source)) if source.is_dir() else (source.parent, [source])
    if not files:
        raise UserError(f"{source} holds no pictures.")
    for file in progress.bar(files, "Checking pictures"):  # before anything is written
        image_size(file)
    detector = Detector.load(weights, device)
    card, folder = detector.card, new_folder(out, "predictions")
    names = [file.relative_to(root).as_posix() for file in files]
    faults, at = [], {"folder": "/".join(root.resolve().parts[1:][-2:])}  # splits may share names

    def rows() -> Iterator[list[dict[str, Any]]]:
        for name, image_id in zip(progress.bar(names, "Detecting"), image_ids(names), strict=True):
            try:
                image = read_image(root / name)
            except UserError as error:  # damaged past its header: the others' work is not lost
                faults.append(str(error))
                continue
            found = detector(image, slice)
            for start in range(0, len(found), BATCH):
                part = found[start : start + BATCH]
                yield [r | at for r in part.to_coco(image_id, name, card.class_ids, card.classes)]
            found = found.above(conf)
            suffix = ".jpg" if max(image.shape) <= MAX_JPEG_SIDE else ".png"
            target = folder / (name if name.lower().endswith((".jpg", ".png")) else name + suffix)
            target.parent.mkdir(parents=True, exist_ok=True)
            annotate(image, found, card.classes).save(target, quality=92)
            del image  # a large one must not be held while the next is read

    results.write(folder / results.FILE_NAME, rows())
    if faults:
        done = f"The results for the other {len(names) - len(faults)} pictures are in {folder}."
        raise UserError("\n".join([*faults, done]))
    return folder
