"""Image files. Sizes, pixels and labels all refer to the image the right way up."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from lcbhd.runtime.errors import UserError

SUFFIXES: tuple[str, ...] = (".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm")
SUFFIXES += (".tif", ".tiff", ".webp")
GREY = 114  # what a network sees beyond an image's edge
MAX_PIXELS = 500_000_000
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below a satellite's images
# Small blocks fit the gaps that slicing leaves in the heap: 200 MB less at 100 megapixels.
Image.core.set_block_size(2**18)
_STRIP = 2**20  # pixels converted at a time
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


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Image.Image, int]]:
    """The image, not yet decoded, and the rotation tag that remains to be applied."""
    try:
        with path.open("rb") as file:
            with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
                # Ultralytics replaces `open` with one that runs pip for a file that Pillow rejects.
                patches = sys.modules.get("ultralytics.utils.patches")
                image = getattr(patches, "_image_open", Image.open)(file)
            # PNG's own getexif decodes the pixels. Pillow turns a TIFF itself.
            tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
            yield image, tag if tag in _STEPS and image.format != "TIFF" else 1
    except FileNotFoundError:
        raise UserError(f"The image {path} is missing. Put it there.") from None
    except Image.UnidentifiedImageError:
        raise UserError(
            f"Cannot read {path}: it is not an image of a kind that Pillow opens. "
            "Save it as PNG or JPEG, or remove it."
        ) from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise UserError(f"{path} has over {MAX_PIXELS // 10**6} megapixels. Cut it up.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"Cannot read the image {path}: {error}") from None


def header(path: Path) -> tuple[tuple[int, int], int]:
    """The upright (width, height), and the rotation tag. Decodes nothing."""
    with _opened(path) as (image, tag):
        return (image.height, image.width) if tag > 4 else image.size, tag


def image_size(path: Path) -> tuple[int, int]:
    return header(path)[0]


def turn_boxes(boxes: np.ndarray, size: tuple[int, int], tag: int) -> np.ndarray:
    """From the pixels as the file holds them to the upright image, which has this size."""
    corners = boxes.reshape(-1, 2, 2)[..., :: -1 if tag > 4 else 1]
    return np.where(np.less(_STEPS[tag], 0), size - corners[:, ::-1], corners).reshape(-1, 4)


def read_image(path: Path) -> np.ndarray:
    """(height, width, 3) RGB bytes. Converting by strips holds two copies at most, not four."""
    with _opened(path) as (image, tag):
        image.load()
        (width, height), (step_x, step_y) = image.size, _STEPS[tag]
        upright = np.empty((width, height, 3) if tag > 4 else (height, width, 3), np.uint8)
        stored = upright[::step_y, ::step_x].swapaxes(0, int(tag > 4))
        rows = max(_STRIP // width, 1)
        strips = [(0, top, width, min(top + rows, height)) for top in range(0, height, rows)]

        def deep(strip: tuple[int, int, int, int]) -> np.ndarray:  # NaN marks missing pixels
            return np.ma.masked_invalid(np.asarray(image.crop(strip), np.float32))

        # Pillow would clip deep grey images to white. Sensors seldom fill their range.
        if is_deep := image.mode.startswith(("I", "F")):
            ends = [(v.min(), v.max()) for v in map(deep, strips) if np.ma.count(v)] or [(0, 0)]
            low, span = np.min(ends), np.ptp(ends) or 1
        for strip in strips:
            if is_deep:
                pixels = np.ma.filled(255 * (deep(strip) - low) / span, 0).round()[..., None]
            else:
                pixels = np.asarray(image.crop(strip).convert("RGB"))
            stored[strip[1] : strip[3]] = pixels
        return upright


def resize(image: np.ndarray, long_side: int) -> np.ndarray:
    """The image as a network sees it, in training and prediction alike."""
    height, width = image.shape[:2]
    ratio = long_side / max(height, width)
    size = (max(round(width * ratio), 1), max(round(height * ratio), 1))
    # Shrinking averages over areas: sampling would step over the smallest objects.
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if ratio < 1 else cv2.INTER_LINEAR)
