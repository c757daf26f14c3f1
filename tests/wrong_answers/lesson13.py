import numpy as np


def pooled_spread(rows):
    """Averages the standard deviations, whatever their numbers of seeds."""
    return np.mean([np.std(row, ddof=1) for row in rows if len(row) > 1])


def holm(p_values, level):
    """Goes on after the first failure."""
    ranks = np.argsort(np.argsort(p_values))
    return np.array(p_values) <= level / (len(p_values) - ranks)


def expected_best(scores, tries):
    """Draws with replacement."""
    shares = (np.arange(len(scores) + 1) / len(scores)) ** tries
    return np.sort(scores) @ np.diff(shares)
