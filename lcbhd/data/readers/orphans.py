"""YOLO and VOC take an image with no label file to be empty, so no such file may go unnoticed."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from lcbhd.data.checks import LabelChecker
from lcbhd.data.images import SUFFIXES, walk
from lcbhd.data.problems import Problem
from lcbhd.data.readers.folders import opening, split_below
from lcbhd.data.sample import Sample
from lcbhd.runtime.errors import UserError

FORMATS = {".txt": "YOLO", ".xml": "Pascal VOC"}
_BOXES = re.compile(r'<object\b|<box\b|\A\W*\d(?:[\d.eE+-]*[ \t,;"]+[\d.-]){4}')


def mostly_xml(root: Path) -> bool:
    """Whether more images have an XML file of their name than a text file."""
    names = [name for *_, names in walk(root) for name in names]
    if not any(name.lower().endswith(".xml") for name in names):
        return False
    stems = _image_stems(names)
    counts = Counter(name[-4:].lower() for name in names if name[:-4] in stems)
    return counts[".xml"] > counts[".txt"]


def account(
    tops: Iterable[Path],
    suffix: str,
    parts: list[tuple[str, Sample]],
    files: dict[Sample, Path],
    builder: LabelChecker,
) -> list[tuple[str, Sample]]:
    """Reports the label files below `tops` that no sample was read from.

    Returns `parts` without the images whose only boxes are in such a file.
    """
    folders = {real: (top, parent, names) for top in tops for parent, real, names in walk(top)}
    pairs = {(file.parts[:-1], file.name) for file in files.values()}
    reals = {parent: os.path.realpath(Path(*parent)) for parent in dict(pairs)}
    read = {(reals[parent], name) for parent, name in pairs}
    orphans = [
        (top, Path(parent, name))
        for real, (top, parent, names) in folders.items()
        for name in names
        if name[-4:].lower() in FORMATS and (real, name) not in read
    ]
    if not orphans:
        return parts
    stems = _image_stems(name for *_, names in folders.values() for name in names)
    uses = Counter(sample.name.rpartition(".")[0] for sample in {sample for _, sample in parts})
    stems |= uses.keys()
    bare = _image_stems(sample.name for _, sample in parts if sample not in files)
    strays: dict[tuple[str, str | None], Problem] = {}  # the reports on files with boxes
    for top, file in sorted(orphans):
        boxes = (file.stem in bare or file.stem not in stems) and bool(_BOXES.search(opening(file)))
        if not boxes and file.stem not in stems:  # a list or a readme
            continue
        if file.suffix.lower() != suffix:
            problem = builder.report("other-format", file, FORMATS[suffix])
        else:
            problem = builder.report("misplaced" if file.stem in stems else "no-image", file)
        if boxes:
            whose = split_below(top, file) if uses[file.stem] > 1 else None  # among namesakes
            strays.setdefault((file.stem, whose), problem)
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
            builder.report("orphan-labels", str(sample.source))
        else:
            kept.append((split, sample))
    return kept


def _image_stems(names: Iterable[str]) -> set[str]:
    return {name.rpartition(".")[0] for name in names if name.lower().endswith(SUFFIXES)}
