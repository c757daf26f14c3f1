"""`lcbhd predict`: annotated pictures and detections.json, for a picture or a folder."""

from pathlib import Path

from lcbhd import progress, runs
from lcbhd.data.dataset import image_ids
from lcbhd.data.images import find_files, read_image
from lcbhd.detector import Detector
from lcbhd.drawing import annotate
from lcbhd.errors import UserError
from lcbhd.files import write_json


def predict(
    weights: str | Path,
    source: str | Path,
    out: str | Path | None = None,
    conf: float = 0.25,
    device: str | None = None,
) -> Path:
    """Returns the folder written. Pictures show the boxes that score at least `conf`.

    detections.json keeps every box down to 0.001, so that scoring it gives the model's full AP.
    """
    source = Path(source).expanduser()
    if not 0 <= conf <= 1:
        raise UserError(f"conf must be from 0 to 1; got {conf}.")
    if not source.exists():
        raise UserError(f"{source} does not exist. Give a picture or a folder of pictures.")
    root, files = (source, find_files(source)) if source.is_dir() else (source.parent, [source])
    if not files:
        raise UserError(f"{source} holds no pictures.")
    for file in progress.bar(files, "Checking pictures"):  # before anything is written
        read_image(file)
    detector = Detector.load(weights, device)
    card, folder = detector.card, runs.new_folder(out, "predictions")
    names = [file.relative_to(root).as_posix() for file in files]
    results = []
    for name, image_id in zip(progress.bar(names, "Detecting"), image_ids(names), strict=True):
        image = read_image(root / name)
        found = detector(image)
        results += found.to_coco(image_id, name, card.class_ids)
        target = folder / (name if name.lower().endswith((".jpg", ".png")) else f"{name}.jpg")
        target.parent.mkdir(parents=True, exist_ok=True)
        annotate(image, found.above(conf), card.classes).save(target, quality=92)
    write_json(folder / "detections.json", results, indent=None)
    return folder
