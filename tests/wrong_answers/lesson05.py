"""Mistakes that lesson 05's visible checks must reject."""

import numpy as np
import torch

from lcbhd import losses


def eiou_loss(pred, target):
    """Divides by the enclosing diagonal, as DIoU does, and not side by side."""
    high = torch.maximum(pred[:, :2] + pred[:, 2:] / 2, target[:, :2] + target[:, 2:] / 2)
    low = torch.minimum(pred[:, :2] - pred[:, 2:] / 2, target[:, :2] - target[:, 2:] / 2)
    sides = (pred[:, 2:] - target[:, 2:]).square().sum(-1) / (high - low).square().sum(-1)
    return losses.diou_loss(pred, target) + sides


def nwd_gradient(pred, target, scale=12.8):
    """Drops the chain rule's second half for the width and height."""
    gap = (pred - target) * [1, 1, 0.5, 0.5]
    distance = np.linalg.norm(gap)
    return np.exp(-distance / scale) / scale * gap / distance if distance else np.zeros(4)


def giou_gradient(pred, target):
    """Lets the intersection keep a gradient when the boxes are apart along one axis only."""
    low, high = pred[:2] - pred[2:] / 2, pred[:2] + pred[2:] / 2
    low_g, high_g = target[:2] - target[2:] / 2, target[:2] + target[2:] / 2
    inner = np.maximum(np.minimum(high, high_g) - np.maximum(low, low_g), 0)
    outer = np.maximum(high, high_g) - np.minimum(low, low_g)
    both, enclosing = inner.prod(), outer.prod()
    union = pred[2:].prod() + target[2:].prod() - both

    def area_gradient(sides, moves_low, moves_high):
        by_low, by_high = -sides[::-1] * moves_low, sides[::-1] * moves_high
        return np.concatenate([by_low + by_high, (by_high - by_low) / 2])

    d_both = area_gradient(inner, low > low_g, high < high_g)
    d_enclosing = area_gradient(outer, low < low_g, high > high_g)
    d_union = area_gradient(pred[2:], 1, 1) - d_both
    d_iou = (d_both * union - both * d_union) / union**2
    return -d_iou - (d_union * enclosing - union * d_enclosing) / enclosing**2


def intersection_gradient(pred, target):
    """Moves each edge by the whole change of the width or the height."""
    low, high = pred[:2] - pred[2:] / 2, pred[:2] + pred[2:] / 2
    low_g, high_g = target[:2] - target[2:] / 2, target[:2] + target[2:] / 2
    inner = np.maximum(np.minimum(high, high_g) - np.maximum(low, low_g), 0)
    by_low, by_high = -inner[::-1] * (low > low_g), inner[::-1] * (high < high_g)
    return np.concatenate([by_low + by_high, by_high - by_low]) * inner.all()
