import numpy as np


def to_proposals(anchors, corrections):
    """Measures the shift in the new sides."""
    sides = (anchors[:, 2:] - anchors[:, :2]) * np.exp(corrections[:, 2:])
    centres = (anchors[:, :2] + anchors[:, 2:]) / 2 + sides * corrections[:, :2]
    return np.hstack([centres - sides / 2, centres + sides / 2])


def fair_shares(ap):
    """Averages over subsets, where it should average over orders."""
    return [
        np.mean([ap[part] - ap[part.replace(letter, "")] for part in ap if letter in part])
        for letter in max(ap, key=len)
    ]


def served_by_one(sizes, threshold):
    """Tries only the objects' own sizes as the anchor's side."""
    ratios = np.divide.outer(sizes, sizes) ** 2
    return (np.minimum(ratios, 1 / ratios) >= threshold).sum(1).max()


def most_served(sizes, count, threshold):
    """Takes the best anchor first."""
    left = np.array(sizes, dtype=float)
    for _ in range(count):
        runs = [(left >= least) & (left <= least / threshold) for least in left]
        left = left[~max(runs, key=np.sum)] if runs else left
    return len(sizes) - len(left)
