"""Which images `predict` reads, which folder it writes, and what it calls each drawing."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path, PurePosixPath

from lcbhd.data.images import SUFFIXES, find_files
from lcbhd.detections import results
from lcbhd.files import RUNS, BusyError, held, new_folder, require_empty
from lcbhd.inference import journal
from lcbhd.inference.inputs import VIDEOS, is_video
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError

MAX_JPEG_SIDE = 65_500
MAX_NAME = 255  # bytes, on most file systems
# Default folders in runs/ that hold figures or drawings. The last is Ultralytics'.
_IN_RUNS = re.compile(r"(predictions|compare|explain|side-by-side)(-\d+)?|show-.*|reproduce|detect")


def source_images(sources: list[Path]) -> tuple[Path, list[str]]:
    """A folder, and the paths below it of the images, without the output of earlier commands."""
    listed = [_images_of(source) for source in sources]
    if len(listed) == 1:
        return listed[0]
    places = [(Path(os.path.abspath(folder)), names) for folder, names in listed]  # noqa: PTH100
    root = Path(os.path.commonpath([folder for folder, _ in places]))
    files = dict.fromkeys(folder / name for folder, names in places for name in names)
    return root, [file.relative_to(root).as_posix() for file in files]


def _images_of(source: Path) -> tuple[Path, list[str]]:
    if not source.exists():
        raise UserError(f"{source} does not exist. Give an image, a folder of images or a video.")
    if is_video(source):
        raise UserError(f"{source} is a video. Give each video by itself.")
    if not source.is_dir():
        return source.parent, [source.name]

    @cache
    def output_above(folder: Path) -> Path | None:
        if folder == source:
            return None
        return output_above(folder.parent) or (folder if _is_output(folder) else None)

    files = find_files(source, SUFFIXES + VIDEOS)
    for folder in sorted(filter(None, {output_above(file.parent) for file in files})):
        progress.note(f"Left out {folder}, which holds the output of an earlier command.")
    files = [file for file in files if not output_above(file.parent)]
    if videos := [file for file in files if is_video(file)]:
        progress.note(f"Left out the videos, such as {videos[0]}. Give each by itself.")
    if not (files := [file for file in files if not is_video(file)]):
        raise UserError(f"{source} holds no images.")
    return source, [file.relative_to(source).as_posix() for file in files]


def short_path(folder: Path) -> str:
    """Its last two parts, which tell splits apart where they share file names."""
    return "/".join(folder.resolve().parts[1:][-2:])


def _is_output(folder: Path) -> bool:
    if folder.absolute().parent.name == RUNS.name and _IN_RUNS.fullmatch(folder.name):
        return True
    if (folder / journal.FILE_NAME).exists():
        return True
    if (folder / "run.json").exists() and (folder / "metrics.json").exists():
        return True
    with suppress(OSError, ValueError, TypeError, KeyError):
        with (folder / results.FILE_NAME).open(encoding="utf-8", errors="replace") as file:
            start = file.read(2**15)
        if start == "[]\n":
            return True
        # A copy of the file that was put beside the images, or above them, does not count.
        first = json.JSONDecoder().raw_decode(start, 1)[0]
        image = folder / first["file_name"]
        drawn = any(name.startswith(image.stem[:50]) for name in os.listdir(image.parent))  # noqa: PTH208
        return drawn and first["folder"] != short_path(folder)
    return False


@contextmanager
def claimed(out: str | Path | None, job: object) -> Iterator[Path]:
    """The folder where this job was interrupted, or else an empty one. No other process has it."""
    folders = sorted(RUNS.glob("predictions*")) if out is None else [Path(out).expanduser()]
    with ExitStack() as stack:
        for folder in (folder for folder in folders if journal.is_for(folder, job)):
            with suppress(BusyError), ExitStack() as attempt:
                attempt.enter_context(held(folder, "predicting"))
                if journal.is_for(folder, job):  # it may have been finished meanwhile
                    stack.push(attempt.pop_all())
                    break
        else:
            advice = ""
            if out is not None and (folders[0] / journal.FILE_NAME).exists():
                advice = ": another `predict` is running there, or was interrupted and had other "
                advice += "weights, images or options"
            folder = new_folder(out, "predictions", advice)
            stack.enter_context(held(folder, "predicting"))
            require_empty(folder, advice)
        yield folder


def drawing_names(names: list[str], sides: list[int]) -> list[str]:
    """A JPEG or a PNG keeps its name. No two names are alike, even where case is not told apart."""
    paths = [PurePosixPath(name) for name in names]
    paths = [
        PurePosixPath(f"_{p}") if p.parts[0].lower() == results.FILE_NAME else p for p in paths
    ]
    taken = {parent.as_posix().casefold() for path in paths for parent in path.parents}
    keeps = [path.suffix.lower() in (".jpg", ".png") for path in paths]
    chosen = {}
    for index in sorted(range(len(paths)), key=lambda index: not keeps[index]):
        path, added = paths[index], ".jpg" if sides[index] <= MAX_JPEG_SIDE else ".png"
        stem, suffix = (path.stem, path.suffix) if keeps[index] else (path.name, added)
        for number in count(1):
            ending = f"-{number}" * (number > 1) + suffix
            while len(os.fsencode(stem + ending)) > MAX_NAME:
                stem = stem[:-1]
            chosen[index] = path.with_name(stem + ending).as_posix()
            if chosen[index].casefold() not in taken:
                break
        taken.add(chosen[index].casefold())
    return [chosen[index] for index in range(len(paths))]
