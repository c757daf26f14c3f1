"""CVAT's own XML, "CVAT for images 1.1"."""

from pathlib import Path
from xml.etree.ElementTree import Element

from lcbhd.data.dataset import Dataset, DatasetBuilder
from lcbhd.data.readers import markup, shapes
from lcbhd.data.readers.folders import label_files, split_of
from lcbhd.data.readers.locating import Locator
from lcbhd.data.readers.shapes import Box, Entry, Shape, expecting
from lcbhd.runtime.errors import UserError

_NUMBERS = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
    "polygon": (),
}


def recognises(path: Path) -> bool:
    return any(map(markup.is_cvat, label_files(path, ".xml", sampled=True)))


def read(path: Path) -> Dataset:
    builder, entries, declared = DatasetBuilder(), [], list[str]()
    locator = Locator(path, builder)
    for file in filter(markup.is_cvat, label_files(path, ".xml")):
        root, place = markup.parse(file)
        if root.find("track") is not None:
            raise UserError(f"{file} is in 'CVAT for video'. Export it as 'CVAT for images'.")
        names = (label.findtext("name", "").strip() for label in root.iterfind("meta//label"))
        declared += filter(None, names)
        for image in root.iterfind("image"):
            split = split_of(image.get("subset", "")) or locator.split(file)
            with expecting(place(image), "an image with a name, a width and a height"):
                size = shapes.recorded_size(image.get("width"), image.get("height"))
                entries.append(entry := Entry(file, image.attrib["name"], split, [], size))
            for shape in image:
                if shape.tag in _NUMBERS:
                    numbers = ", ".join(_NUMBERS[shape.tag]) or "points"
                    with expecting(place(shape), f"a label, and numbers in {numbers}"):
                        name = shapes.class_name(shape.get("label"))
                        entry.shapes.append(Shape(name, _box(shape), place(shape)))
                elif shape.tag != "tag":  # which is about the whole image
                    builder.report("not-a-box", place(shape), shape.tag)
    return shapes.assemble(path, "cvat", entries, locator, builder, declared)


def _box(shape: Element) -> Box:
    if shape.tag == "polygon":
        return shapes.enclosing([point.split(",") for point in shape.attrib["points"].split(";")])
    x, y, a, b = (float(shape.attrib[name]) for name in _NUMBERS[shape.tag])
    if shape.tag == "ellipse":
        return shapes.ellipse(x, y, a, b, shape.get("rotation"))
    corners = (x, y, x + a, y + b) if shape.tag == "mask" else (x, y, a, b)
    return shapes.rectangle(corners, shape.get("rotation"))
