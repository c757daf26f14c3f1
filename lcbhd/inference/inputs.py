"""The forms in which users have their images."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from lcbhd.data import Sample
from lcbhd.data.arrays import as_rgb
from lcbhd.data.images import read_image
from lcbhd.runtime.errors import UserError

VIDEOS: tuple[str, ...] = (".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg")
VIDEOS += (".mts", ".ts", ".webm", ".wmv")


def is_path(source: object) -> bool:
    return isinstance(source, str | PathLike)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEOS and not path.is_dir()


def are_several(images: object) -> bool:
    """A list or another collection of images, or a batch."""
    if hasattr(images, "ndim"):
        return images.ndim == 4
    return hasattr(images, "__iter__") and not isinstance(images, str | bytes)


def pixels_of(image: Any) -> np.ndarray:
    """(height, width, 3) RGB bytes, from a path, a `Sample`, a PIL image, an array or a tensor."""
    if isinstance(image, Sample):
        return image.image()
    if is_path(image):
        if is_video(path := Path(image).expanduser()) or path.is_dir():
            raise UserError(f"{path} is not one image. lcbhd.predict takes a video or a folder.")
        return read_image(path)
    try:
        return as_rgb(image)
    except UserError as error:
        raise UserError(f"Cannot use this {type(image).__name__}: {error}") from None


@contextmanager
def as_files(source: Any) -> Iterator[list[Path]]:
    """The paths that are given. Images in memory become 0001.png, 0002.png, ... for a while."""
    if not (items := [*source] if are_several(source) else [source]):
        raise UserError("The list of images is empty.")
    if all(map(is_path, items)):
        yield [Path(item).expanduser() for item in items]
        return
    with TemporaryDirectory() as folder:
        paths = [Path(folder, f"{index + 1:04}.png") for index in range(len(items))]
        for path, item in zip(paths, items, strict=True):
            Image.fromarray(pixels_of(item)).save(path, compress_level=0)
        yield paths
