"""A trained model, ready for pictures."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from lcbhd import devices, models, progress, weights
from lcbhd.data import Sample
from lcbhd.detections import Detections
from lcbhd.errors import UserError


@dataclass(eq=False, repr=False)
class Detector:
    """`Detector.load(weights)(image)` gives the image's `Detections`."""

    model: torch.nn.Module
    card: weights.Card

    @classmethod
    def load(cls, path: str | Path, device: str | None = None) -> "Detector":
        card, tensors = weights.read(path)
        framework = models.framework(card.model)
        model = framework.build_model(card.model, len(card.classes), **card.switches)
        try:
            model.load_state_dict(tensors)
        except RuntimeError:
            raise UserError(f"The tensors in {path} do not fit its model, {card.model}.") from None
        model.freeze(card.classes)
        return cls(model.to(devices.choose(device), memory_format=torch.channels_last), card)

    def __call__(self, image: np.ndarray) -> Detections:
        """For (height, width, 3) RGB bytes: every box down to a score of 0.001."""
        if getattr(image, "dtype", None) != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise UserError("A picture must be a uint8 array of shape (height, width, 3).")
        return next(self.stream([image]))

    def stream(self, images: Iterable[np.ndarray]) -> Iterator[Detections]:
        framework = models.framework(self.card.model)
        for found in framework.detect(self.model, images, self.card.imgsz):
            if found.covariance is not None:
                found.covariance *= self.card.covariance_scale or 1.0
            yield found

    def on_samples(self, samples: Sequence[Sample], quiet: bool = False) -> list[Detections]:
        shown = progress.bar(samples, "Detecting", unit="image", disable=quiet)
        return list(self.stream(sample.image() for sample in shown))
