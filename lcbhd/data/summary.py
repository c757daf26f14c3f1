"""`lcbhd data show`: what was read, in figures and in images."""

import io
import re
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lcbhd.data.dataset import Dataset
from lcbhd.data.images import resize
from lcbhd.data.loading import load
from lcbhd.data.sample import Sample
from lcbhd.files import RUNS, new_folder, printable, write_atomically
from lcbhd.runtime.errors import UserError

SIZES = {"under 8": 0, "8-16": 8, "16-32": 16, "32-96": 32, "over 96": 96}  # AI-TOD's and COCO's
SHOWN = 6  # images on the sheet


def show(data: str | Path | Dataset) -> "Summary":
    """A notebook displays the result. Nothing is written until its `save` is called."""
    return Summary(load(data), None if isinstance(data, Dataset) else Path(data).expanduser())


@dataclass(repr=False)
class Summary:
    dataset: Dataset
    source: Path | None = None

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
            "missing_pictures": sum(not _has_picture(sample) for sample in samples),
            "ignored_regions": sum(len(sample.ignored) for sample in samples),
            "crowds": sum(len(sample.crowds) for sample in samples),
            "others": data.others,
            "classes": data.classes,
            "class_ids": data.class_ids,
            "class_boxes": np.bincount(labels, minlength=len(data.classes)).tolist(),
            "splits": {name: _totals(part) for name, part in data.splits.items()},
            "own_splits": data.own_splits,
            "sizes": {"median": median, **dict(zip(SIZES, counts, strict=True))},
            "problems": [_problem(text, True) for text in data.problems]
            + [_problem(text, False) for text in data.suspects],
        }

    def __repr__(self) -> str:
        data, facts = self.dataset, self.facts
        empty = [sample.name for sample in data.samples if not len(sample.boxes)]
        some = ", ".join(empty[:SHOWN]) + ", ..." * (len(empty) > SHOWN)
        asides = ("missing_pictures", "ignored_regions", "crowds", "others")
        splits = (f"{name} {len(part):,}" for name, part in data.splits.items())
        classes = zip(data.class_ids, facts["class_boxes"], data.classes, strict=True)
        whose = "its own" if data.own_splits else "made by lcbhd, as it holds none out"
        lines = [
            f"{data.name}: {facts['images']:,} images, {facts['boxes']:,} boxes; "
            f"format {data.format}, protocol {data.protocol}",
            f"Splits ({whose}): {', '.join(splits)} images",
            *[f"Images without boxes: {len(empty):,} ({some})"] * bool(empty),
            *(
                f"{key.replace('_', ' ').capitalize()}: {facts[key]:,}"
                for key in asides
                if facts[key]
            ),
            "Boxes by size in pixels: "
            + ", ".join(f"{key}: {facts['sizes'][key]:,}" for key in SIZES)
            + f"; median {facts['sizes']['median']}",
            f"{'id':>6} {'boxes':>9}  class",
            *(f"{key:>6} {count:>9,}  {name}" for key, count, name in classes),
            *(f"Left out {text}." for text in data.problems),
            *(f"Suspect, but kept: {text}." for text in data.suspects),
            f"{len(data.problems)} left out, {len(data.suspects)} suspect.",
        ]
        return "\n".join(map(printable, lines))

    def _ipython_display_(self) -> None:
        from IPython.display import Image, display

        print(self)
        display(*map(Image, self.figures().values()))

    def figures(self) -> dict[str, bytes]:
        """Image files by name: the size histogram and, if there are images, a sheet of them."""
        from matplotlib import rc_context

        there = [sample for sample in self.dataset.samples if _has_picture(sample)]
        there = [sample for sample in there if len(sample.boxes)] or there
        # A name is text, never a formula. One in a script that the font lacks still has its id.
        with (
            rc_context({"text.parse_math": False, "text.usetex": False}),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            files = {"sizes.png": _encoded(_histogram(self._sides(), self.dataset.name), "png")}
            if there:
                chosen = there[:: max(len(there) // SHOWN, 1)][:SHOWN]
                files["samples.jpg"] = _encoded(_sheet(chosen, self.dataset), "jpg")
        return files

    def save(self, out: str | Path | None = None) -> Path:
        """Writes the figures to a new folder outside the dataset, and returns that folder."""
        pictures = (s.source for s in self.dataset.samples if isinstance(s.source, Path))
        places = {self.source, *(picture.parent for picture in pictures if picture.is_file())}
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


def _has_picture(sample: Sample) -> bool:
    return not isinstance(sample.source, Path) or sample.source.is_file()


def _problem(text: str, dropped: bool) -> dict[str, Any]:
    """From "FILE[, line N | , annotation N]: reason", as every reader words it."""
    where, _, reason = text.rpartition(": ")
    file, *place = re.split(r", (line|annotation) (\d+)$", where)
    numbers = {"line": None} | ({place[0]: int(place[1])} if place else {})
    return {"file": file, **numbers, "reason": reason, "dropped": dropped}


def _encoded(figure: Any, kind: str) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format=kind, dpi=110)
    return buffer.getvalue()


def _histogram(sides: np.ndarray, name: str) -> Any:
    from matplotlib.figure import Figure

    axes: Any = Figure(figsize=(6.5, 3.2), layout="constrained").subplots()
    octaves = np.log2([sides.min(initial=4), sides.max(initial=128)])
    axes.hist(sides, 2 ** np.arange(np.floor(octaves[0]), octaves[1] + 0.5, 0.25), color="#0072B2")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="Square root of the box's area (pixels)", ylabel="Boxes")
    axes.set_title(f"{printable(name)[:40]}: {np.count_nonzero(sides < 32):,} of "
                   f"{len(sides):,} boxes are under 32 pixels", size=10)  # fmt: skip
    axes.spines[["top", "right"]].set_visible(False)
    return axes.figure


def _sheet(samples: list[Sample], dataset: Dataset) -> Any:
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    from lcbhd.drawing import class_colour

    shape = np.clip(np.median([sample.height / sample.width for sample in samples]), 0.4, 1.3)
    columns = min(len(samples), 2 if shape < 0.7 else 3)
    rows = -(-len(samples) // columns)
    size = (13, rows * (13 / columns * shape + 0.3) + 0.8)
    figure: Any = Figure(figsize=size, layout="constrained")
    legend = {}
    for place, sample in enumerate(samples, 1):
        axes = figure.add_subplot(rows, columns, place, xticks=[], yticks=[])
        axes.set_title(printable(sample.name)[-50:], size=9)
        axes.imshow(resize(sample.image(), 800), extent=(0, sample.width, sample.height, 0))
        regions = [(box, -1) for box in (*sample.ignored, *sample.crowds)]
        for box, label in [*regions, *zip(sample.boxes, sample.labels, strict=True)]:
            style: Any = {"fill": False, "color": class_colour(label), "linewidth": 1.2}
            style = style if label >= 0 else {"fc": "#00000066", "ec": "white", "hatch": "////"}
            legend[label] = axes.add_patch(Rectangle(box[:2], *(box[2:] - box[:2]), **style))
            if label >= 0 and len(sample.boxes) <= 20:  # colours repeat after ten classes
                key = str(dataset.class_ids[label])
                axes.text(*box[:2], key, color=style["color"], size=8, va="bottom", clip_on=True)
    names = [
        f"{key} {printable(name)[:24]}"
        for key, name in zip(dataset.class_ids, dataset.classes, strict=True)
    ]
    shown, names = sorted(legend), [*names, "ignored"]
    options = {"loc": "outside lower center", "ncols": 7, "frameon": False}
    figure.legend([legend[label] for label in shown], [names[label] for label in shown], **options)
    return figure
