"""Mistakes that a student might make in lesson 04. The visible tests must reject each one."""

import torch


def scan_steps(source, target, width):
    """Thinks that a cell hears only the rectangle above and to its left."""
    rows, columns = target[0] - source[0], target[1] - source[1]
    return rows * width + columns if rows >= 0 and columns >= 0 else None


def valid_saliency(features, valid):
    """Zeroes the padding, which then wins the minimum."""
    strength = features.norm(dim=1, keepdim=True) * valid
    low, high = strength.amin((2, 3), keepdim=True), strength.amax((2, 3), keepdim=True)
    return (strength - low) / (high - low + 1e-6)


def four_way_scan(features, mixer):
    """Folds the column scans back as if they were in raster order."""
    rows, columns = features.flatten(2), features.mT.flatten(2)
    mixed = mixer(torch.cat([rows, rows.flip(2), columns, columns.flip(2)]).mT).mT
    rows, rows_back, columns, columns_back = mixed.chunk(4)
    return (rows + rows_back.flip(2) + columns + columns_back.flip(2)).reshape(features.shape) / 4


def column_scan(features, mixer):
    """Reads the columns, but puts the tokens back in raster order."""
    return mixer(features.mT.flatten(2).mT).mT.reshape(features.shape)
