"""A table with a row for each box, as DeepForest, TensorFlow, Roboflow and RetinaNet write it."""

import csv
import io
import re
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from lcbhd.data.checks import LARGEST
from lcbhd.data.dataset import Dataset, DatasetBuilder
from lcbhd.data.images import SUFFIXES
from lcbhd.data.problems import Place
from lcbhd.data.readers import shapes
from lcbhd.data.readers.folders import label_files, opening, split_of
from lcbhd.data.readers.locating import Locator
from lcbhd.data.readers.shapes import Entry, Shape, expecting
from lcbhd.files import read_text
from lcbhd.runtime.errors import UserError

_SUFFIXES = (".csv", ".tsv")
# Each column's headings, the best first, in lower case and without spaces or punctuation.
# x and y are not among them, since they may be a box's corner or its centre.
_HEADINGS = {
    "image": "imagepath filepath path filename imagename imagefile imgpath imgname image file img "
    "imageid",
    "label": "label labelname classname class categoryname category labels name classid categoryid",
    "left": "xmin x1 left xtl bboxx bboxleft",
    "top": "ymin y1 top ytl bboxy bboxtop",
    "right": "xmax x2 right xbr",
    "bottom": "ymax y2 bottom ybr",
    "boxwidth": "bboxwidth boxwidth bboxw w",
    "boxheight": "bboxheight boxheight bboxh h",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
    "split": "split subset set",
    "score": "score confidence conf",
    "crowd": "iscrowd difficult ignore",
}
_CORNERS = ("left", "top", "right", "bottom")
_NEEDED = "the columns image, xmin, ymin, xmax, ymax and label, in pixels"


class _Layout(NamedTuple):
    separator: str
    columns: dict[str, int]
    header: list[str]
    skipped: int  # rows down to the header


def recognises(path: Path) -> bool:
    files = label_files(path, _SUFFIXES, sampled=True)
    return any(file == path or _layout(opening(file)) for file in files)


def read(path: Path) -> Dataset:
    builder, entries = DatasetBuilder(), []
    locator = Locator(path, builder)
    for file in label_files(path, _SUFFIXES):
        if file == path or _layout(opening(file)):
            entries += _entries(file, locator.split(file))
        elif locator.split(file):  # such as a val.csv with other headings
            builder.report("unread-table", file, _NEEDED)
    return shapes.assemble(path, "csv", entries, locator, builder)


def _rows(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)


def _layout(text: str) -> _Layout | None:
    """From a header in the first rows, or else from a first row in RetinaNet's order."""
    for separator in ",;\t|":
        rows = [[cell.strip() for cell in r] for r in islice(_rows(text[:4096], separator), 10)]
        for number, row in enumerate(rows, 1):
            if columns := _columns(row):
                return _Layout(separator, columns, row, number)
        image, *cells = next(filter(any, rows), [""])
        pattern = r"([\d.,]+\t){4}[^\W\d][^\t]*\t*|\t{4,}"
        if image.lower().endswith(SUFFIXES) and re.fullmatch(pattern, "\t".join(cells)):
            order = ("image", *_CORNERS, "label")
            return _Layout(separator, {name: at for at, name in enumerate(order)}, [], 0)
    return None


def _columns(header: list[str]) -> dict[str, int] | None:
    plain = [re.sub(r"\(.*\)|[\W_]", "", cell.lower()) for cell in header]
    columns = {
        name: plain.index(headings[0])
        for name, words in _HEADINGS.items()
        if (headings := [word for word in words.split() if word in plain])
    }
    if not {"right", "boxwidth"} & {*columns} and {"width", "height"} <= {*plain}:
        columns = {k: v for k, v in columns.items() if plain[v] not in ("width", "height")}
        columns |= {"boxwidth": plain.index("width"), "boxheight": plain.index("height")}
    sides = {"right", "bottom"} <= {*columns} or {"boxwidth", "boxheight"} <= {*columns}
    # With no column of classes there is one class, unless an unknown column may be that column.
    labelled = "label" in columns or sum(map(bool, plain)) == len(columns)
    return columns if sides and labelled and {"image", "left", "top"} <= {*columns} else None


def _entries(file: Path, split: str | None) -> list[Entry]:
    if (layout := _layout(text := read_text(file).replace("\x1a", ""))) is None:
        raise UserError(f"{file} needs a header row with {_NEEDED}. Rename its columns so.")
    rows, entries = _rows(text, layout.separator), dict[tuple[str, str | None], Entry]()
    try:
        for row in islice(rows, layout.skipped, None):
            if not any(cells := [cell.strip() for cell in row]) or cells == layout.header:
                continue
            place, found = Place(file, rows.line_num), layout.separator.join(row)[:80]
            with expecting(place, f"{_NEEDED}; found {found!r}"):
                note = len(cells) == 1 and not cells[0].lower().endswith(SUFFIXES)
                if note or any(cells[len(layout.header) or 6 :]):
                    raise ValueError(cells)
                cell = dict.fromkeys(layout.columns, "")
                cell |= {name: cells[at] for name, at in layout.columns.items() if at < len(cells)}
                own, sides = split_of(cell.get("split", "")) or split, ("width", "height")
                size = shapes.recorded_size(*(_number(cell.get(s) or "0", layout) for s in sides))
                entry = Entry(file, shapes.class_name(cell["image"]), own, [], size)
                entries.setdefault((entry.image, own), entry).shapes += _shapes(cell, layout, place)
    except csv.Error as error:
        raise UserError(f"{file}, line {rows.line_num}: {error}. Close its quotes.") from None
    if 0 < max((max(s.box) for e in entries.values() for s in e.shapes), default=0) <= 1.5:
        raise UserError(f"{file}: boxes must be in pixels, not fractions of the image.")
    return list(entries.values())


def _shapes(cell: dict[str, str], layout: _Layout, place: Place) -> list[Shape]:
    """None for a row that only names an image, which is then an image with no objects."""
    keys = _CORNERS if {*_CORNERS} <= {*cell} else ("left", "top", "boxwidth", "boxheight")
    if not any(cell.get(key) for key in (*keys, "label")):
        return []
    if _number(cell.get("score") or "1", layout) < 1:
        raise UserError(f"{place}: it has a score, so it is a detection and not a label.")
    x, y, a, b = (_number(cell[key], layout) for key in keys)
    box = (x, y, a, b) if keys == _CORNERS else (x, y, x + a, y + b)
    crowd = cell.get("crowd", "").lower() in ("1", "1.0", "true", "yes")
    return [Shape(shapes.class_name(cell.get("label", "object")), box, place, crowd)]


def _number(text: str, layout: _Layout) -> float:
    """A comma is a decimal point, unless it may separate thousands, as in 1,234."""
    unclear = layout.separator != ";" and re.fullmatch(r"[1-9]\d?,\d{3}", text)
    if unclear or not abs(value := float(text.replace(",", "."))) < LARGEST:
        raise ValueError(text)
    return value
