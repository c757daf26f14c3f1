"""`lcbhd explain`: heat maps of a model's stages, aligned with the image."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from lcbhd.data.images import resize
from lcbhd.figures import panels
from lcbhd.figures.panels import Panels, Weights
from lcbhd.figures.stages import DECADES, stages
from lcbhd.files import new_folder
from lcbhd.inference.detector import Detector
from lcbhd.inference.inputs import pixels_of
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError

COLUMNS = 3  # for one model's stages
Corners = Sequence[int]  # left, top, right, bottom


@dataclass
class _Maps:
    """One model's heat maps. Each covers the whole image, in fewer pixels."""

    heat: dict[str, np.ndarray]
    at: np.ndarray  # the point whose reach is shown


@dataclass(eq=False, repr=False)
class Explanation:
    """A notebook shows every stage. `explanation["p3"]` is one, with a value for each pixel."""

    image: np.ndarray
    models: dict[str, _Maps]

    @property
    def stages(self) -> list[str]:
        return [*dict.fromkeys(name for maps in self.models.values() for name in maps.heat)]

    def __getitem__(self, stage: str | tuple[int, str]) -> np.ndarray:
        """Of the first model. `explanation[1, "p3"]` is the second model's."""
        index, name = (0, stage) if isinstance(stage, str) else stage
        return cv2.resize([*self.models.values()][index].heat[name], self.image.shape[1::-1])

    def figure(self, *stages: str, zoom: Corners | None = None) -> Panels:
        """The image beside those stages, or all. With several models, each has a column."""
        corners = _inside(zoom, self.image)
        left, top, right, bottom = corners
        _require_stages(stages := stages or tuple(self.stages), self.stages)
        cells = [(model, stage) for stage in stages for model in [None, *self.models]]
        columns = len(self.models) + 1
        if len(self.models) == 1:
            cells, columns = [cells[0], *cells[1::2]], min(len(stages) + 1, COLUMNS)
        shapes = [(bottom - top) / (right - left)] * ceil(len(cells) / columns)
        figure, axes = panels.grid(shapes, columns)
        longer = max((bottom - top) / (right - left), 1)
        part = resize(self.image[top:bottom, left:right], round(panels.PIXELS * min(longer, 2)))
        for ax, (model, stage) in zip(axes.flat, cells, strict=False):
            if model is None:
                ax.imshow(part, interpolation="none")
                panels.title(ax, "Image")
            elif stage in self.models[model].heat:
                self._draw(ax, part, corners, self.models[model], stage)
                panels.title(ax, stage if len(self.models) == 1 else f"{model}: {stage}")
        return figure

    def _draw(self, ax: Any, part: np.ndarray, corners: Corners, maps: _Maps, stage: str) -> None:
        heat, size = maps.heat[stage], np.array(self.image.shape[1::-1])
        start, span = np.array(corners[:2]), np.subtract(corners[2:], corners[:2])
        factor = part.shape[1::-1] / span
        shown = _placed(heat, factor * size / heat.shape[::-1], -start * factor, part.shape[:2])
        low, high = _limits(stage, heat)
        shares = (255 * (shown - low) / (high - low or 1)).clip(0, 255).astype(np.uint8)
        colours = cv2.applyColorMap(shares, cv2.COLORMAP_INFERNO)[..., ::-1]
        grey = cv2.cvtColor(part, cv2.COLOR_RGB2GRAY)[..., None]
        ax.imshow((0.7 * colours + 0.3 * grey).astype(np.uint8), interpolation="none")
        inch = 1 / (ax.get_position().height * ax.figure.get_figheight())
        bar = ax.inset_axes((0, -0.11 * inch, 0.3, 0.08 * inch), xticks=[], yticks=[])
        bar.imshow([np.arange(256)], "inferno", aspect="auto")
        words = f"{low:.3g} to {high:.3g}" + ", log₁₀" * stage.startswith("reach-")
        bar.text(1.05, 0.4, words, size=7, va="center", transform=bar.transAxes)
        if stage.startswith("reach-"):
            x, y = (maps.at - start) * factor - 0.5
            ax.plot(x, y, "o", color="cyan", fillstyle="none", scalex=False, scaley=False)

    def _repr_png_(self) -> bytes:
        return self.figure().encoded()

    def save(self, out: str | Path | None = None, zoom: Corners | None = None) -> Path:
        """A PNG file for each stage, in a new folder."""
        _inside(zoom, self.image)
        folder = new_folder(out, "explain")
        for stage in progress.bar(self.stages, "Drawing"):
            self.figure(stage, zoom=zoom).save(folder / f"{stage}.png")
        return folder


