"""YOLO and VOC take an image with no label file to be empty, so no such file may go unnoticed."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from lcbhd.data.images import SUFFIXES, walk
from lcbhd.data.readers.folders import split_below
from lcbhd.data.sample import Sample
from lcbhd.runtime.errors import UserError

FORMATS = {".txt": "YOLO", ".xml": "Pascal VOC"}
_BOXES = re.compile(rb'<object\b|<box\b|\A\W*\d(?:[\d.eE+-]*[ \t,;"]+[\d.-]){4}')


def mostly_xml(root: Path) -> bool:
    """Whether more images have an XML file of their name than a text file."""
    names = [name for *_, names in walk(root) for name in names]
    if not any(name.lower().endswith(".xml") for name in names):
        return False
    stems = _picture_stems(names)
    counts = Counter(name[-4:].lower() for name in names if name[:-4] in stems)
    return counts[".xml"] > counts[".txt"]


def account(
    tops: Iterable[Path],
    suffix: str,
    parts: list[tuple[str, Sample]],
    files: dict[Sample, Path],
    problems: list[str],
) -> list[tuple[str, Sample]]:
    """Reports the label files below `tops` that no sample was read from.

    Returns `parts` without the images whose only boxes are in such a file.
    """
    folders = {real: (top, parent, names) for top in tops for parent, real, names in walk(top)}
    pairs = {(file.parts[:-1], file.name) for file in files.values()}
    reals = {parent: os.path.realpath(Path(*parent)) for parent in dict(pairs)}
    read = {(reals[parent], name) for parent, name in pairs}
    unread = [
        (top, Path(parent, name))
        for real, (top, parent, names) in folders.items()
        for name in names
        if name[-4:].lower() in FORMATS and (real, name) not in read
    ]
    if not unread:
        return parts
    stems = _picture_stems(name for *_, names in folders.values() for name in names)
    uses = Counter(sample.name.rpartition(".")[0] for sample in {sample for _, sample in parts})
    stems |= uses.keys()
    bare = _picture_stems(sample.name for _, sample in parts if sample not in files)
    strays: dict[tuple[str, str | None], str] = {}  # the reports on files with boxes
    for top, file in sorted(unread):
        boxes = (file.stem in bare or file.stem not in stems) and _has_boxes(file)
        if file.suffix.lower() != suffix:
            reason = f"it is in another format than the dataset, which is read as {FORMATS[suffix]}"
        elif file.stem in stems:
            reason = "no split lists it, or its folder does not match its image's"
        else:
            reason = "there is no image of this name"
        if boxes or file.stem in stems:  # or else it is a list or a readme
            problems.append(f"{file}: {reason}")
        if boxes:
            whose = split_below(top, file) if uses[file.stem] > 1 else None  # among namesakes
            strays.setdefault((file.stem, whose), problems[-1])
    kept, labelled = [], {split for split, sample in parts if sample in files}
    for split, sample in parts:
        stem = sample.name.rpartition(".")[0]
        own = None if sample in files else strays.get((stem, split)) or strays.get((stem, None))
        # A test set often ships without labels, so only a file of its own speaks against it.
        if split not in labelled and strays and (own or split != "test"):
            raise UserError(
                f"No '{split}' image, such as {sample.source}, has a {suffix} label file, yet "
                f"there are unread ones, such as {own or next(iter(strays.values()))}. Give labels "
                "one format, and the same file and split folder names as their images."
            )
        if own:
            problems.append(f"{sample.source}: its only labels are in a file that was not read")
        else:
            kept.append((split, sample))
    return kept


def _picture_stems(names: Iterable[str]) -> set[str]:
    return {name.rpartition(".")[0] for name in names if name.lower().endswith(SUFFIXES)}


def _has_boxes(file: Path) -> bool:
    with file.open("rb") as stream:
        return bool(_BOXES.search(stream.read(4096)))
