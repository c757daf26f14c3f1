"""What the figures share: a grid of images, the models' names, and saving."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lcbhd.drawing import figure_bytes
from lcbhd.files import printable, write_atomically
from lcbhd.models.weights import FILE_NAME, is_shipped
from lcbhd.runtime.errors import UserError

Weights = str | Path | Sequence[str | Path]
WIDTH, DPI = 4.2, 150  # of a panel, in inches; of a saved figure
GAP, ABOVE, UNDER = 0.06, 0.24, 0.2  # inches between panels, for a title, and for a colour bar
PIXELS = round(WIDTH * DPI)
MOST = 8  # models in one figure


class Panels(Figure):
    """A notebook shows it, whether or not pyplot is in use."""

    def encoded(self, format: str = "png") -> bytes:
        options: Any = {"pil_kwargs": {"compress_level": 1}} if format == "png" else {}
        return figure_bytes(self, format, dpi=DPI, **options)

    def _repr_png_(self) -> bytes:
        return self.encoded()

    def save(self, path: str | Path) -> Path:
        """In the format that its suffix names, such as .png or .pdf."""
        file = Path(path).expanduser()
        write_atomically(file, self.encoded(file.suffix[1:] or "png"))
        return file


def grid(shapes: Sequence[float], columns: int, below: float = 0) -> tuple[Panels, Any]:
    """A row for each ratio of height to width, and `below` inches for a legend.

    The places are fixed, because a layout engine would draw every image twice.
    """
    heights = [WIDTH * min(max(shape, 0.15), 2) for shape in shapes]
    size = np.array(
        [(WIDTH + GAP) * columns + GAP, sum(heights) + (ABOVE + UNDER) * len(heights) + below]
    )
    figure = Panels(tuple(size), layout="none")  # type: ignore[arg-type]
    axes, top = np.empty((len(heights), columns), object), size[1]
    for row, height in enumerate(heights):
        top -= ABOVE + height + UNDER
        for column in range(columns):
            place = GAP + column * (WIDTH + GAP), top + UNDER, WIDTH, height
            axes[row, column] = figure.add_axes(place / np.tile(size, 2))
            axes[row, column].set_axis_off()
    return figure, axes


def title(ax: Any, text: str) -> None:
    text = printable(text)
    ax.set_title(text if len(text) <= 60 else f"…{text[-59:]}", size=9, y=1, parse_math=False)


def named(weights: Weights) -> dict[str, str | Path]:
    """By the shortest ends of their paths that tell them apart."""
    given = [weights] if isinstance(weights, str | Path) else weights
    paths = [each if is_shipped(each) else Path(each).expanduser().absolute() for each in given]
    homes = [path.parent if path.name == FILE_NAME else path for path in map(Path, paths)]
    if not 0 < len({*homes}) == len(homes) <= MOST:
        raise UserError(f"Name from 1 to {MOST} weights, and each of them once.")
    length = 1
    while len(names := dict.fromkeys("/".join(h.parts[-length:]) for h in homes)) < len(homes):
        length += 1
    return dict(zip(names, paths, strict=True))
