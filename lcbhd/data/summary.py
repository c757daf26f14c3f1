"""`lcbhd data show`: what was read, as facts and as text."""

import re
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lcbhd.data.dataset import Dataset
from lcbhd.data.duplicates import Leak, describe_leaks, leaks
from lcbhd.data.loading import load
from lcbhd.data.sample import Sample
from lcbhd.files import RUNS, new_folder, printable, write_atomically
from lcbhd.runtime.errors import UserError

SIZES = {"under 8": 0, "8-16": 8, "16-32": 16, "32-96": 32, "over 96": 96}  # AI-TOD's and COCO's
SHOWN = 6  # names of images without boxes


def show(data: str | Path | Dataset, format: str | None = None) -> "Summary":
    """A notebook displays the result. Nothing is written until its `save` is called."""
    source = None if isinstance(data, Dataset) else Path(data).expanduser()
    return Summary(load(data, format).with_splits("own"), source)  # the splits that a run gets


@dataclass(repr=False)
class Summary:
    dataset: Dataset
    source: Path | None = None

    @cached_property
    def leaks(self) -> list[Leak]:
        return leaks(self.dataset.splits)

    @property
    def facts(self) -> dict[str, Any]:
        """A size is the square root of a box's area, in pixels."""
        data, samples, sides = self.dataset, self.dataset.samples, self._sides()
        labels = np.concatenate([sample.labels for sample in samples])
        counts = np.histogram(sides, [*SIZES.values(), np.inf])[0].tolist()
        median = round(float(np.median(sides)), 1) if len(sides) else None
        return {
            "name": data.name,
            "format": data.format,
            "protocol": data.protocol,
            **_totals(samples),
            "images_without_boxes": sum(not len(sample.boxes) for sample in samples),
            "missing_pictures": sum(not sample.has_image for sample in samples),
            "ignored_regions": sum(len(sample.ignored) for sample in samples),
            "crowds": sum(len(sample.crowds) for sample in samples),
            "others": data.others,
            "classes": data.classes,
            "class_ids": data.class_ids,
            "class_boxes": np.bincount(labels, minlength=len(data.classes)).tolist(),
            "splits": {name: _totals(part) for name, part in data.splits.items()},
            "own_splits": data.own_splits,
            "leaks": [vars(leak) for leak in self.leaks],
            "sizes": {"median": median, **dict(zip(SIZES, counts, strict=True))},
            "problems": [problem.facts() for problem in data.problems + data.suspects],
        }

    def __repr__(self) -> str:
        data, facts = self.dataset, self.facts
        empty = [sample.name for sample in data.samples if not len(sample.boxes)]
        some = ", ".join(empty[:SHOWN]) + ", ..." * (len(empty) > SHOWN)
        asides = {"missing_pictures": "Missing images", "ignored_regions": "Ignored regions"}
        asides |= {"crowds": "Crowds", "others": "Others"}
        splits = (f"{name} {len(part):,}" for name, part in data.splits.items())
        classes = zip(data.class_ids, facts["class_boxes"], data.classes, strict=True)
        whose = "its own" if data.own_splits else "made by lcbhd, as it has no test set"
        lines = [
            f"{data.name}: {facts['images']:,} images, {facts['boxes']:,} boxes; "
            f"format {data.format}, protocol {data.protocol}",
            f"Splits ({whose}): {', '.join(splits)} images",
            *[f"Images without boxes: {len(empty):,} ({some})"] * bool(empty),
            *(f"{title}: {facts[key]:,}" for key, title in asides.items() if facts[key]),
            "Boxes by size in pixels: "
            + ", ".join(f"{key}: {facts['sizes'][key]:,}" for key in SIZES)
            + f"; median {facts['sizes']['median']}",
            f"{'id':>6} {'boxes':>9}  class",
            *(f"{key:>6} {count:>9,}  {name}" for key, count, name in classes),
            *(f"Left out {problem}." for problem in data.problems),
            *(f"Suspect, but kept: {problem}." for problem in data.suspects),
            *describe_leaks(self.leaks, None),
            f"{len(data.problems)} left out, {len(data.suspects)} suspect.",
        ]
        return "\n".join(map(printable, lines))

    def _ipython_display_(self) -> None:
        from IPython.display import Image, display

        print(self)
        display(*map(Image, self.figures().values()))

    def figures(self) -> dict[str, bytes]:
        """Image files by name: the size histogram and, if there are images, a sheet of them."""
        from lcbhd.data.figures import draw  # matplotlib takes half a second to import

        return draw(self.dataset, self._sides())

    def save(self, out: str | Path | None = None) -> Path:
        """Writes the figures to a new folder outside the dataset, and returns that folder."""
        images = (s.source for s in self.dataset.samples if isinstance(s.source, Path))
        places = {self.source, *(image.parent for image in images if image.is_file())}
        target = Path(out or RUNS).expanduser().resolve()
        if any(place and target.is_relative_to(place.resolve()) for place in places):
            if out:
                raise UserError(f"{out} is inside the dataset. Choose another --out.")
            out = tempfile.mkdtemp(prefix="lcbhd-")
        files = self.figures()
        folder = new_folder(out, re.sub(r"\W+", "-", f"show-{self.dataset.name}".lower()))
        for name, content in files.items():
            write_atomically(folder / name, content)
        return folder

    def _sides(self) -> np.ndarray:
        boxes = np.concatenate([sample.boxes for sample in self.dataset.samples])
        return np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1))


def _totals(samples: list[Sample]) -> dict[str, int]:
    return {"images": len(samples), "boxes": sum(len(sample.boxes) for sample in samples)}
