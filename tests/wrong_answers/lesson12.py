import numpy as np
from scipy.stats import binom


def chance_whole(width, height, side, shared):
    """Forgets that overlapping slices start more often than once a side."""
    return np.clip(1 - (np.array([width, height]) - shared) / side, 0, 1).prod()


def groups(count, pairs):
    """Renames the two images of a pair, but not the rest of their groups."""
    names = list(range(count))
    for a, b in pairs:
        names[a] = names[b] = min(names[a], names[b])
    return names


def safe_limit(errors, level, confidence):
    """Off by one: with k values below the true quantile, the k-th smallest is below it too."""
    k = int(binom.ppf(confidence, len(errors), level))
    return sorted(errors)[k - 1] if k < len(errors) else None


def chance_enough(n, k, level):
    """Allows k values below the true quantile, and so the k-th smallest too."""
    return binom.cdf(k, n, level)
