"""Boxes on images: on a figure's axes, or into the pixels of an image of any size."""

import io
import warnings
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from lcbhd.files import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from lcbhd.detections import Detections

# Okabe and Ito's colour-blind-safe palette, then three of Paul Tol's.
COLOURS = [
    *("#56B4E9", "#E69F00", "#CC79A7", "#009E73", "#F0E442", "#D55E00", "#0072B2"),
    *("#BBBBBB", "#99DDFF", "#BBCC33"),
]
MIN_WIDTH = 640  # smaller images are enlarged, so that labels leave their objects visible
TINT = 60  # a region's opacity, of 255; the 50% region lies in the 90% one, so gets it twice
SMALL = 64  # a box with a shorter side than this is kept clear of halos and labels
CELL = 4  # pixels a side, in the map of where a label would hide something


def class_colour(label: int) -> str:
    return COLOURS[label % len(COLOURS)]


def show_boxes(
    ax: "Axes",
    image: np.ndarray | None,
    boxes: Any,
    labels: Sequence[int] | np.ndarray | None = None,
    texts: Sequence[str] | None = None,
    **style: Any,
) -> None:
    """Draw (left, top, right, bottom) boxes, coloured by label, on an image or on what is there.

    Pixel (0, 0) covers the square from 0 to 1, as it does for the boxes.
    """
    from matplotlib.patches import Rectangle

    if image is not None:
        ax.imshow(image, extent=(0, image.shape[1], image.shape[0], 0))
        ax.set(xlabel="x (pixels)", ylabel="y (pixels)")
    for index, (left, top, right, bottom) in enumerate(np.asarray(boxes).tolist()):
        colour = "white" if labels is None else class_colour(labels[index])
        look: dict[str, Any] = {"fill": False, "edgecolor": colour, "linewidth": 1.3} | style
        ax.add_patch(Rectangle((left, top), right - left, bottom - top, **look))
        if texts is not None:
            tag = {"facecolor": look["edgecolor"], "edgecolor": "none", "pad": 0.8}
            ax.text(
                left, top, texts[index], color=_ink(look["edgecolor"]), fontsize=7, va="bottom",
                bbox=tag, clip_on=True, parse_math=False,
            )  # fmt: skip


def figure_bytes(figure: Any, format: str, **options: Any) -> bytes:
    """A Matplotlib figure as a file. A name in a script that the font lacks gives no warning."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(buffer := io.BytesIO(), format=format, **options)
    return buffer.getvalue()


def annotate(image: np.ndarray, found: "Detections", classes: Sequence[str]) -> Image.Image:
    """Boxes, each in a halo as wide as its 50% and its 90% region let an edge move outwards.

    Lines and labels go by a box's size. A label that would hide another, or a small box, is left
    out unless it is the first of its class.
    """
    zoom = max(MIN_WIDTH // max(image.shape[:2]), 1)
    image = image.repeat(zoom, 0).repeat(zoom, 1) if zoom > 1 else image
    canvas = Image.fromarray(image)
    pen, boxes = ImageDraw.Draw(canvas, "RGBA"), found.boxes * zoom
    sides = (boxes[:, 2:] - boxes[:, :2]).min(1)
    if found.covariance is not None:
        reaches = zoom * found.reaches()
        for box, reach, label in zip(boxes.round(), reaches.round(), found.labels, strict=True):
            for widths in reach:
                _frame(pen, box, widths, (*ImageColor.getrgb(class_colour(label)), TINT))
        for x0, y0, x1, y1 in boxes[sides < SMALL].round().clip(0).astype(int).tolist():
            canvas.paste(Image.fromarray(image[y0:y1, x0:x1]), (x0, y0))  # under no one's halo
    busy = np.zeros((canvas.height // CELL + 1, canvas.width // CELL + 1), bool)
    for box, side, label in reversed(list(zip(boxes, sides, found.labels, strict=True))):
        width = 1 + int(side > 24) + int(side / 200)
        pen.rectangle(box.round().tolist(), outline=class_colour(label), width=width)  # best on top
        busy[_cells(box)] |= side < SMALL
    named, usual = set(), np.clip(max(canvas.size) / 90, 12, 22)  # as large on a screen
    for box, side, score, label in zip(boxes, sides, found.scores, found.labels, strict=True):
        size = int(np.clip(side / 10, usual, 44))
        tag = _tag(f"{classes[label]} {score:.2f}", class_colour(label), size)
        left = max(min(round(box[0]), canvas.width - tag.width), 0)
        tops = [round(box[1]) - tag.height - CELL, round(box[3]) + CELL]  # above, or else below
        tops = [top for top in tops if 0 <= top <= canvas.height - tag.height] or [0]
        places = {
            t: _cells(np.array([left, t, left + tag.width, t + tag.height - 1])) for t in tops
        }
        top = min(tops, key=lambda top: busy[places[top]].any())
        if label not in named or not busy[places[top]].any():
            canvas.paste(tag, (left, top))
            busy[places[top]] = True
            named.add(label)
    return canvas


@lru_cache(2048)
def _tag(text: str, colour: str, size: int) -> Image.Image:
    """Text on a plain patch, which can be read whatever the photograph shows."""
    font, text = _font(size), printable(text)
    tag = Image.new("RGB", (round(font.getlength(text)) + 4, round(1.2 * size)), colour)
    ImageDraw.Draw(tag).text((2, tag.height / 2), text, _ink(colour), font, anchor="lm")
    return tag


def _ink(ground: Any) -> str:
    from matplotlib.colors import to_rgb

    return "black" if np.dot(to_rgb(ground), [0.3, 0.59, 0.11]) > 0.4 else "white"


def _frame(pen: ImageDraw.ImageDraw, box: np.ndarray, widths: np.ndarray, colour: tuple) -> None:
    """A band round the outside of a box, with its own width on each edge."""
    (left, top, right, bottom), (x0, y0, x1, y1) = box, box + widths * [-1, -1, 1, 1]
    strips = [(x0, y0, x1, top - 1), (x0, bottom + 1, x1, y1)]
    strips += [(x0, top, left - 1, bottom), (right + 1, top, x1, bottom)]
    for strip in strips:
        if strip[0] <= strip[2] and strip[1] <= strip[3]:
            pen.rectangle(strip, fill=colour)


def _cells(box: np.ndarray) -> tuple[slice, slice]:
    left, top, right, bottom = (box // CELL).astype(int)
    return np.s_[top : bottom + 1, left : right + 1]


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    from matplotlib.font_manager import findfont

    return ImageFont.truetype(findfont("DejaVu Sans"), size)
