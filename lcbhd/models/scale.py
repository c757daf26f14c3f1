"""How large a model's training images and objects were, so that new ones are treated alike."""

from collections.abc import Sequence

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from lcbhd.data import Sample
from lcbhd.recipes import LONGEST, TrainingConfig

ALIKE = 1.5  # sizes that differ by a smaller factor count as the same


@dataclass(frozen=True)
class Scale:
    zoom: PositiveFloat  # the factor that a typical training image was resized by
    one_factor: bool  # whether every image was; otherwise each was resized to `imgsz`
    longest: PositiveInt  # the longest side of any training image
    largest: PositiveFloat  # a length that 98% of the objects stayed within, after resizing

    @staticmethod
    def of(samples: Sequence[Sample], recipe: TrainingConfig) -> "Scale":
        sides = [max(sample.width, sample.height) for sample in samples]
        zooms = [recipe.zoom or recipe.imgsz / side for side in sides]
        lengths = [
            (sample.boxes[:, 2:] - sample.boxes[:, :2]).max(1) * zoom
            for sample, zoom in zip(samples, zooms, strict=True)
        ]
        largest = max(float(np.quantile(np.concatenate(lengths), 0.98)), 1)
        return Scale(float(np.median(zooms)), bool(recipe.zoom), max(sides), largest)

    def familiar(self, side: int) -> bool:
        """Whether an image with this long side is not far larger than the training images.

        One factor enlarges the objects along with a photograph, so there any excess counts.
        """
        return side <= self.longest * (1 if self.one_factor else ALIKE)

    def needs_tiles(self, side: int) -> bool:
        return not self.familiar(side) or (self.one_factor and side * self.zoom > LONGEST)


def alike_in_size(size: float, other: float) -> bool:
    return 1 / ALIKE <= size / other <= ALIKE
