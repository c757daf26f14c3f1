"""Mistakes that lesson 01's visible checks must reject."""

import math

import torch
from torchvision.ops import box_iou


def cells_touched(box, stride):
    """Counts from the box's size, and forgets that it can straddle a boundary."""
    left, top, right, bottom = box
    return math.ceil((right - left) / stride) * math.ceil((bottom - top) / stride)


def encode_distance(pixels, stride, bins=16):
    """Swaps the two neighbours' probabilities."""
    cells = (pixels / stride).clamp(0, bins - 1)
    below = cells.floor().long().clamp(max=bins - 2)
    result, rows = torch.zeros(len(cells), bins), torch.arange(len(cells))
    result[rows, below] = cells - below
    result[rows, below + 1] = below + 1 - cells
    return result


def soft_nms(boxes, scores, sigma=0.5):
    """Sorts once, as hard NMS may, although lowering scores changes their order."""
    decay = torch.exp(-box_iou(boxes, boxes).square() / sigma)
    scores, order = scores.clone(), scores.argsort(descending=True)
    for place, best in enumerate(order):
        rest = order[place + 1 :]
        scores[rest] *= decay[best, rest]
    return scores


def assign_crowd(alignment, overlap, k):
    """Takes each object's maxima before it has lost its contested cells."""
    claims = torch.zeros_like(alignment, dtype=torch.bool)
    claims.scatter_(1, alignment.topk(k, dim=1).indices, True)
    claims &= alignment > 0
    m, u = alignment * claims, overlap * claims
    weights = m * u.amax(1, keepdim=True) / (m.amax(1, keepdim=True) + 1e-9)
    owner = torch.where(claims.any(0), u.argmax(0), -1)
    return owner, (weights * (owner == torch.arange(len(alignment))[:, None])).sum(0)
