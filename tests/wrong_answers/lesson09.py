"""Mistakes that a student might make in lesson 09. The visible tests must reject each one."""

import torch
import torch.nn.functional as F


def cells_heard(dilations):
    """Counts the whole span, holes and all."""
    return (1 + 2 * sum(dilations)) ** 2


def background_share(boxes, size, stride):
    """Charges a box's whole area to the cell that holds its centre."""
    share = torch.ones(size // stride, size // stride)
    for left, top, right, bottom in boxes.tolist():
        row, column = int((top + bottom) / 2 / stride), int((left + right) / 2 / stride)
        share[row, column] -= (right - left) * (bottom - top) / stride**2
    return share


def moving_mean(x, window):
    """Pads the ends with zeros, and counts them."""
    return F.pad(x, (window // 2, window // 2)).unfold(-1, window, 1).mean(-1)


def sliding_attention(x, window):
    """Right on paper, but takes the variance as a difference of squares in float32."""
    mean, square = (
        F.avg_pool2d(values, window, 1, window // 2, count_include_pad=False)
        for values in (x, x.square())
    )
    return ((x - mean) / ((square - mean.square()).clamp(min=0) + 1e-5).sqrt()).sigmoid()
