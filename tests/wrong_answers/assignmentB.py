"""Mistakes that a student might make in assignment B. The visible tests must reject each one."""

import math

import torch


def pairwise_iou(a, b):
    """Clamps the area, so two negative sides give a positive intersection."""
    sides = torch.minimum(a[:, None, 2:], b[:, 2:]) - torch.maximum(a[:, None, :2], b[:, :2])
    shared = sides.prod(2).clamp(min=0)
    area_a, area_b = ((boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (a, b))
    return shared / (area_a[:, None] + area_b - shared + 1e-9)


def nms(boxes, scores, labels, threshold, overlap):
    """Lets a box that was removed remove others."""
    order = scores.argsort(descending=True, stable=True)
    duplicates = (overlap(boxes, boxes) > threshold) & (labels[:, None] == labels)
    return order[~duplicates[order][:, order].triu(1).any(0)]


def match(ious, scores, labels, object_labels, threshold):
    """Gives up when the best object is taken, and never tries the second best."""
    matches = torch.full((len(scores),), -1)
    for index in scores.argsort(descending=True, stable=True) if len(object_labels) else []:
        iou, best = (ious[index] * (object_labels == labels[index])).max(0)
        if iou >= threshold and best not in matches:
            matches[index] = best
    return matches


def average_precision(scores, is_tp, objects):
    """Has one point for each detection, so it depends on the order of equal scores."""
    is_tp = is_tp[scores.argsort(descending=True, stable=True)]
    precision = is_tp.cumsum(0) / torch.arange(1, len(is_tp) + 1)
    return float(precision.flip(0).cummax(0).values.flip(0)[is_tp].sum() / objects)


def cholesky_head(raw):
    """Broadcasts the scales over the columns."""
    shape = torch.eye(4).repeat(len(raw), 1, 1).to(raw)
    shape[:, *torch.tril_indices(4, 4, -1)] = raw[:, 4:]
    return (3 * (raw[:, None, :4] / 3).tanh()).exp() * shape


def solve(L, b, transposed=False):
    """Transposes the matrix, but still starts from the first equation."""
    matrix, x = L.mT if transposed else L, torch.zeros_like(b)
    for i in range(4):
        x[:, i] = (b[:, i] - (matrix[:, i] * x).sum(1)) / matrix[:, i, i]
    return x


def bdl(pred, target, L, solve):
    """Takes the determinant of L for that of Σ."""
    d2 = solve(L, pred - target).square().sum(1)
    return (d2 + L.diagonal(dim1=1, dim2=2).log().sum(1) + 4 * math.log(2 * math.pi)) / 2, d2


def bdl_backward(pred, target, L, upstream, solve):
    """Forgets the log-determinant, so nothing would stop the covariance from growing."""
    e = solve(L, pred - target)
    v = upstream[:, None] * solve(L, e, True)
    return v, -(v[:, :, None] * e[:, None]).tril()


def head_backward(raw, L, grad_L):
    """Lets a scale change only the diagonal."""
    for_u = (grad_L * L).diagonal(dim1=1, dim2=2) * (1 - (raw[:, :4] / 3).tanh().square())
    rows, columns = torch.tril_indices(4, 4, -1)
    return torch.cat([for_u, grad_L[:, rows, columns] * L[:, rows, rows]], dim=1)


def conformal_limit(d2, percent):
    """Uses n where the guarantee needs n + 1."""
    return float(d2.sort().values[math.ceil(len(d2) * percent / 100) - 1])


def class_coverage(d2, limit, labels, classes):
    """Divides by the number of objects in all classes."""
    return 100 * labels[d2 <= limit].bincount(minlength=classes) / len(labels)


def region_radius(L, limit):
    """Takes the arithmetic mean of the diagonal."""
    return limit**0.5 * L.diagonal(dim1=1, dim2=2).mean(1)
