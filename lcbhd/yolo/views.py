"""Test-time augmentation: a network's outputs for mirrored and turned views, averaged by cell."""

from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from lcbhd.runtime import devices

# For each number of views, those beside the image itself: flip in x, flip in y, then transpose.
_TURNS = ("xy", "xt", "yt")
VIEWS = {1: (), 2: ("x",), 4: _TURNS, 8: (*_TURNS, "x", "y", "t", "xyt")}


def averaged(model: Any, batch: Tensor, decoded: Tensor) -> Tensor:
    """`decoded` is the model's output for the batch: (images, 4 + classes, cells).

    A cell gets the mean of its scores. Its boxes are weighted by their best scores.
    """
    if not (views := VIEWS[model.switches.views]):
        return decoded
    outputs = torch.stack([decoded, *(_seen(model, batch, view) for view in views)])
    boxes, scores = outputs[:, :, :4], outputs[:, :, 4:]
    weights = scores.amax(2, keepdim=True) + 1e-9
    return torch.cat([(boxes * weights).sum(0) / weights.sum(0), scores.mean(0)], 1)


def _seen(model: Any, batch: Tensor, view: str) -> Tensor:
    """The output for one view, with its cells and its boxes put back."""
    flips = [axis for name, axis in (("x", 3), ("y", 2)) if name in view]
    image = batch.flip(flips).mT if "t" in view else batch.flip(flips)
    decoded, raw = model(image.contiguous(memory_format=devices.memory_format(batch.device)))
    maps = by_level(decoded, raw["feats"])
    decoded = torch.cat([(m.mT if "t" in view else m).flip(flips).flatten(2) for m in maps], 2)
    if "t" in view:
        decoded[:, :4] = decoded[:, [1, 0, 3, 2]]
    for axis in flips:
        decoded[:, 3 - axis] = batch.shape[axis] - decoded[:, 3 - axis]
    return decoded


def by_level(cells: Tensor, levels: list[Tensor]) -> list[Tensor]:
    """(images, channels, cells of all levels) -> a map for each level, at whatever size."""
    shapes = [level.shape[2:] for level in levels]
    edges = pairwise(accumulate((height * width for height, width in shapes), initial=0))
    return [
        cells[..., a:b].unflatten(2, shape) for (a, b), shape in zip(edges, shapes, strict=True)
    ]