def explain(
    weights: Weights,
    image: Any,
    stages: str | Sequence[str] | None = None,
    at: Sequence[float] | None = None,
    device: str | None = None,
) -> Explanation:
    """For one model or several, and an image in any form that `Detector` takes.

    stages: named stages such as `p3`, or layers as `named_modules` calls them. By default, all
        the named stages.
    at: the (x, y) whose reach is shown. By default, the centre of the best detection.
    """
    pixels, wanted = pixels_of(image), [stages] if isinstance(stages, str) else stages or None
    height, width = pixels.shape[:2]
    if at is not None and not (len(at) == 2 and 0 <= at[0] < width and 0 <= at[1] < height):
        raise UserError(f"at must be a point (x, y) in the image, of {width} x {height} px.")
    detectors = {name: Detector.load(path, device) for name, path in panels.named(weights).items()}
    made = Explanation(
        pixels, {n: _maps(each, pixels, wanted, at) for n, each in detectors.items()}
    )
    if {*(wanted or ())} - {*made.stages}:
        every = (_maps(each, pixels[:64, :64], None, None).heat for each in detectors.values())
        _require_stages(
            wanted or (), [*dict.fromkeys(name for each in every for name in each)] + made.stages
        )
    return made


def _maps(detector: Detector, image: np.ndarray, wanted: Sequence[str] | None, at: Any) -> _Maps:
    """Tiles are blended where they overlap, so that the cells at their edges count least."""
    seen, size = detector.seen(image), np.array(image.shape[1::-1])
    if at is None:
        at = seen.found.boxes[0].reshape(2, 2).mean(0) if len(seen.found) else size / 2
    starts, span = seen.windows[:, :2], seen.windows[0, 2:] - seen.windows[0, :2]
    resized = (span * seen.long_side / span.max()).round().clip(1)  # a view, for the network
    canvas = (size * min(seen.long_side / span.max() / 2, 1)).round().clip(1).astype(int)
    factor, home = canvas / size, abs(starts + span / 2 - at).max(1).argmin()
    totals, weights = dict[str, np.ndarray](), np.zeros(canvas[::-1], np.float32)
    for index, start in enumerate(progress.bar(starts, "Explaining", unit="tile")):
        view = image[start[1] : start[1] + span[1], start[0] : start[0] + span[0]]
        point = ((at - start) * resized / span).clip(0) if index == home else None
        low = np.floor(start * factor).astype(int)
        high = np.ceil((start + span) * factor).astype(int).clip(max=canvas)
        place = np.s_[low[1] : high[1], low[0] : high[0]]
        weight = np.outer(*(np.bartlett(n + 2)[1:-1] ** 2 for n in (high - low)[::-1]))
        weights[place] += weight
        for name, heat in stages(detector, view, seen.long_side, wanted, point).items():
            cell = heat.stride * span / resized * factor
            origin = start * factor - low + (heat.anchor - 0.5) * cell
            placed = _placed(heat.values, cell, origin, weight.shape)
            totals.setdefault(name, np.zeros_like(weights))[place] += weight * placed
    return _Maps({name: total / weights for name, total in totals.items()}, np.array(at))


def _placed(values: np.ndarray, cell: np.ndarray, origin: np.ndarray, shape: Any) -> np.ndarray:
    """In an array of that shape, with cells of `cell` (x, y) pixels that start at `origin`."""
    if (cell < 1).all():  # averaged, because sampling would step over a small object
        smaller = cv2.resize(values, None, None, *cell.clip(1 / min(values.shape)), cv2.INTER_AREA)
        values, cell = smaller, cell / cell.clip(1 / min(values.shape))
    matrix = np.column_stack([np.diag(cell), origin + cell / 2 - 0.5])
    return cv2.warpAffine(values, matrix, shape[::-1], borderMode=cv2.BORDER_REPLICATE)


def _limits(stage: str, heat: np.ndarray) -> tuple[float, float]:
    if stage == "score":
        return 0, 1
    return (-DECADES, 0) if stage.startswith("reach-") else (heat.min(), heat.max())


def _inside(zoom: Corners | None, image: np.ndarray) -> Corners:
    height, width = image.shape[:2]
    corners = [0, 0, width, height] if zoom is None else [*map(int, zoom)]
    if not (
        len(corners) == 4
        and 0 <= corners[0] < corners[2] <= width
        and 0 <= corners[1] < corners[3] <= height
    ):
        raise UserError(f"zoom must be left, top, right, bottom, within {width} x {height} px.")
    return corners


def _require_stages(asked: Sequence[str], offered: list[str]) -> None:
    for name in (name for name in asked if name not in offered):
        raise UserError(
            f"Unknown stage {name!r}. Choose from {', '.join(dict.fromkeys(offered))}, or name a "
            "layer that gives a feature map."
        )
