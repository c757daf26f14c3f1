"""`lcbhd side-by-side`: several models' boxes on the same images, beside the ground truth."""

from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch
from scipy.spatial import KDTree

from lcbhd.data import Dataset, Sample, load
from lcbhd.data.images import resize
from lcbhd.detections import CONFIDENT, Detections, centre_form
from lcbhd.drawing import COLOURS, class_colour
from lcbhd.evaluation.scoring import detections_in, scored_set
from lcbhd.figures import panels
from lcbhd.figures.panels import Panels, Weights
from lcbhd.files import printable
from lcbhd.inference.detector import Detector
from lcbhd.inference.inputs import are_several, is_path, pixels_of
from lcbhd.metrics.errors import Errors, Kind
from lcbhd.metrics.protocols import without_ignored
from lcbhd.runtime.errors import UserError

OUTCOMES = {"Ground truth": "white", "Found": COLOURS[0], "False positive": "#FF3B1F"}
OUTCOMES["Missed"] = COLOURS[4]
MOST, SHOWN, INSET = 12, 1000, 0.4  # images; a panel's pixels; an inset's share of its shorter side

Panel = tuple[str, dict[tuple[str, str], np.ndarray]]  # a title, and boxes by name and colour


def side_by_side(
    weights: Weights,
    data: str | Path | Dataset | None = None,
    images: Any = None,
    conf: float = CONFIDENT,
    device: str | None = None,
    format: str | None = None,
) -> Panels:
    """A row for each image and a column for each model, with an inset on the smallest objects.

    images: names in `data`. By default three test images, which are chosen by their labels alone.
        Without `data`, images in any form that `Detector` takes, and boxes are coloured by class.
    """
    if data is None and images is None:
        raise UserError("Give --data, for labelled images, or --images, for files with no labels.")
    asked = None if images is None else [*images] if are_several(images) else [images]
    if asked is not None and not 0 < len(asked) <= MOST:
        raise UserError(f"A figure holds from 1 to {MOST} images; got {len(asked)}.")
    paths = panels.named(weights)
    detectors = {name: Detector.load(path, device, conf=conf) for name, path in paths.items()}
    if data is None:
        rows = [_unlabelled(image, detectors) for image in asked or ()]
    else:
        rows = _labelled(load(data, format), asked, detectors)
    shapes = [pixels.shape[0] / pixels.shape[1] for pixels, _ in rows]
    keys = dict.fromkeys(key for _, own in rows for _, boxes in own for key in boxes)
    patches = [Patch(label=printable(name)[:24], fc=colour, ec="0.3") for name, colour in keys][:20]
    abreast = 2 * len(rows[0][1])
    figure, axes = panels.grid(shapes, abreast // 2, 0.1 + 0.2 * ceil(len(patches) / abreast))
    for row, (pixels, own) in zip(axes, rows, strict=True):
        truth = own[:1] if data is not None else own
        every = np.vstack([np.zeros((0, 4)), *(b for _, boxes in truth for b in boxes.values())])
        window = _window(every, pixels)
        small = resize(pixels, min(SHOWN, max(pixels.shape)))
        for ax, (text, boxes) in zip(row, own, strict=True):
            panels.title(ax, text)
            _draw(ax, small, [0, 0, *pixels.shape[1::-1]], boxes, 0.7)
            if window:
                _inset(ax, pixels, window, boxes, every)
    if patches:
        legend = figure.legend(handles=patches, loc="lower center", ncols=abreast, fontsize=9)
        for entry in legend.get_texts():
            entry.set_parse_math(False)
    return figure


def _unlabelled(image: Any, detectors: dict[str, Detector]) -> tuple[np.ndarray, list[Panel]]:
    pixels = pixels_of(image)
    names = [*dict.fromkeys(name for each in detectors.values() for name in each.card.classes)]
    row: list[Panel] = [(Path(image).name if is_path(image) else "Image", {})]
    for model, detector in detectors.items():
        found = detector(pixels)
        present = {
            detector.card.classes[i]: found.boxes[found.labels == i] for i in {*found.labels}
        }
        boxes = {(name, class_colour(names.index(name))): own for name, own in present.items()}
        row.append((f"{model}: {len(found)} boxes", boxes))
    return pixels, row


def _labelled(
    dataset: Dataset, names: Sequence[Any] | None, detectors: dict[str, Detector]
) -> list[tuple[np.ndarray, list[Panel]]]:
    prepared = [scored_set(each, dataset, "all" if names else None) for each in detectors.values()]
    views = [{s.name: s for s in own.split(split)} for own, split, _ in prepared]
    shared = [sample for name, sample in views[0].items() if all(name in view for view in views)]
    rows = []
    for first in [_named(name, shared) for name in names] if names else _typical(shared):
        truth = {("Ground truth", OUTCOMES["Ground truth"]): first.boxes}
        row: list[Panel] = [(f"{first.name}: {len(first.boxes)} objects", truth)]
        for (model, detector), (own, _, _), view in zip(
            detectors.items(), prepared, views, strict=True
        ):
            sample = view[first.name]
            boxes = outcomes(sample, next(detections_in(detector, own, [sample])))
            right, wrong, missed = map(len, boxes.values())
            text = f"{model}: {right} found, {wrong} false, {missed} missed"
            row.append((text, {(name, OUTCOMES[name]): each for name, each in boxes.items()}))
        rows.append((first.image(), row))
    return rows


def outcomes(sample: Sample, found: Detections) -> dict[str, np.ndarray]:
    """Boxes at an IoU of 0.5, without those that a score would leave out."""
    errors = Errors(*without_ignored([sample], [found]))
    return {
        "Found": errors.found.boxes[errors.kind == Kind.RIGHT],
        "False positive": errors.found.boxes[errors.kind > Kind.IN_CROWD],
        "Missed": errors.truth.boxes[errors.unfound],
    }


def _named(name: Any, samples: list[Sample]) -> Sample:
    asked = Path(str(name))
    for fits in (
        lambda s: s.name == str(name),
        lambda s: isinstance(s.source, Path) and s.source.resolve() == asked.resolve(),
        lambda s: str(name).casefold() in (s.name.casefold(), Path(s.name).stem.casefold()),
    ):
        if len(matches := [*filter(fits, samples)]) == 1:
            return matches[0]
    raise UserError(f"{name} does not name one image of the dataset, as {samples[0].name} does.")


def _typical(samples: list[Sample]) -> list[Sample]:
    """The fullest image, and those a quarter and a half of the way down."""
    if not (ranked := sorted((s for s in samples if len(s.boxes)), key=lambda s: -len(s.boxes))):
        raise UserError(
            "These models share no test image that has objects. Name some with --images."
        )
    return [ranked[index] for index in sorted({0, len(ranked) // 4, len(ranked) // 2})]


def _window(boxes: np.ndarray, pixels: np.ndarray) -> list[int] | None:
    """A square round the densest group of the smaller objects, unless they are large already."""
    if not len(boxes):
        return None
    boxes, size = centre_form(boxes), np.array(pixels.shape[1::-1])
    lengths = boxes[:, 2:].max(1)
    centres = boxes[lengths <= np.median(lengths), :2]
    side = int(min(max(4 * np.median(lengths), size.min() / 10, 16), INSET * size.min() / 2))
    if side < max(1.2 * np.median(lengths), 2):
        return None
    near = KDTree(centres).query_ball_point(centres, 0.4 * side, np.inf, return_length=True)
    start = (centres[near.argmax()] - side / 2).clip(0, size - side).astype(int)
    return [*start.tolist(), *(start + side).tolist()]


def _inset(ax: Any, pixels: np.ndarray, window: list[int], boxes: Any, objects: np.ndarray) -> None:
    """In the corner where it hides the fewest objects, and not what it enlarges."""
    (left, top, right, bottom), size = window, np.array(pixels.shape[1::-1])
    side = INSET * size.min()

    def hidden(corner: np.ndarray) -> tuple[bool, int]:
        both = np.vstack([window, objects])
        under = ((both[:, :2] < corner + side) & (both[:, 2:] > corner)).all(1)
        return under[0], under.sum()

    corner = min(np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * (size - side), key=hidden)
    inset = ax.inset_axes((*corner, side, side), transform=ax.transData, xticks=[], yticks=[])
    _draw(inset, pixels[top:bottom, left:right], window, boxes, 1.2)
    inset.spines[:].set(color="white", linewidth=1.5)
    ax.add_collection(_outlines([window], "white", linewidths=1, linestyles="--"), autolim=False)


def _draw(ax: Any, pixels: np.ndarray, corners: list[int], boxes: Any, width: float) -> None:
    left, top, right, bottom = corners
    ax.imshow(pixels, extent=(left, right, bottom, top))
    for (_, colour), own in boxes.items():
        ax.add_collection(_outlines(own, colour, linewidths=width), autolim=False)


def _outlines(boxes: Any, colour: str, **style: Any) -> PolyCollection:
    points: Any = np.asarray(boxes)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    return PolyCollection(points, facecolors="none", edgecolors=colour, **style)
