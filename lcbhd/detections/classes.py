"""Which of a dataset's classes a model or a results file means."""

from collections.abc import Iterable, Sequence

import numpy as np


def by_name(names: Iterable[object], classes: Sequence[str]) -> np.ndarray:
    """Each name's index in `classes`, or -1. Letter case matters only where it tells two apart."""
    exact = {name: index for index, name in enumerate(classes)}
    loose = {name.strip().casefold(): index for name, index in exact.items()}
    indices = [exact.get(name, loose.get(name.strip().casefold(), -1)) for name in map(str, names)]
    return np.array(indices, int)
