"""Is a difference between two rows larger than luck? Lesson 13."""

import statistics
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Difference:
    mean: float
    margin: float | None  # half of the 95% interval: the least difference that would be significant

    @property
    def seen(self) -> bool:
        """Whether the difference is statistically significant, at the 5% level."""
        return self.margin is not None and abs(self.mean) > self.margin

    def __str__(self) -> str:
        return f"{self.mean:+z.1f}" + ("" if self.margin is None else f" ± {self.margin:.1f}")


def difference(these: Sequence[float], those: Sequence[float]) -> Difference:
    """These seeds' mean minus those', with Welch's interval. A lone seed gives none."""
    from scipy.stats import ttest_ind

    mean = statistics.fmean(these) - statistics.fmean(those)
    if min(len(these), len(those)) < 2:
        return Difference(mean, None)
    # SciPy warns of lost precision when a row's seeds all agree, which is no fault here.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        low, high = ttest_ind(these, those, equal_var=False).confidence_interval()
    return Difference(mean, float(np.nan_to_num(high - low)) / 2)


def paired_difference(gaps: Sequence[float], left_out: Sequence[float]) -> Difference:
    """The mean of each seed's gap, with an interval for the luck of seeds and of test images.

    `left_out` is that mean with each group of test images left out in turn: a jackknife. The two
    variances add, with Satterthwaite's degrees of freedom. What depends on the seed and on the
    images together is in both, so the interval is a little too wide.
    """
    from scipy.stats import t

    mean, seeds, groups = statistics.fmean(gaps), len(gaps), len(left_out)
    if seeds < 2:
        return Difference(mean, None)
    parts = np.array([np.var(gaps, ddof=1) / seeds, np.var(left_out) * (groups - 1)])
    if not parts.any():
        return Difference(mean, 0.0)
    freedom = parts.sum() ** 2 / (parts**2 / [seeds - 1, groups - 1]).sum()
    return Difference(mean, float(t.ppf(0.975, freedom) * parts.sum() ** 0.5))
