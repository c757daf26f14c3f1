"""Detections in files: COCO results, or a folder of VisDrone's result files."""

from pathlib import Path

from lcbhd.data import Dataset, Sample
from lcbhd.detections import coco_results, visdrone_results
from lcbhd.detections.detections import Detections
from lcbhd.detections.image_index import image_index
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError

FILE_NAME = "detections.json"


def read(
    path: Path, dataset: Dataset, samples: list[Sample], root: Path | None = None
) -> list[Detections]:
    """The detections of each of `samples`.

    Those of the dataset's other images are passed over, as are those of other images in `root`.
    """
    if (path / FILE_NAME).is_file():
        path = path / FILE_NAME
    index = image_index(dataset, samples)
    if not path.is_dir() and path.suffix.lower() != ".txt":
        found = coco_results.read(path, dataset, index, root)
    elif not (found := visdrone_results.read(path, dataset, index)):
        raise UserError(
            f"{path} holds no {FILE_NAME}, and no VisDrone result files (NAME.txt). "
            "Give the results file itself, or repeat a `predict` that was interrupted."
        )
    if found and found.keys().isdisjoint(samples):
        homes = (name for name, part in dataset.splits.items() if not found.keys().isdisjoint(part))
        raise UserError(f"{path} is for other images. Add --split {next(homes, 'all')}.")
    if missing := sum(sample not in found for sample in samples):
        progress.note(
            f"{path} has nothing for {missing} of the {len(samples)} images to score, "
            "so their objects count as missed."
        )
    return [found.get(sample, Detections.none()) for sample in samples]
