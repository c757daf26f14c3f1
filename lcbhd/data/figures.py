"""The two figures of `lcbhd data show`: a histogram of box sizes, and a sheet of images."""

from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from lcbhd.data.dataset import Dataset
from lcbhd.data.images import resize
from lcbhd.data.sample import Sample
from lcbhd.drawing import figure_bytes, show_boxes
from lcbhd.files import printable

SHOWN = 6  # images on the sheet
_IGNORED: Any = {"fill": True, "facecolor": "#00000066", "hatch": "////", "linewidth": 1}


def draw(dataset: Dataset, sides: np.ndarray) -> dict[str, bytes]:
    """Image files by name. A dataset without its images gets no sheet."""
    there = [sample for sample in dataset.samples if sample.has_image]
    there = [sample for sample in there if len(sample.boxes)] or there
    # A name is text, never a formula. One in a script that the font lacks still has its id.
    with rc_context({"text.parse_math": False, "text.usetex": False}):
        files = {"sizes.png": figure_bytes(_histogram(sides, dataset.name), "png", dpi=110)}
        if there:
            chosen = there[:: max(len(there) // SHOWN, 1)][:SHOWN]
            files["samples.jpg"] = figure_bytes(_sheet(chosen, dataset), "jpg", dpi=110)
    return files


def _histogram(sides: np.ndarray, name: str) -> Any:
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
    shape = np.clip(np.median([sample.height / sample.width for sample in samples]), 0.4, 1.3)
    columns = min(len(samples), 2 if shape < 0.7 else 3)
    rows = -(-len(samples) // columns)
    size = (13, rows * (13 / columns * shape + 0.3) + 0.8)
    figure: Any = Figure(figsize=size, layout="constrained")
    legend: dict[int, Any] = {}
    for place, sample in enumerate(samples, 1):
        axes = figure.add_subplot(rows, columns, place, xticks=[], yticks=[])
        axes.set_title(printable(sample.name)[-50:], size=9)
        axes.imshow(resize(sample.image(), 800), extent=(0, sample.width, sample.height, 0))
        regions = np.vstack([sample.ignored, sample.crowds])
        ids = [str(dataset.class_ids[label]) for label in sample.labels]  # ten colours only
        show_boxes(axes, None, regions, **_IGNORED)
        show_boxes(axes, None, sample.boxes, sample.labels, ids if len(ids) <= 20 else None)
        legend |= zip([-1] * len(regions) + list(sample.labels), axes.patches, strict=True)
    names = [
        f"{key} {printable(name)[:24]}"
        for key, name in zip(dataset.class_ids, dataset.classes, strict=True)
    ]
    shown, names = sorted(legend), [*names, "ignored"]
    options = {"loc": "outside lower center", "ncols": 7, "frameon": False}
    figure.legend([legend[label] for label in shown], [names[label] for label in shown], **options)
    return figure
