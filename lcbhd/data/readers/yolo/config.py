"""A YOLO dataset's YAML file, which was often written on another machine."""

import os
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import yaml

from lcbhd.data.checks import LabelChecker
from lcbhd.data.images import find_files
from lcbhd.data.readers.folders import named_split, split_of, words
from lcbhd.data.readers.locating import Locator
from lcbhd.data.readers.shapes import expecting
from lcbhd.files import read_text
from lcbhd.runtime.errors import UserError


class Config(NamedTuple):
    images: dict[str, list[Path]]  # by split
    names: list[str] | None = None
    pose: int | None = None  # how many numbers follow each box, where the file says


def read_config(file: Path, checker: LabelChecker) -> Config:
    """A `download:` entry, which Ultralytics would run, is ignored."""
    try:
        # BaseLoader keeps text as text: a class called "no" or "007" stays so.
        content = yaml.load(read_text(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{file} is not valid YAML: {error}") from None
    if not isinstance(content, dict) or not content.get("train"):
        raise UserError(f"{file} needs a 'train:' entry that names a folder of images.")
    names: Any = content.get("names") or None
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if names and not (isinstance(names, list) and all(isinstance(n, str) for n in names)):
        raise UserError(f"{file}: 'names' must be a list, or map 0, 1, 2, ... to names.")
    with expecting(file, "'kpt_shape: [POINTS, 2 or 3]'"):
        points, numbers = map(int, content.get("kpt_shape") or (0, 0))
    images = _images(file, _sources(file, content, checker), checker)
    return Config(images, names, points * numbers if "kpt_shape" in content else None)


def _sources(file: Path, content: Any, checker: LabelChecker) -> list[tuple[str, Path]]:
    """Each split's folders and lists."""
    sources: list[tuple[str, Path]] = []
    meant: dict[Path, tuple[str, ...]] = {}
    for split in ("train", "val", "test"):
        values = [value for key, value in content.items() if named_split(key) == split]
        entries = [str(e) for value in values for e in (value if type(value) is list else [value])]
        for entry in (entry for entry in entries if entry.lower() not in ("", "null", "~")):
            place, lost = _place(file, str(content.get("path", "")), entry, checker)
            if place and meant.setdefault(place, lost) == lost:  # a/images is not b/images too
                sources.append((split, place))
            elif split == "test" and "val" in dict(sources):
                checker.report("no-test-set", file)  # as in many exports
            else:
                raise UserError(
                    f"{file}: {entry} does not exist. Edit its '{split}:' line to give the images' "
                    "folder, starting from the folder of the YAML file."
                )
    return sources


def _place(
    file: Path, root: str, entry: str, checker: LabelChecker
) -> tuple[Path | None, tuple[str, ...]]:
    """What an entry means, and the folders at its start that had to be passed over to find it."""
    written = PureWindowsPath(entry)  # which knows both kinds of slash
    literal = file.parent / root.replace("\\", "/") / entry.replace("\\", "/")
    literal, parts = Path(os.path.normpath(literal)), written.parts[bool(written.anchor) :]
    # Exports move with their YAML file inside. An end of /x/val/images is val/images, not images.
    ends = (
        (file.parent.joinpath(*parts[at:]), parts[:at])
        for at in range(len(parts) if written.anchor or ".." in parts else 1)
        if ".." not in parts[at:] and not split_of(*parts[:at][-1:])
    )
    near, lost = next(((end, lost) for end, lost in ends if end.exists()), (None, ()))
    if near is None or (literal.exists() and literal.samefile(near)):
        return literal if literal.exists() else None, ()
    near = Path(os.path.normpath(near))
    if literal.exists():  # Roboflow's entries start with a stray "../"
        first, second = (near, literal) if lost == ("..",) and not root else (literal, near)
        checker.report("two-places", file, entry, first, second)
        return first, ()
    if lost := tuple(name for name in lost if name != ".."):
        checker.report("moved-path", file, entry, near)
    return near, lost


def _images(
    file: Path, sources: list[tuple[str, Path]], checker: LabelChecker
) -> dict[str, list[Path]]:
    images: dict[str, list[Path]] = {split: [] for split, _ in sources}
    lines = []
    for split, place in sources:
        images[split] += find_files(place)
        lines += [(split, place, line) for line in (words(place) if place.is_file() else [])]
    # A list's lines start from its folder. Those of CVAT or of another machine do not.
    paths = [Path(os.path.normpath(at.parent / line.replace("\\", "/"))) for _, at, line in lines]
    if not all(there := list(map(os.path.isfile, paths))):
        rows = zip(lines, paths, there, strict=True)
        asked = [(at, None, str(p.absolute()) if ok else line) for (_, at, line), p, ok in rows]
        paths = Locator(file.parent, checker).locate(asked)
        if not file.is_absolute():  # as the images of its folders are named
            paths = [Path(os.path.relpath(path)) if path.is_file() else path for path in paths]
    for (split, _, _), path in zip(lines, paths, strict=True):
        images[split].append(path)
    return images
