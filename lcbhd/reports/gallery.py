"""Zoomed crops of single errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw

from lcbhd.drawing import COLOURS
from lcbhd.metrics.errors import ERRORS, Kind
from lcbhd.reports.findings import Findings
from lcbhd.reports.label_faults import sure
from lcbhd.reports.summary import KINDS

SIDE, ROW = 224, 6  # a crop's pixels, and the crops of one kind
LABELLED, DETECTED = COLOURS[:2]


@dataclass(frozen=True)
class Crop:
    picture: Image.Image
    caption: str
    image: str


def worst(findings: Findings) -> dict[str, list[Crop]]:
    """For each kind of error, those with the highest scores. Of missed objects, the largest."""
    errors = findings.errors
    missed = np.flatnonzero(errors.missed)
    largest = missed[np.argsort(-errors.truth.areas[missed])[:ROW]]
    cases = {Kind.MISSED: [(-1, target) for target in largest]}
    for kind in ERRORS[:-1]:
        rows = np.flatnonzero(findings.shown & (errors.kind == kind))[:ROW]
        cases[kind] = [(row, errors.target[row]) for row in rows]
    costliest = sorted(ERRORS, key=lambda kind: -findings.lost[kind])
    return {KINDS[kind][0]: _crops(findings, cases[kind]) for kind in costliest if cases[kind]}


def label_mistakes(findings: Findings) -> list[Crop]:
    """Sure detections where nothing is labelled, or on an object that no box of its class finds."""
    errors = findings.errors
    doubted = (errors.kind == Kind.CLASS) & errors.unfound[errors.target]
    rows = np.flatnonzero(sure(errors) & (doubted | (errors.kind == Kind.BACKGROUND)))[: 2 * ROW]
    return _crops(findings, [(row, errors.target[row]) for row in rows])


def _crops(findings: Findings, cases: Sequence[tuple[int, int]]) -> list[Crop]:
    """For pairs of a detection and an object. -1 stands for none."""
    found, truth, crops = findings.errors.found, findings.errors.truth, []
    pixels = lru_cache(1)(lambda index: Image.fromarray(findings.samples[index].image()))
    for row, target in cases:
        index = truth.images[target] if row < 0 else findings.errors.images[row]
        sample, words = findings.samples[index], []
        boxes = [truth.boxes[target]] if target >= 0 else []
        if row >= 0:
            boxes.append(found.boxes[row])
            words.append(f"detected {findings.classes[found.labels[row]]} {found.scores[row]:.2f}")
        if target >= 0:
            words.append(f"labelled {findings.classes[truth.labels[target]]}")
        corners = np.reshape(boxes, (-1, 2))
        side = int(max(2.5 * np.ptp(corners, axis=0).max(), 48))
        left, top = ((corners.min(0) + corners.max(0) - side) // 2).astype(int).tolist()
        picture = pixels(index).crop((left, top, left + side, top + side)).resize((SIDE, SIDE))
        lines = [(box, LABELLED, 1) for box in sample.boxes]
        lines += [(truth.boxes[target], LABELLED, 2)] if target >= 0 else []
        lines += [(found.boxes[row], DETECTED, 2)] if row >= 0 else []
        pen = ImageDraw.Draw(picture)
        for box, colour, width in lines:
            placed = (box - [left, top, left, top]) * SIDE / side
            pen.rectangle(placed.tolist(), outline=colour, width=width)
        crops.append(Crop(picture, "; ".join(words), sample.name))
    return crops
