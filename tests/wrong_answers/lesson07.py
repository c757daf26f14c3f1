from itertools import product

import numpy as np


def mamba_parameters(d, states):
    """Rounds the rank down."""
    inner, rank = 2 * d, d // 16
    return 3 * d * inner + inner * (2 * rank + 3 * states + 7)


def undo_mirror(box, covariance, width, zoom):
    """Scales the covariance, but leaves the signs of x's cross terms."""
    x, y, w, h = box / zoom
    return np.array([width - x, y, w, h]), covariance / zoom**2


def chance_of_gap(ours, baseline):
    """Counts one direction only."""
    gaps = np.subtract(ours, baseline)
    sums = np.array(list(product([-1, 1], repeat=len(gaps)))) @ gaps
    return np.mean(sums >= gaps.sum() - 1e-9)


def chance_by_listing(differences):
    """Leaves out the sums that equal the observed one."""
    sums = np.array(list(product([-1, 1], repeat=len(differences)))) @ differences
    return np.mean(abs(sums) > abs(sum(differences)))
