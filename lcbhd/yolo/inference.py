"""From images to detections: resize, pad, run, suppress, and map back to the image."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import Any

import numpy as np
import torch
from torchvision.ops import batched_nms, box_convert

from lcbhd.data.images import GREY, resize
from lcbhd.detections import LOWEST_SCORE, Detections, voting
from lcbhd.detections.covariances import invertible
from lcbhd.losses import to_scale_tril
from lcbhd.recipes import STRIDE
from lcbhd.runtime import devices
from lcbhd.runtime.errors import DIVERGED, UserError
from lcbhd.yolo.views import averaged, by_level

NMS_IOU = 0.6  # Ultralytics' 0.7 lets more duplicates of small objects through
MAX_BOXES = 30_000  # the best-scoring candidates of an image that enter NMS
BATCH_PIXELS, HELD_PIXELS = 2**18, 2**25  # in a batch, after and before resizing


def detect(
    model: Any,
    images: Iterable[np.ndarray],
    imgsz: int,
    iou: float | None = None,
    lowest: float = LOWEST_SCORE,
) -> Iterator[Detections]:
    """Run a model in eval mode on RGB images.

    Saliency and CBAM see the padding, so only images of one shape share a batch: a result
    never depends on the images around it.
    """
    for (height, width, _), alike in groupby(images, key=lambda image: image.shape):
        count = max(min(BATCH_PIXELS // imgsz**2, HELD_PIXELS // (height * width)), 1)
        while batch := list(islice(alike, count)):
            yield from _detect_batch(model, batch, imgsz, nms_iou(model, iou), lowest)


def nms_iou(model: Any, asked: float | None) -> float:
    return asked if asked is not None else voting.SAME if model.switches.merge else NMS_IOU


@torch.no_grad()
def _detect_batch(
    model: Any, images: list[np.ndarray], imgsz: int, iou: float, lowest: float
) -> list[Detections]:
    small = np.stack([resize(image, imgsz) for image in images])
    size = np.array(images[0].shape[1::-1] * 2, np.float32)  # width, height, width, height
    to_image = size / np.array(small.shape[2:0:-1] * 2, np.float32)
    padding = [(0, 0), (0, -small.shape[1] % STRIDE), (0, -small.shape[2] % STRIDE), (0, 0)]
    padded = torch.from_numpy(np.pad(small, padding, constant_values=GREY))
    device = next(model.parameters()).device
    batch = padded.permute(0, 3, 1, 2).contiguous(memory_format=devices.memory_format(device))
    decoded, raw = model(batch := batch.to(device) / 255)
    decoded = averaged(model, batch, decoded)  # covariances stay those of the plain view
    if not decoded.sum().isfinite():  # NMS would drop such boxes, and the image would seem empty
        raise UserError(f"The model's boxes or scores are not finite. {DIVERGED}")

    def in_image(index: int, *parts: torch.Tensor) -> Detections:
        corners, scores, labels, cells = parts
        found = Detections(
            corners.cpu().numpy() * to_image, scores.cpu().numpy(), labels.cpu().numpy()
        )
        if "spread" in raw:
            # L is in cells. Scaling a coordinate scales its row of L.
            strides = model.model[-1].strides[0, cells, None, None]
            in_pixels = to_scale_tril(raw["spread"][index].T[cells]) * strides
            scale_tril = in_pixels.cpu().double().numpy() * to_image[:, None]
            found.raw_covariance = invertible(scale_tril @ scale_tril.transpose(0, 2, 1))
        return found

    results = []
    for index, outputs in enumerate(decoded):
        found = in_image(index, *_suppress(outputs, iou, lowest))
        if model.switches.merge:
            voters = in_image(index, *_candidates(outputs, voting.LOWEST_VOTE))
            found = voting.box_voting(found, voters)
        found.boxes = found.boxes.clip(0, size)
        inside = np.flatnonzero((found.boxes[:, 2:] > found.boxes[:, :2]).all(1))  # not all padding
        results.append(found[inside])
    return results


def _candidates(outputs: torch.Tensor, lowest: float) -> tuple[torch.Tensor, ...]:
    """(4 + classes, cells) -> corners, scores, labels and cells, best first."""
    labels, cells = torch.where(outputs[4:] > lowest)
    scores, best = outputs[4 + labels, cells].topk(min(len(cells), MAX_BOXES))
    labels, cells = labels[best], cells[best]
    return box_convert(outputs[:4, cells].T, "cxcywh", "xyxy"), scores, labels, cells


def _suppress(
    outputs: torch.Tensor, iou: float = NMS_IOU, lowest: float = LOWEST_SCORE
) -> tuple[torch.Tensor, ...]:
    """The candidates that NMS keeps.

    Ultralytics' own puts every class through one NMS, whose time is quadratic in the boxes.
    """
    candidates = corners, scores, labels, _ = _candidates(outputs, lowest)
    kept = batched_nms(corners, scores, labels, iou)
    return tuple(part[kept] for part in candidates)


def first_stage(model: Any) -> tuple[Any, Any]:
    """A module, and a function of its inputs and outputs that gives a `figures.stages.Pyramid`."""

    def read(_: Any, output: Any) -> tuple[Any, Any, int, float]:
        levels, logits = output[1]["feats"], output[1]["scores"]
        return levels, by_level(logits, levels), int(model.stride[0]), 0.5

    return model, read
