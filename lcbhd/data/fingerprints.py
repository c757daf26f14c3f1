"""Knowing an image by its content, whatever it is called and however it was saved."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from lcbhd.data.images import preview
from lcbhd.data.sample import Sample
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError

WAVES = 16  # a signature has the signs of 16 × 16 cosine waves: a perceptual hash of 256 bits
THUMBNAIL = 48
FINGERPRINT = np.dtype(
    [
        ("digest", "<u8"),  # of the file's bytes; 0 if the image is missing, unreadable or blank
        ("signature", "u1", WAVES**2 // 8),
        ("plain", "?"),  # nearly all its detail is in a few small objects
        ("thumbnail", "u1", (THUMBNAIL, THUMBNAIL)),
    ]
)
_BLOCK = 2**22  # distances worked out at a time
_known: WeakKeyDictionary[Sample, tuple[object, np.ndarray]] = WeakKeyDictionary()


def fingerprints(samples: Sequence[Sample]) -> np.ndarray:
    """One FINGERPRINT for each sample. An image is read once in its sample's life."""
    new = [s for s in samples if s not in _known or _known[s][0] is not s.source]
    for sample in progress.bar(new, "Comparing images", unit="image"):
        _known[sample] = sample.source, _fingerprint(sample.source)
    return np.array([_known[sample][1] for sample in samples], FINGERPRINT)


def _fingerprint(source: Path | np.ndarray | None) -> np.ndarray:
    try:
        pixels = preview(source, 128) if isinstance(source, Path) else source
    except UserError:  # whatever needs the pixels reports it
        pixels = None
    if source is None or pixels is None:
        return np.zeros((), FINGERPRINT)
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
    if not np.ptp(grey):
        return np.zeros((), FINGERPRINT)
    content = source.read_bytes() if isinstance(source, Path) else source.tobytes()
    digest = int.from_bytes(hashlib.sha256(content).digest()[:8])
    small = _shrunk(grey.astype(np.float32), 64)
    waves, clipped = _waves(small), _waves(small.clip(*np.percentile(small, [10, 90]).tolist()))
    plain = np.square(clipped).sum() < np.square(waves).sum() / 4
    # A wave that is all but absent, as in a plain drawing, must not agree with every other such.
    noise = np.random.default_rng(digest).normal(0, 0.01, waves.shape)
    return np.array(
        (digest, np.packbits(waves + noise > 0), plain, _shrunk(grey, THUMBNAIL)), FINGERPRINT
    )


def _waves(grey: np.ndarray) -> np.ndarray:
    """Without the first row and column: they hold horizons and borders, which images share."""
    return cv2.dct(grey)[1 : WAVES + 1, 1 : WAVES + 1]


def _shrunk(grey: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA)


def distances(
    these: np.ndarray, those: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some rows of `these` at a time, with the bits that differ from each of `those`.

    That is the fewest under any flip or quarter turn. Unrelated images differ in about 110 bits.
    Two plain images agree as soon as their objects do, so they are held to a stricter measure.
    Without `those`, the columns are `these`, as far as the last of the rows.
    """
    ours = _signs(these)
    theirs = (ours if those is None else _signs(those)).reshape(-1, WAVES**2)
    plain = (these if those is None else those)["plain"]
    mirror = (-1) ** np.arange(1, WAVES + 1, dtype=np.float32)  # a flip negates the odd waves
    flips = np.array([np.outer(a, b) for a in (mirror**2, mirror) for b in (mirror**2, mirror)])
    step = max(_BLOCK // max(len(theirs), 1), 1)
    for start in range(0, len(ours), step):
        block, columns = (
            ours[start : start + step],
            theirs[: None if those is not None else start + step],
        )
        views = np.vstack([flips[:, None] * turned for turned in (block, block.swapaxes(1, 2))])
        agreement = (views.reshape(-1, WAVES**2) @ columns.T).reshape(8, len(block), -1)
        rows, bits = np.arange(start, start + len(block)), (WAVES**2 - agreement.max(0)) / 2
        if (both := these["plain"][rows, None] & plain[: len(columns)]).any():
            bits[both] = np.minimum(2.5 * (WAVES**2 - agreement[0][both]) / 2, 8 * bits[both])
        yield rows, bits


def _signs(prints: np.ndarray) -> np.ndarray:
    """(n, 16, 16) of ±1. An image with no fingerprint has zeros, and so is near no other."""
    bits = np.unpackbits(prints["signature"], axis=1).astype(np.float32)
    return ((2 * bits - 1) * (prints["digest"] > 0)[:, None]).reshape(-1, WAVES, WAVES)
