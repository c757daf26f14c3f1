"""Is a difference between two rows larger than their seeds' luck? Lesson 13."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import stdtrit


@dataclass(frozen=True)
class Difference:
    mean: float
    margin: float | None  # half of the 95% interval: the least difference that would be seen

    @property
    def seen(self) -> bool:
        return self.margin is not None and abs(self.mean) > self.margin

    def __str__(self) -> str:
        return f"{self.mean:+.1f}" + ("" if self.margin is None else f" ± {self.margin:.1f}")


def difference(these: Sequence[float], those: Sequence[float]) -> Difference:
    """These seeds' mean minus those', with Welch's interval. A lone seed gives none."""
    rows, mean = (these, those), statistics.fmean(these) - statistics.fmean(those)
    if min(map(len, rows)) < 2:
        return Difference(mean, None)
    of_means = [statistics.variance(row) / len(row) for row in rows]
    if not (total := sum(of_means)):
        return Difference(mean, 0.0)
    freedom = total**2 / sum(v**2 / (len(row) - 1) for v, row in zip(of_means, rows, strict=True))
    return Difference(mean, float(stdtrit(freedom, 0.975)) * total**0.5)
