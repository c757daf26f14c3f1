"""One image and its ground truth."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lcbhd.data.images import GREY, read_image


def _no_boxes() -> np.ndarray:
    return np.zeros((0, 4), np.float32)


@dataclass(eq=False)
class Sample:
    """One image and its objects."""

    name: str  # unique in its dataset; the file's name, where there is a file
    source: Path | np.ndarray = field(repr=False)
    width: int  # 0 if there is no image, and the labels do not say
    height: int
    boxes: np.ndarray  # (objects, 4): left, top, right, bottom, in pixels
    labels: np.ndarray  # (objects,): indices into the dataset's classes
    # Places where nothing is to be learnt, and no detection is a mistake.
    ignored: np.ndarray = field(default_factory=_no_boxes)  # for every class
    crowds: np.ndarray = field(default_factory=_no_boxes)  # each for one class
    crowd_labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    areas: np.ndarray | None = None  # of each object, where its label gives one, as COCO's do
    id: int | str | None = None  # where its label file gives one
    original: "Sample | None" = field(default=None, repr=False)  # before classes were left out

    @property
    def has_image(self) -> bool:
        """Labels can be read and scored without their images."""
        return not isinstance(self.source, Path) or self.source.is_file()

    def image(self) -> np.ndarray:
        """(height, width, 3) RGB bytes."""
        return read_image(self.source) if isinstance(self.source, Path) else self.source

    def training_image(self) -> np.ndarray:
        """With ignored regions and crowds painted out, so that none is learnt as background."""
        image, regions = self.image(), np.vstack([self.ignored, self.crowds])
        if not len(regions):
            return image
        painted = image.copy()
        for region in _slices(regions):
            painted[region] = GREY
        for region in _slices(self.boxes):
            painted[region] = image[region]
        return painted


def _slices(boxes: np.ndarray) -> list[tuple[slice, slice]]:
    """The rows and columns that each box touches."""
    corners = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).clip(0).astype(int)
    return [np.s_[top:bottom, left:right] for left, top, right, bottom in corners]
