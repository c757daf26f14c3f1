"""A trained model, ready for images."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lcbhd import models
from lcbhd.data import Sample
from lcbhd.detections import LEVELS, Detections
from lcbhd.detections.pruning import pruned
from lcbhd.inference.storing import Tensors, storable
from lcbhd.inference.tiling import tiled
from lcbhd.metrics.calibration import MIN_IMAGES, MIN_MATCHES, calibrate
from lcbhd.models import extensions, weights
from lcbhd.runtime import devices, progress
from lcbhd.runtime.errors import DIVERGED, UserError
from lcbhd.slicing import require_side, sliced

SHRUNK = 3  # weights that lack their scale say so when an image is shrunk by a larger factor


@dataclass(eq=False, repr=False)
class Detector:
    """`Detector.load(weights)(image)` gives the image's `Detections`."""

    model: torch.nn.Module
    card: weights.Card
    source: Path | None = None  # the file that it was loaded from
    loaded: Tensors | None = None  # that file's tensors; the model's own have BatchNorms fused in
    _said: set[str] = field(default_factory=set)

    @classmethod
    def load(
        cls, path: str | Path, device: str | None = None, views: int | None = None
    ) -> "Detector":
        """`views` replaces a YOLO's switch of that name, which trades speed for accuracy."""
        card, tensors = weights.read(path)
        if views is not None and views != card.switches.get("views", 1):
            card = replace(card, switches=card.switches | {"views": views})
        _require_finite(tensors, path)
        model = _build(card, path)
        try:
            model.load_state_dict(tensors)
        except RuntimeError:
            raise UserError(f"The tensors in {path} do not fit its model, {card.model}.") from None
        model.to(devices.choose(device)).freeze(card.classes)
        # Copies: the originals map the file, which may change, and which Windows could not replace.
        loaded = {name: tensor.clone() for name, tensor in tensors.items()}
        source = Path(path).expanduser().absolute()
        return cls(model, card, source, loaded)

    def save(self, path: str | Path) -> Path:
        """Write the model as it is now, with this card, to `path` or to the usual file in a folder.

        Changed tensors are stored. A changed architecture is refused, and hooks are not stored.
        """
        with torch.random.fork_rng([]):  # saving must not change a program's random draws
            built = _build(self.card, path)
        tensors = storable(self.model, built, self.card.classes, self.loaded)
        _require_finite(tensors, "the model")
        file = weights.locate(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        weights.write(file, self.card, tensors)
        return file

    def __call__(self, image: np.ndarray, slice: int | None = None) -> Detections:
        """For (height, width, 3) RGB bytes: boxes down to a score of 0.001, best first.

        An image is resized as in training, and one far larger than those is cut into tiles.
        With `slice`, the network sees overlapping squares of that many pixels instead.
        """
        if getattr(image, "dtype", None) != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise UserError("An image must be a uint8 array of shape (height, width, 3).")
        if slice is None:
            return next(self.stream([image]))
        require_side(slice)
        scale, imgsz, side = self.card.scale, self.card.imgsz, max(image.shape[:2])
        if side <= slice and not (scale and scale.needs_tiles(side)):
            return next(self._detect([image], self._long_side))
        found = sliced(lambda views: self._detect(views, lambda _: imgsz), image, slice)
        if scale and found.calibration is not None and not scale.suits(imgsz / min(side, slice)):
            found = found.uncalibrated()
            self._say_once(
                f"Calibration holds for slices of about {imgsz / scale.zoom:.0f} px, so these "
                "covariances are raw."
            )
        return pruned(found, image.size // 3) if side > slice else found

    def stream(self, images: Iterable[np.ndarray]) -> Iterator[Detections]:
        scale, imgsz = self.card.scale, self.card.imgsz
        for (height, width), alike in groupby(images, key=lambda image: image.shape[:2]):
            side = max(height, width)
            if scale is None and side > SHRUNK * imgsz:
                self._say_once(
                    f"These weights do not record their scale, so images are shrunk to {imgsz} px, "
                    f"by more than {SHRUNK} times. If they are larger than the training images, "
                    "add --slice with the long side of those."
                )
            if scale is None or not scale.needs_tiles(side):
                yield from self._detect(alike, self._long_side)
                continue
            for image in alike:
                found, done = tiled(self._detect, image, self.card, scale)
                self._say_once(f"An image of {width} x {height} px {done}.")
                yield pruned(found, height * width)

    def _long_side(self, own: int) -> int:
        scale = self.card.scale
        return max(round(own * scale.zoom), 1) if scale and scale.one_factor else self.card.imgsz

    def _detect(
        self, images: Iterable[np.ndarray], long_side: Callable[[int], int]
    ) -> Iterator[Detections]:
        """One pass of the network over each image, resized to `long_side` of its own long side."""
        card = self.card
        for size, alike in groupby(images, key=lambda image: long_side(max(image.shape[:2]))):
            for found in models.framework(card.model).detect(self.model, alike, size):
                found = pruned(found, size**2)
                if found.raw_covariance is not None and (factor := card.covariance_scale):
                    factors = [card.covariance_scale_50 or factor, factor]
                    found.calibration = np.tile(factors, (len(found), 1))
                yield found

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            progress.note(text)

    def stream_samples(
        self, samples: Sequence[Sample], quiet: bool = False
    ) -> Iterator[Detections]:
        shown = progress.bar(samples, "Detecting", unit="image", disable=quiet)
        return self.stream(sample.image() for sample in shown)

    def on_samples(self, samples: Sequence[Sample], quiet: bool = False) -> list[Detections]:
        return list(self.stream_samples(samples, quiet))

    def calibrated(
        self, samples: Sequence[Sample], found: Sequence[Detections] | None = None
    ) -> "Detector":
        """The same model, with 50% and 90% regions that hold those shares of these samples' boxes.

        The samples must have the model's classes, and be neither trained on nor reported.
        `found` spares the work if you have `self.on_samples(samples)` already.
        """
        found = self.on_samples(samples) if found is None else found
        if found and all(each.raw_covariance is None for each in found):
            raise UserError(f"This {self.card.model} gives no covariance. Train with box_loss=bdl.")
        if not (factors := calibrate(samples, [each.uncalibrated() for each in found], [*LEVELS])):
            state = "as they were" if self.card.covariance_scale else "raw"
            progress.note(
                f"Calibration needs {MIN_MATCHES} detected objects in {MIN_IMAGES} validation "
                f"images or more, so the covariances stay {state}."
            )
            return self
        half, most = factors
        card = replace(self.card, covariance_scale=most, covariance_scale_50=half)
        return replace(self, card=card)


def _build(card: weights.Card, path: str | Path) -> Any:
    switches = extensions.for_prediction(card.switches, card.extensions, path)
    return models.framework(card.model).build_model(card.model, len(card.classes), **switches)


def _require_finite(tensors: Tensors, owner: object) -> None:
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise UserError(f"The tensor {name} of {owner} is not finite. {DIVERGED}")
