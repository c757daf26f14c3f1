"""Pascal VOC's XML, which DUT Anti-UAV and labelImg use too."""

import re
from pathlib import Path
from unicodedata import normalize

import numpy as np

from lcbhd.data.checks import LARGEST, Labels
from lcbhd.data.dataset import Dataset, DatasetBuilder
from lcbhd.data.images import find_files
from lcbhd.data.problems import Place
from lcbhd.data.readers import markup
from lcbhd.data.readers.folders import (
    IMAGE_FOLDERS,
    MASKS,
    by_stem,
    child,
    class_names,
    files_in,
    images_of,
    is_flat,
    listed_stems,
    split_below,
    split_folders,
    split_of,
    subfolders,
)
from lcbhd.data.readers.orphans import account
from lcbhd.data.readers.shapes import expecting, rectangle
from lcbhd.data.sample import Sample
from lcbhd.runtime.errors import UserError

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def recognises(path: Path) -> bool:
    return bool(_places(path))


def read(path: Path) -> Dataset:
    builder, places = DatasetBuilder(), _places(path)
    given = class_names(path, *(folder for _, *pair in places for folder in pair))
    known = dict.fromkeys(normalize("NFC", name) for name in given or [])
    index = {name: place for place, name in enumerate(known)}
    parts: list[tuple[str, Sample]] = []
    read_from: dict[Sample, Path] = {}
    wrapped = len(subfolders(path)) == 1 and places[0][1] != path  # whose name is then no split
    root = subfolders(path)[0] if wrapped else path
    for split, folder, inner in places:
        files, images = by_stem(inner, (".xml",), inner != folder), images_of(folder)
        if files and not files.keys() & images.keys():
            _labels(next(iter(files.values())), {}, False)  # another kind of XML is named as such
            images = _search(root, files, builder) or images
        lists = listed_stems(child(child(folder, "imagesets"), "main"))
        complete = any(split.startswith("train") for each in lists.values() for split in each)
        for stem in sorted(images or files):
            *above, last = stem.split("/")
            image = images.get(stem) or folder / f"{stem}.jpg"
            if complete and last not in lists:
                if stem not in files:  # or else its label file is reported, as an orphan
                    builder.report("unlisted", image)
                continue
            labels = _labels(files[stem], index, bool(given)) if stem in files else Labels()
            sample = builder.measured(image, labels)
            own = split_of(*above) or split_below(root, image) or split
            parts += [(each, sample) for each in lists.get(last, [own])]
            if stem in files:
                read_from[sample] = files[stem]
        absent = sorted(set(lists) - {stem.rpartition("/")[2] for stem in (*files, *images)})
        for stem in absent:
            builder.report("absent", folder / stem)
    parts = account(sorted({path, root}), ".xml", parts, read_from, builder)
    names = list(index) if given else sorted(index)
    order = np.argsort([index[name] for name in names])  # from the order met to that of `names`
    for sample in {sample for _, sample in parts}:
        sample.labels, sample.crowd_labels = order[sample.labels], order[sample.crowd_labels]
    return builder.dataset(path, "voc", dict(enumerate(names, 1)), parts)


def _places(root: Path) -> list[tuple[str, Path, Path]]:
    """(split, a folder, where its XML files are), for the root, its splits and VOC's years."""
    years = [("train", f) for f in subfolders(root) if re.fullmatch(r"VOC\d+", f.name.upper())]
    found = []
    for split, folder in [("train", root), *split_folders(root), *years]:
        for inner in (child(folder, "annotations", "xml", "xmls", "labels"), folder):
            below = [inner, *subfolders(inner)] if inner != folder else [inner]
            if any(map(_has_xml, below)):
                found.append((split, folder, inner))
                break
        else:  # labelImg saves beside the images
            if _has_xml(inner := child(folder, "images", "jpegimages")):
                found.append((split, folder, inner))
    taken = {folder for _, *pair in found for folder in pair}
    others = [f for f in subfolders(root) if f not in taken and is_flat(f, ".xml")]
    return found + [("train", f, f) for f in others if found or len(others) > 1]


def _has_xml(folder: Path) -> bool:
    return not all(map(markup.is_cvat, files_in(folder, ".xml")))


def _search(root: Path, files: dict[str, Path], builder: DatasetBuilder) -> dict[str, Path]:
    """Images by name, in folders of no usual name. Never a mask, or one of another split."""
    named: dict[str, list[Path]] = {}
    for image in find_files(root):
        if not any(map(MASKS.match, image.parts[len(root.parts) : -1])):
            named.setdefault(image.stem, []).append(image)
    found = {}
    for stem, file in files.items():
        own = split_below(root, file)
        fits = [
            p for p in named.get(file.stem, []) if not own or split_below(root, p) in (own, None)
        ]
        if len(fits) > 1:
            raise UserError(
                f"{file} may label {fits[0]} or {fits[1]}. Put the images beside their labels, "
                f"or beside the labels' folder in one called {' or '.join(IMAGE_FOLDERS)}."
            )
        if fits:
            found[stem] = fits[0]
    homes = {image.parent for image in found.values()}
    labelled = {file.stem for file in find_files(root, (".xml",))}
    bare = (p for stem in named.keys() - labelled for p in named[stem] if p.parent in homes)
    reported = {problem.file for problem in builder.problems}
    for name in sorted(set(map(str, bare)) - reported):
        builder.report("no-label-file", name)
    return found


def _labels(file: Path, index: dict[str, int], closed: bool) -> Labels:
    """Corners are taken as written. A new class is added to `index`, unless it is `closed`."""
    root, place = markup.parse(file)
    if root.tag.lower() != "annotation":
        raise UserError(f"{file} is no Pascal VOC file: it must open with <annotation>.")
    objects = list(root.iter("object"))

    def where(row: int) -> Place:
        return place(objects[row])

    rows = []
    for row, entry in enumerate(objects):
        name, box = normalize("NFC", entry.findtext("name", "").strip()), entry.find("bndbox")
        corners = [np.nan] if box is None else [_number(box.findtext(tag)) for tag in _CORNERS]
        if not name or not sum(map(abs, corners)) < LARGEST:
            raise UserError(f"{where(row)}: expected a name, and numbers in {', '.join(_CORNERS)}.")
        if closed and name not in index:
            raise UserError(f"{where(row)}: {name!r} is not in the list of classes. Add it there.")
        for attribute in entry.findall("attributes/attribute[name='rotation']"):  # CVAT's
            with expecting(where(row), "a number of degrees in its rotation"):
                corners = [*rectangle(corners, attribute.findtext("value"))]
        difficult = entry.findtext("difficult", "").strip().lower() in ("1", "true")
        rows.append((*corners, index.setdefault(name, len(index)), difficult))
    table = np.array(rows, np.float64).reshape(-1, 6)
    size = next(root.iter("size"), root)
    sides = (_number(size.findtext(side)) for side in ("width", "height"))
    width, height = (round(side) if 0 < side < LARGEST else 0 for side in sides)
    kinds = table[:, 4].astype(np.int64)
    return Labels(table[:, :4], kinds, where, table[:, 5] != 0, size=(width, height))


def _number(text: str | None) -> float:
    try:
        return float(text or "")
    except ValueError:
        return np.nan
