"""Covariances that survive being inverted, and being written with few digits."""

import numpy as np

from lcbhd.runtime.errors import DIVERGED, UserError

FLAT = 1e-12  # the least variance in any direction, as a share of the total
DIGITS = 5  # of the smallest variance in a rounded covariance


def invertible(covariance: np.ndarray) -> np.ndarray:
    """The (n, 4, 4) matrices, with a little variance added to those that are nearly singular.

    L Lᵀ is positive definite on paper, but not after rounding once a diverging L grows large.
    """
    if not np.isfinite(covariance).all():
        raise UserError(f"A box's covariance is not finite. {DIVERGED}")
    total = np.einsum("nii->n", covariance).clip(FLAT)[:, None, None]
    flat = np.linalg.det(covariance / total) < FLAT  # no eigenvalue is below this determinant
    return covariance + flat[:, None, None] * FLAT * total * np.eye(4)


def rounded(covariance: np.ndarray) -> np.ndarray:
    """With few digits, except where rounding could leave a matrix that is not positive definite."""
    least = np.einsum("nii->ni", covariance).min(1).clip(FLAT)[:, None, None]
    scale = 10.0 ** (DIGITS - 1 - np.floor(np.log10(least))).clip(0)
    # No entry moves by over 0.5 / scale, so no eigenvalue moves by over 2 / scale.
    safe = np.linalg.eigvalsh(covariance)[:, :1, None] > 4 / scale
    return np.where(safe, (covariance * scale).round() / scale, covariance)
