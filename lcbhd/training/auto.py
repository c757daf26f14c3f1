"""The `auto` recipe: settings from the training labels and the machine, each with its reason.

The rules read nothing else, so a dataset under another name or in another format gets the same.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lcbhd.data import Sample
from lcbhd.recipes import LONGEST, STRIDE
from lcbhd.runtime import devices, distributed

MINUTES, LONG = 10, 20  # the usual run, and one that asks for accuracy before speed
OBJECT = 30  # pixels: what the median object is resized to
MOST_ZOOM = 2.5
# Pixels. Smaller objects get a stride-4 level. Longer ones get stride 32, because a cell at
# stride 16 places no edge further from itself.
SMALL, LARGE = 20, 240
BATCH_PIXELS = 2**18  # on a CPU; a GPU takes eight times as many


@dataclass(frozen=True)
class Choice:
    settings: dict[str, Any]
    reason: str


class _Objects:
    """The training boxes. Every class counts alike in their statistics, as it does in AP."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        boxes = np.concatenate([sample.boxes for sample in samples])
        self.sides = (boxes[:, 2:] - boxes[:, :2]).clip(1)
        self.sizes = np.sqrt(self.sides.prod(1))
        self.image_sides = np.array([max(sample.width, sample.height) for sample in samples])
        self.in_side = self.image_sides.repeat([len(sample.boxes) for sample in samples])
        labels = np.concatenate([sample.labels for sample in samples])
        self.labels = np.unique(labels, return_inverse=True)[1]
        self.weights = 1 / np.bincount(self.labels)[self.labels] / (self.labels.max() + 1)

    def quantile(self, values: np.ndarray, share: float) -> float:
        order = values.argsort()
        return float(values[order[self.weights[order].cumsum().searchsorted(share)]])

    def class_means(self, values: np.ndarray) -> np.ndarray:
        """For each box, the mean over its class."""
        return (np.bincount(self.labels, values) / np.bincount(self.labels))[self.labels]

    def spread(self, sizes: np.ndarray) -> float:
        """The standard deviation of the logarithm, within a class."""
        logs = np.log(sizes)
        return float(np.sqrt(self.weights @ (logs - self.class_means(logs)) ** 2))


def choices(
    samples: Sequence[Sample],
    device: torch.device,
    minutes: float,
    given: Mapping[str, Any],
    pretrained: bool,
    finest: Sequence[int],
    switches: Container[str],
) -> Iterator[Choice]:
    """`given` holds the settings that the user has fixed. Later choices follow from those too.

    `pretrained` says whether to choose an ImageNet backbone. `finest` has the strides that the
    finest level may have, or none if the model's levels are fixed. `switches` are its own.
    """
    objects, gpu = _Objects(samples), device.type != "cpu"
    scale = _scale(objects, given)
    yield scale
    fixed = scale.settings | dict(given)
    zooms = fixed["zoom"] or fixed["imgsz"] / objects.in_side
    large = objects.quantile(objects.sides.max(1) * zooms, 0.9)
    crop = _multiple(1.25 * large * (2 if gpu else 1), *((256, 512) if gpu else (96, 256)))
    crop = min(crop, fixed["imgsz"])
    yield Choice({"crop": crop}, f"nine objects in ten are then at most {large:.0f} px long")
    area = (given.get("crop", crop) or fixed["imgsz"]) ** 2
    batch = int(np.clip(BATCH_PIXELS * (8 if gpu else 1) // area, 4, 32 if gpu else 16))
    yield Choice({"batch": batch * distributed.count()}, "to suit that crop and this device")
    if finest:
        yield _strides(objects.quantile(objects.sizes * zooms, 0.1), large, finest)
    yield (flips := _flips(objects))
    if minutes >= LONG and "views" in switches:
        yield _views({"fliplr": 0.5} | flips.settings | dict(given))
    if pretrained:
        name, frozen = ("resnet50.a1_in1k", False) if gpu else ("resnet18.a1_in1k", True)
        reason = (
            f"ImageNet features, in a network that {'a GPU' if gpu else 'a CPU'} trains quickly"
        )
        yield Choice({"backbone": name, "frozen": frozen}, reason)
    if gpu:
        yield Choice({"workers": 4}, "each loader process keeps its own cache of images")
    elif devices.cpu_has_bf16():
        yield Choice({"cpu_bf16": True}, "this CPU computes faster in bfloat16")
    steps = int(np.clip(10 * minutes, 2, 50)) * (4 if gpu else 1)
    yield Choice({"steps": steps}, "an epoch is short, so that the run can end on time")


def _scale(objects: _Objects, given: Mapping[str, Any]) -> Choice:
    """One factor for all images, unless one size for all leaves a class's objects as alike."""
    median, side = objects.quantile(objects.sizes, 0.5), float(np.median(objects.image_sides))
    wanted = OBJECT / median
    # Enlarging adds no detail, and costs much, so it goes only half of the way.
    zoom = round(min(wanted, wanted**0.5, MOST_ZOOM), 3) or 0.001
    resized = objects.spread(objects.sizes / objects.in_side)
    one_factor = objects.spread(objects.sizes) < 0.97 * resized or zoom * side > LONGEST
    if "zoom" in given or "imgsz" in given or given.get("crop") == 0:
        zoom, one_factor = given.get("zoom") or zoom, bool(given.get("zoom"))
    imgsz = _multiple(zoom * side, 96, LONGEST)
    reason = f"the median object, of {median:.0f} px, becomes "
    if one_factor:
        reason += f"{median * zoom:.0f} px, with one factor for images of every size"
        return Choice({"zoom": zoom, "imgsz": imgsz}, reason)
    return Choice({"zoom": 0, "imgsz": imgsz}, reason + f"about {median * imgsz / side:.0f} px")


def _strides(small: float, large: float, finest: Sequence[int]) -> Choice:
    """A level is there only if objects need it: each costs time in every step."""
    first, last = (max(finest) if small >= SMALL else 4), (32 if large > LARGE else 16)
    reason = f"pyramid levels for objects from {small:.0f} to {large:.0f} px"
    return Choice({"strides": f"{first}-{last}"}, reason)


def _flips(objects: _Objects) -> Choice:
    """Seen from above, a class has as many wide boxes as tall ones."""
    shapes = np.log(objects.sides[:, 0] / objects.sides[:, 1])
    even = objects.weights @ np.abs(objects.class_means(shapes)) < 0.15
    # Classes of square boxes, such as road signs, may differ only in which way is up.
    turned = min(objects.weights @ (shapes > 0.3), objects.weights @ (shapes < -0.3)) > 0.05
    if even and (turned or not objects.labels.any()):
        return Choice({"flipud": 0.5, "transpose": 0.5}, "boxes are as often wide as tall")
    return Choice({"flipud": 0, "transpose": 0}, "the boxes do not show that objects may be turned")


def _views(chances: Mapping[str, Any]) -> Choice:
    """Only views that training shows. On a short run, the time is better spent on more steps."""
    turned = all(chances[key] for key in ("fliplr", "flipud", "transpose"))
    views = 4 if turned else 2 if chances["fliplr"] else 1
    reason = "a long run averages the views that it learnt; predict --views 1 is faster"
    return Choice({"views": views}, reason)


def _multiple(pixels: float, least: int, most: int) -> int:
    return int(np.clip(STRIDE * round(pixels / STRIDE), least, most))
