"""The rows of a YOLO label file: boxes, polygons, rotated boxes and poses, each read as a box."""

import re
from pathlib import Path

import cv2
import numpy as np

from lcbhd.data.checks import LARGEST, Labels, Where
from lcbhd.data.problems import Place
from lcbhd.data.readers.labels import SEPARATORS, class_indices, number_table
from lcbhd.data.readers.shapes import expecting
from lcbhd.files import read_text
from lcbhd.runtime.errors import UserError

_CORNERS = np.kron([[1, 1], [-0.5, 0.5]], np.eye(2))  # from centre and size
_DECIMAL_COMMA = re.compile(r'(?<=[ \t;"]\d),(?=\d)')
_FORM = "'class x y width height', or 'class x1 y1 x2 y2 x3 y3 ...' for a polygon"


class RowReader:
    """Reads one dataset's files. `pose` is how many numbers follow the box, by its YAML file."""

    def __init__(self, ids: range, pose: int | None) -> None:
        self.ids, self.pose = ids, pose
        self.looks: dict[str, list[Place]] = {"polygon": [], "pose": [], "either": []}

    def labels(self, file: Path, size: tuple[int, int]) -> Labels:
        text = read_text(file)
        text = text if "." in text else _DECIMAL_COMMA.sub(".", text)  # fractions have no thousands
        try:
            table, where = number_table(file, text, _FORM, 5)  # the usual kind, at NumPy's speed
        except UserError:
            table, where = self._table(file, text)
        edges = np.array([*size, *size], np.float64)
        boxes = (table[:, 1:] * edges) @ _CORNERS
        if np.count_nonzero(boxes < 0) or np.count_nonzero(boxes > edges):
            if (pixels := table[:, 1:] > 1.5).any():  # rounding overshoots a little; pixels, by far
                place = where(int(pixels.any(1).argmax()))
                raise UserError(f"{place}: coordinates must be fractions of the image, not pixels.")
            inside = boxes.clip(0, edges)
            boxes = np.where(
                abs(boxes - inside) < 0.01, inside, boxes
            )  # only rounded past the edge
        return Labels(boxes, class_indices(table[:, 0], self.ids, where), where)

    def finish(self) -> None:
        """One row cannot tell a polygon from a pose, but a dataset's rows together can."""
        polygons, poses, unclear = map(len, self.looks.values())
        if self.pose is None and poses > polygons + unclear / 3:
            raise UserError(
                f"{self.looks['pose'][0]}: this may be a polygon, but it and other rows look like "
                "a box and then key points. Give the dataset a YAML file with 'kpt_shape: [POINTS, "
                "2 or 3]', or with 'kpt_shape: [0, 0]' if they are polygons."
            )

    def _table(self, file: Path, text: str) -> tuple[np.ndarray, Where]:
        rows, places = [], []
        for number, line in enumerate(text.splitlines(), 1):
            if cells := line.translate(SEPARATORS).split():
                places.append(place := Place(file, number))
                with expecting(place, f"{_FORM}; found {line.strip()[:80]!r}"):
                    row = np.array(cells, np.float64)
                    if len(row) < 5 or not abs(row).max() < LARGEST or _DECIMAL_COMMA.search(line):
                        raise ValueError(line)
                    rows.append(self._box(row, place))
        return np.array(rows).reshape(-1, 5), places.__getitem__

    def _box(self, row: np.ndarray, place: Place) -> np.ndarray:
        """(class, centre x, centre y, width, height)."""
        # A key point's third number is 0 or 1 if it is hidden, and 2 if it is visible.
        flagged = len(row) % 3 == 2 and np.isin(row[7::3], (0, 1, 2)).all()
        if len(row) in (5, 5 + (self.pose or 0)) or (
            flagged and (2 in row[7::3] or len(row) % 2 == 0)
        ):
            return row[:5]
        if len(row) % 2 == 0:
            raise UserError(
                f"{place}: expected {_FORM}, but its {len(row)} numbers are one too many for "
                "either. If the last is a confidence, these are detections: remove it to use them "
                "as labels."
            )
        points = row[5:].reshape(-1, 3 if flagged else 2)[:, :2]
        self.looks[_look(row, points[points.any(1)])].append(place)  # (0, 0) is a hidden point
        low, high = row[1:].reshape(-1, 2).min(0), row[1:].reshape(-1, 2).max(0)
        return np.hstack([row[0], (low + high) / 2, high - low])


def _look(row: np.ndarray, points: np.ndarray) -> str:
    """What a row looks like, if its first four numbers are taken for a box."""
    centre, sides, outline = row[1:3], row[3:5], row[1:].reshape(-1, 2).astype(np.float32)
    if (abs(points - centre) > 0.55 * sides).any():  # key points lie in their box
        return "polygon"
    if (abs(sides - centre) > 0.55 * sides).any():  # a second corner would lie near the others
        return "pose"
    low, high = points.min(0, initial=1), points.max(0, initial=0)
    fills = (low < centre) & (centre < high) & (high - low > 0.3 * sides)
    tangled = cv2.contourArea(outline) < 0.8 * cv2.contourArea(cv2.convexHull(outline))
    return "pose" if fills.all() and tangled else "either"
