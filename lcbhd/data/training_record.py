"""What weights remember of their training images, so that none is ever scored as a test image."""

import base64
from collections.abc import Sequence

import numpy as np

from lcbhd.data.fingerprints import FINGERPRINT, distances, fingerprints
from lcbhd.data.sample import Sample

# A copy that was saved again is within this many bits. So is another frame from a fixed camera,
# but that has other objects.
COPY = 24
_ROW = np.dtype([*FINGERPRINT.descr[:3], ("objects", "<f2", 3)])


def record(samples: Sequence[Sample], *earlier: str | None) -> str:
    """These images and those of earlier records, as text: 47 bytes an image, in base64."""
    rows = np.concatenate([_rows(samples), *(_read(text) for text in earlier if text)])
    distinct = dict.fromkeys(row.tobytes() for row in rows[rows["digest"] > 0])
    return base64.b64encode(b"".join(distinct)).decode()


def validated(text: str) -> str:
    _read(text)
    return text


def trained_on(samples: Sequence[Sample], text: str) -> list[bool]:
    """Whether each is in the record: the same file, or the same image with the same objects."""
    ours, theirs = _rows(samples), _read(text)
    found = np.isin(ours["digest"], theirs["digest"])
    for rows, bits in distances(ours, theirs) if len(theirs) else ():
        i, j = np.nonzero(bits <= COPY)
        gaps = ours["objects"][rows[i]].astype(float) - theirs["objects"][j]
        found[rows[i[(np.abs(gaps) <= 0.01).all(1)]]] = True
    return found.tolist()


def _read(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text, validate=True), _ROW)


def _rows(samples: Sequence[Sample]) -> np.ndarray:
    samples = [sample.original or sample for sample in samples]
    rows, prints = np.zeros(len(samples), _ROW), fingerprints(samples)
    for key in ("digest", "signature", "plain"):
        rows[key] = prints[key]
    rows["objects"] = np.reshape([_objects(sample) for sample in samples], (-1, 3))
    return rows


def _objects(sample: Sample) -> list[float]:
    """Their number, mean size and mean distance from the middle, which resizing and flips keep."""
    if not len(sample.boxes):
        return [0, 0, 0]
    boxes = sample.boxes / np.maximum([sample.width, sample.height] * 2, 1)
    low, high = boxes[:, :2], boxes[:, 2:]
    return [len(boxes), (high - low).mean(), np.abs(low + high - 1).mean()]
