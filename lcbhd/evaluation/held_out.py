"""Which images a model may be scored on: none that it was trained on, and no copy of one."""

from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

from lcbhd.data import Dataset, Sample
from lcbhd.data.splits import Splits, by_content, by_name
from lcbhd.data.training_record import record, trained_on
from lcbhd.files import read_json
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError


def unseen(samples: list[Sample], trained: str) -> list[Sample]:
    return list(compress(samples, (not seen for seen in trained_on(samples, trained))))


def held_out(dataset: Dataset, split: str, trained: str) -> tuple[Dataset, dict[str, int]]:
    """The dataset with only unseen images in that split, and what its scores should say of that."""
    samples = dataset.split(split)
    if not (kept := unseen(samples, trained)):
        raise UserError(
            f"Each of the {len(samples)} images in '{split}' is a training image of this model, or "
            "a copy of one, so there is nothing to test it on. Add images that it has not seen. "
            "`lcbhd eval --split all` scores every image, trained on or not."
        )
    if len(kept) == len(samples):
        return dataset, {}
    splits = {name: kept if name == split else part for name, part in dataset.splits.items()}
    return replace(dataset, splits=splits), {"left_out_as_trained": len(samples) - len(kept)}


def training_history(dataset: Dataset, weights: str | Path, card: Any) -> tuple[Dataset, str]:
    """The dataset as it was split for these weights, and the record of their training images.

    Weights from before 0.4 hold no record, but their run.json names the images. Every dataset was
    split by name then.
    """
    if card.trained_on is not None:
        return dataset, card.trained_on
    splits = dataset.splits
    if isinstance(splits, Splits) and splits.rule is by_content:
        dataset = replace(dataset, splits=replace(splits, rule=by_name))
    path = Path(weights).expanduser()
    file = (path if path.is_dir() else path.parent) / "run.json"
    if file.is_file() and card.classes == dataset.classes:
        stored = read_json(file)["splits"]
        names = {Path(name).name for name in stored["train"]}
        known = [sample for sample in dataset.samples if Path(sample.name).name in names]
        if 2 * len(known) > len(names):  # then this is the run's dataset, or grew from it
            return dataset, record(known)
    progress.note(f"{weights} does not record its training images, so none can be left out.")
    return dataset, ""
