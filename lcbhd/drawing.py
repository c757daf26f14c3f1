"""Boxes on pictures."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lcbhd.detections import Detections

# Okabe and Ito's colour-blind-safe palette, then three of Paul Tol's.
COLOURS = [
    *("#56B4E9", "#E69F00", "#CC79A7", "#009E73", "#F0E442", "#D55E00", "#0072B2"),
    *("#BBBBBB", "#99DDFF", "#BBCC33"),
]
MIN_WIDTH = 640  # smaller pictures are enlarged, so that labels leave their objects visible


def class_colour(label: int) -> str:
    return COLOURS[label % len(COLOURS)]


def annotate(image: np.ndarray, found: Detections, classes: Sequence[str]) -> Image.Image:
    from matplotlib.font_manager import findfont

    zoom = max(MIN_WIDTH // max(image.shape[:2]), 1)
    picture = Image.fromarray(image.repeat(zoom, axis=0).repeat(zoom, axis=1))
    pen, unit = ImageDraw.Draw(picture), max(max(picture.size) / 900, 1)
    font = ImageFont.truetype(findfont("DejaVu Sans"), round(11 * unit))
    rows = zip((found.boxes * zoom).tolist(), found.scores, found.labels, strict=True)
    for box, score, label in reversed(list(rows)):  # the best is drawn last, on top
        colour, text = class_colour(label), f"{classes[label]} {score:.2f}"
        pen.rectangle(box, outline=colour, width=round(2 * unit))
        left = min(box[0], picture.width - pen.textlength(text, font))
        corner = (max(left, 0), max(box[1] - 14 * unit, 0))
        pen.text(corner, text, colour, font, stroke_width=round(unit), stroke_fill="black")
    return picture
