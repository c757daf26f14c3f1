"""Picture files. Sizes, pixels and labels all refer to the picture the right way up."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from lcbhd.errors import UserError

SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
GREY = 114  # what a network sees beyond a picture's edge


def find_files(folder: Path, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """Files in a folder and below it, in order, without hidden ones such as macOS's `._*`."""
    found, seen = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:  # a link back to where we have been
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] != ".")
        found += [Path(parent, n) for n in files if n[0] != "." and n.lower().endswith(suffixes)]
    return sorted(found)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with path.open("rb") as file:
            yield Image.open(file)
    # Once Ultralytics is loaded, a file that Pillow rejects makes it import a HEIF plug-in.
    except (Image.UnidentifiedImageError, ModuleNotFoundError):
        raise UserError(f"Cannot read {path}: it is not a picture. Replace or remove it.") from None
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read the picture {path}: {error}") from None


def image_size(path: Path) -> tuple[int, int]:
    """(width, height), from the file's header."""
    with _opened(path) as image:
        on_its_side = image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
        return (image.height, image.width) if on_its_side else image.size


def read_image(path: Path) -> np.ndarray:
    """(height, width, 3) RGB bytes."""
    with _opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            # Pillow would clip deep grey pictures to white. Sensors seldom fill their range.
            deep = np.ma.masked_invalid(np.asarray(image, np.float32))  # NaN marks missing pixels
            grey = np.ma.filled(255 * (deep - deep.min()) / np.ma.ptp(deep), 0)
            image = Image.fromarray(grey.round().astype(np.uint8))
        return np.array(image.convert("RGB"))


def resize(image: np.ndarray, long_side: int) -> np.ndarray:
    """The picture as a network sees it, in training and prediction alike."""
    height, width = image.shape[:2]
    ratio = long_side / max(height, width)
    size = (max(round(width * ratio), 1), max(round(height * ratio), 1))
    # Shrinking averages over areas: sampling would step over the smallest objects.
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if ratio < 1 else cv2.INTER_LINEAR)
