"""Image files. Sizes, pixels and labels all refer to the image the right way up."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from lcbhd.data import tiff
from lcbhd.data.pixels import STRIP, to_rgb
from lcbhd.runtime.errors import UserError

SUFFIXES: tuple[str, ...] = (".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm")
SUFFIXES += (".tif", ".tiff", ".webp")
GREY = 114  # what a network sees beyond an image's edge
MAX_PIXELS = 500_000_000
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below a satellite's images
# Small blocks fit the gaps that slicing leaves in the heap: 200 MB less at 100 megapixels.
Image.core.set_block_size(2**18)
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# By rotation tag, the steps along the upright x and y in which the file holds its pixels.
# From 5 on, its rows are the upright columns.
_STEPS = dict(enumerate([(1, 1), (-1, 1), (-1, -1), (1, -1)] * 2, 1))


def walk(folder: Path) -> Iterator[tuple[str, str, list[str]]]:
    """Each folder's path, real path and files, without hidden ones such as macOS's `._*`."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:  # a link back to where we have been
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] != ".")
        yield parent, real, [name for name in files if name[0] != "."]


def find_files(folder: Path, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """Files in a folder and below it, in order."""
    listed = ((Path(parent), names) for parent, _, names in walk(folder))
    found = (above / n for above, names in listed for n in names if n.lower().endswith(suffixes))
    return sorted(found, key=path_order)


def path_order(path: Path) -> list[str]:
    """Sorts as paths do, without comparing them in Python."""
    return os.path.normcase(path).split(os.sep)  # noqa: PTH206


class Header(NamedTuple):
    size: tuple[int, int]  # the upright width and height
    tag: int  # the rotation tag
    unused_bands: int


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Image.Image | tiff.Tiff, Header]]:
    """The image, not yet decoded. Whatever goes wrong while it is open becomes a message."""
    try:
        with path.open("rb") as file, ExitStack() as stack:
            deep = stack.enter_context(tiff.opened(file)) if file.peek()[:4] in _TIFF else None
            image: Image.Image | tiff.Tiff
            image, tag = (deep, deep.tag) if deep and not deep.for_pillow else _by_pillow(file)
            (width, height), tag = image.size, tag if tag in _STEPS else 1
            if width * height > MAX_PIXELS:
                raise Image.DecompressionBombError
            size = (height, width) if tag > 4 else (width, height)
            yield image, Header(size, tag, deep.unused if deep else 0)
    except FileNotFoundError:
        raise UserError(f"The image {path} is missing. Put it there.") from None
    except Image.UnidentifiedImageError:
        raise UserError(
            f"Cannot read {path}: it is not an image of a kind that Pillow opens. "
            "Save it as PNG or JPEG, or remove it."
        ) from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise UserError(f"{path} has over {MAX_PIXELS // 10**6} megapixels. Cut it up.") from None
    except UserError:
        raise
    except Exception as error:  # three decoders, each with many errors of its own
        raise UserError(f"Cannot read the image {path}: {error}") from None


def _by_pillow(file: BinaryIO) -> tuple[Image.Image, int]:
    with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
        # Ultralytics replaces `open` with one that runs pip for a file that Pillow rejects.
        patches = sys.modules.get("ultralytics.utils.patches")
        image = getattr(patches, "_image_open", Image.open)(file)
    # PNG's own getexif decodes the pixels. Pillow turns a TIFF itself.
    tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    return image, 1 if image.format == "TIFF" else tag


def header(path: Path) -> Header:
    """Decodes nothing."""
    with _opened(path) as (_, found):
        return found


def preview(path: Path, side: int) -> np.ndarray:
    """Rough pixels, at least `side` wide, any way up. A JPEG gives them without a full decoding."""
    with _opened(path) as (image, _):
        if isinstance(image, Image.Image) and image.format in ("JPEG", "MPO"):
            image.draft("L", (side, side))
            return np.asarray(image.convert("L"))
    return read_image(path)


def image_size(path: Path) -> tuple[int, int]:
    return header(path).size


def turn_boxes(boxes: np.ndarray, size: tuple[int, int], tag: int) -> np.ndarray:
    """From the pixels as the file holds them to the upright image, which has this size."""
    corners = boxes.reshape(-1, 2, 2)[..., :: -1 if tag > 4 else 1]
    return np.where(np.less(_STEPS[tag], 0), size - corners[:, ::-1], corners).reshape(-1, 4)


def read_image(path: Path) -> np.ndarray:
    """(height, width, 3) RGB bytes. Deeper pixels are stretched by `to_rgb`."""
    with _opened(path) as (image, ((width, height), tag, _)):
        deep = image.rgb(path) if isinstance(image, tiff.Tiff) else _deep(image, path)
        if deep is not None and tag == 1:
            return deep
        upright, (step_x, step_y) = np.empty((height, width, 3), np.uint8), _STEPS[tag]
        stored = upright[::step_y, ::step_x].swapaxes(0, int(tag > 4))
        if deep is not None:
            stored[:] = deep
        elif isinstance(image, Image.Image):  # by strips, which holds two copies at most, not four
            for top in range(0, image.height, rows := max(STRIP // image.width, 1)):
                strip = image.crop((0, top, image.width, min(top + rows, image.height)))
                stored[top : top + rows] = np.asarray(strip.convert("RGB"))
        return upright


def _deep(image: Any, path: Path) -> np.ndarray | None:
    """The RGB bytes of a PNG or PPM of over 8 bits, whose colour Pillow would cut short."""
    form = image.tile[0].args if image.format in ("PNG", "PPM") else ""
    wide = image.format == "PPM" and isinstance(form[-1], int) and form[-1] > 255
    if not (wide or ";16" in str(form) or image.mode.startswith(("I", "F"))):
        return None
    array = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if array is None:
        raise OSError("it is damaged or truncated")
    return to_rgb(array[..., 2::-1] if array.ndim == 3 else array)


def resize(image: np.ndarray, long_side: int) -> np.ndarray:
    """The image as a network sees it, in training and prediction alike."""
    height, width = image.shape[:2]
    ratio = long_side / max(height, width)
    size = (max(round(width * ratio), 1), max(round(height * ratio), 1))
    # Shrinking averages over areas: sampling would step over the smallest objects.
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if ratio < 1 else cv2.INTER_LINEAR)
