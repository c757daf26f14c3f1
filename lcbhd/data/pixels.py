"""From an array of any depth and band count to the RGB bytes that a network sees."""

from collections.abc import Sequence

import numpy as np

from lcbhd.runtime.errors import UserError

STRIP = 2**20  # pixels converted at a time
# What sensors and map software write where they have no measurement. So is anything over _HUGE.
NO_DATA = (0, -999, -9999, -99999, -32767, -32768, 32767, 65535, -(2**31), 2**31 - 1, 2**32 - 1)
_HUGE = 1e30
_TAIL = 0.005  # the share of the pixels, at each end, that is outside the bulk
_SAMPLED = 2**16  # pixels that are enough to find the bulk


def to_rgb(array: np.ndarray, no_data: Sequence[float] = ()) -> np.ndarray:
    """(height, width) or (height, width, bands) of any numbers -> (height, width, 3) bytes.

    One or two bands are grey and alpha. Of more, the first three are red, green and blue.
    Bytes keep their values. Other numbers are stretched, all bands alike, because a sensor seldom
    fills its range. NaN and the values in `no_data` become black.
    """
    if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "buif":
        raise UserError(
            "An image must be an array of real numbers, (height, width) or (height, width, bands). "
            f"This one has shape {array.shape} and type {array.dtype}."
        )
    bands = np.atleast_3d(array)
    bands = bands[..., : 3 if bands.shape[2] > 2 else 1]
    if bands.dtype != np.uint8:
        bands = _stretch(bands.astype(np.float32) if bands.dtype.char in "?e" else bands, no_data)
    return np.ascontiguousarray(bands) if bands.shape[2] == 3 else bands.repeat(3, 2)


def _stretch(bands: np.ndarray, no_data: Sequence[float]) -> np.ndarray:
    known = np.isfinite(bands)
    for value in no_data:
        known &= bands != value
    if bands.dtype.kind == "f":
        known &= (bands > -_HUGE) & (bands < _HUGE)
    low, high = _limits(bands, known) if known.any() else (0, 0)
    stretched, rows = np.empty(bands.shape, np.uint8), max(STRIP // bands.shape[1], 1)
    for strip in (np.s_[top : top + rows] for top in range(0, len(bands), rows)):
        values = np.where(known[strip], bands[strip], np.float64(low)) - low
        shares = values.clip(0, high - low) / (high - low) if high > low else values > 0
        stretched[strip] = (255.0 * shares).round()
    return stretched


def _limits(bands: np.ndarray, known: np.ndarray) -> tuple[float, float]:
    """The values that become 0 and 255: the darkest and the brightest, unless they are outliers.

    An outlier lies further from the bulk of the pixels than the bulk is wide. Clipping at the
    bulk's ends, as a percentile stretch does, would make a tiny target no brighter than the ground.
    """
    measured = _measured(bands, known)
    low, high = _bulk(bands, measured)
    if not (reach := high - low) and (others := bands[measured & (bands != low)]).size:
        reach = float(np.median(abs(others - np.float64(low))))  # objects on a flat ground
    below = measured & (bands < np.float64(low - 1.001 * reach))
    above = measured & (bands > np.float64(high + 1.001 * reach))
    inliers = bands[measured & ~below & ~above]
    low, high = float(inliers.min()), float(inliers.max())
    some, step = inliers[:_SAMPLED].astype(np.float64), bands.shape[2]
    noise = float(np.median(abs(some - np.roll(some, step))))  # from one pixel to the next

    def room(outliers: np.ndarray, end: float) -> float:
        """How far past the end of the others the range goes, for these outliers to stand out."""
        if not outliers.any():
            return 0
        wanted = (high - low) / 7  # for a hot pixel, which may also be a point target
        if _has_object(outliers):  # which gets more, and most where the others are mere noise
            wanted = float(np.clip(10 * noise, (high - low) / 2, 2 * (high - low)))
        return min(wanted, float(abs(bands[outliers] - np.float64(end)).max()))

    return low - room(below, low), high + room(above, high)


def _has_object(pixels: np.ndarray) -> bool:
    """Whether they cover 2 × 2 pixels anywhere, which hot pixels and hot columns do not."""
    pairs = pixels[1:] & pixels[:-1]
    return bool((pairs[:, 1:] & pairs[:, :-1]).any())


def _measured(bands: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which pixels hold a measurement. A value in NO_DATA does only where it seems to be one."""
    least, most = bands.min(where=known, initial=bands.flat[known.argmax()]), np.nanmax(bands)
    marks, others = [mark for mark in NO_DATA if float(least) <= mark <= float(most)], known.copy()
    for mark in marks:
        others &= bands != mark
    if not others.any():
        return known
    low, high = _bulk(bands, others)
    for mark in marks:
        marked = known & (bands == mark)
        share = np.count_nonzero(marked) / np.count_nonzero(known)
        ground = mark == 0 and (low == high or share > 0.75)
        saturated = mark > 0 and share < _TAIL and _has_object(marked)  # a small, hot object
        if ground or saturated or 2 * low - high <= mark <= 2 * high - low:
            others |= marked
    return others


def _bulk(bands: np.ndarray, where: np.ndarray) -> tuple[float, float]:
    values = bands[where]
    values = np.sort(values[:: (len(values) // _SAMPLED) | 1])
    tail = int(_TAIL * len(values))
    return float(values[tail]), float(values[-1 - tail])
