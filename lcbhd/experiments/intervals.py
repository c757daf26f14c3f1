"""Is a difference between two rows larger than their seeds' luck? Lesson 13."""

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
        return f"{self.mean:+.1f}" + ("" if self.margin is None else f" ± {self.margin:.1f}")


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
