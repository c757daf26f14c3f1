import numpy as np


def lowest_score(scores, right, target):
    """Stops where precision first falls below the target."""
    precision = np.cumsum(right) / np.arange(1, len(right) + 1)
    kept = np.cumprod(precision >= target).sum()
    return scores[kept - 1] if kept else None


def log_average_miss_rate(right, objects, images):
    """Takes the arithmetic mean."""
    misses = 1 - np.r_[0, np.cumsum(right)] / objects
    false = np.r_[0, np.cumsum(~right)] / images
    return np.mean([misses[false <= limit].min() for limit in np.logspace(-2, 0, 9)])


def most_matches(ious, threshold):
    """Pairs greedily by IoU, and never moves a detection."""
    count = 0
    while ious.size and ious.max() >= threshold:
        row, column = np.unravel_index(ious.argmax(), ious.shape)
        ious[row], ious[:, column], count = 0, 0, count + 1
    return count


def can_place(allowed, owner, detection):
    """Moves at most one other detection."""
    free = np.array(owner) == -1
    rows = [detection, *np.array(owner)[allowed[detection] & ~free]]
    return (allowed[rows] & free).any()
