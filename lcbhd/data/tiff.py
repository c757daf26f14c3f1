"""The TIFF files that Pillow refuses or narrows: those deeper than 8 bits, or with many bands."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile

from lcbhd.data.pixels import to_rgb
from lcbhd.runtime.errors import UserError

_WHITE_IS_ZERO, _GREY, _RGB = 0, 1, 2  # values of the tag PhotometricInterpretation


class Tiff:
    """The first image of a file, not yet decoded."""

    def __init__(self, file: Any) -> None:
        self.page, self.series = file.pages.first, file.series[0]
        page, shape = self.page, self.series.shape
        self.size, self.bands = (page.imagewidth, page.imagelength), page.samplesperpixel
        # tifffile itself saves a (height, width, bands) array as a page for each row.
        self.by_rows = self.bands == 1 and len(shape) == 3 and shape[2] < min(*shape[:2], 17)
        if self.by_rows:
            self.size, self.bands = (shape[1], shape[0]), shape[2]
        self.tag = int(page.tags.valueof("Orientation", 1))
        grey = page.photometric in (_WHITE_IS_ZERO, _GREY)
        alphas = sum(map(bool, page.extrasamples))
        used = 3 if self.bands > 2 else 1
        self.unused = max(self.bands - alphas - used, 0) if grey or page.photometric == _RGB else 0
        if not self.by_rows and len(shape) > page.ndim:
            self.unused += (len(self.series) - 1) * self.bands
        shallow = page.dtype is not None and page.dtype.char in "?B"
        self.for_pillow = shallow and not (self.by_rows or self.bands > (1 if grey else 4))
        self.for_pillow &= not (page.photometric == _RGB and self.unused)

    def rgb(self, path: Path) -> np.ndarray:
        """As the file holds the pixels, before its rotation tag turns them."""
        page, known = self.page, (_WHITE_IS_ZERO, _GREY, _RGB)
        if page.photometric not in known or page.dtype is None or page.dtype.kind == "c":
            raise UserError(
                f"Cannot read {path}: its pixels are {page.bitspersample}-bit "
                f"{getattr(page.photometric, 'name', 'unknown')} of type {page.dtype}. "
                "Save it as grey or RGB, in real numbers."
            )
        array = self.series.asarray() if self.by_rows else page.asarray()
        array = np.moveaxis(array, 0, 2) if page.axes == "SYX" else array
        declared = page.tags.valueof("GDAL_NODATA", "").replace(",", ".").split()
        rgb = to_rgb(array, list(map(float, declared)))
        return ~rgb if page.photometric == _WHITE_IS_ZERO else rgb


@contextmanager
def opened(file: BinaryIO) -> Iterator[Tiff]:
    with tifffile.TiffFile(file, name="image") as tiff:
        yield Tiff(tiff)
