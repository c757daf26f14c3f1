"""An image that is too large to be resized as the training images were: tiles at their scale."""

from collections.abc import Callable, Iterable, Iterator
from math import ceil
from typing import NamedTuple

import numpy as np

from lcbhd import slicing
from lcbhd.detections import CONFIDENT, Detections
from lcbhd.models.scale import Scale
from lcbhd.models.switches import OURS
from lcbhd.models.weights import Card

TILE = 1280  # pixels, after resizing, for a network whose cells see only their surroundings

Detect = Callable[[Iterable[np.ndarray], Callable[[int], int]], Iterator[Detections]]


class Seen(NamedTuple):
    """An image's detections, and how the network saw it."""

    found: Detections
    windows: np.ndarray  # (n, 4) corners of the finest tiles, or of the whole image
    long_side: int  # that each was resized to
    words: str = ""  # for the user, if that is not as in training


def tiled(detect: Detect, image: np.ndarray, card: Card, scale: Scale) -> Seen:
    """`detect` takes images, and a rule for their long sides.

    A large image may show more ground than a training image, or the same ground in more pixels.
    So it is also seen whole, and the view in which the model is surer of its objects is used.
    """
    height, width = image.shape[:2]
    side, overlap = _tile(width, height, card, scale)

    def long_side(own: int) -> int:
        """Each coarser level of tiles is also resized by a smaller factor."""
        return (
            long_side(ceil(own / slicing.GROWTH)) if own > side else max(round(own * scale.zoom), 1)
        )

    found = slicing.sliced(lambda views: detect(views, long_side), image, side, overlap)
    if not scale.familiar(max(height, width)):
        whole = next(detect([image], lambda _: card.imgsz))
        sure = whole.above(CONFIDENT)
        if sure.scores.sum() > found.scores[: len(sure)].sum():
            words = "is resized whole, because the model is surer of that view than of tiles"
            return Seen(whole, np.array([[0, 0, width, height]]), card.imgsz, words)
    windows, longest = slicing.windows(width, height, side, overlap), max(height, width)
    words = "kept" if longest <= side else f"cut into tiles of {side} px,"
    words = f"is {words} at the scale of the training images"
    return Seen(found, windows, long_side(min(side, longest)), words)


def _tile(width: int, height: int, card: Card, scale: Scale) -> tuple[int, float]:
    """A tile's side in the image's pixels, and the share of it that neighbours overlap by.

    A convolutional network takes large tiles, which need overlap only by an object's length. Any
    other gathers context from all that it sees, so its tiles are as large as a training image.
    """
    added = [card.switches.get(name) for name in ("mamba", "cbam", "hdpm", "bsmm", "pmfm")]
    if card.model not in OURS or any(added) or card.switches.get("context", "none") != "none":
        return max(round(card.imgsz / scale.zoom), slicing.MIN_SIDE), slicing.OVERLAP
    shared = max(scale.largest, 48) / slicing.FITS / scale.zoom
    longest = ceil(max(TILE / scale.zoom, 3 * shared))

    def pixels(side: int) -> int:
        windows = slicing.windows(width, height, side, shared / side)
        return int((windows[:, 2:] - windows[:, :2]).prod(1).sum())

    side = min(np.linspace(longest, 0.55 * longest, 24).astype(int).tolist(), key=pixels)
    return side, shared / side
