"""Which images are copies, near-copies, or frames of one video, and so belong in one split."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from lcbhd.data.fingerprints import THUMBNAIL, distances, fingerprints
from lcbhd.data.sample import Sample

NEAR = 56  # of a signature's 256 bits: recompression changes about 5, and a shift of 1% about 15
OVERLAP = 0.75  # the correlation from which two frames show the same ground
LOOK_BACK = 3  # frames, so that removing one does not cut a video in two
_VARIANT = re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|tiff?|webp))?\.rf\.\w+|(.+)[_-]aug[\w-]*", re.I)
_FRAME = re.compile(
    r"(\d{7})_\d+_d_\d+|(.+?)(?:[_. -]frame|[_.](?:mp4|mov|avi|mkv))[_. -]*\d+", re.I
)
_TAPER = np.outer(*[np.hanning(THUMBNAIL)] * 2).astype(np.float32)


@dataclass(frozen=True)
class Leak:
    """An image outside the training set, and a training image that is related to it."""

    split: str
    image: str
    training_image: str
    relation: str

    def __str__(self) -> str:
        return (
            f"{self.image} in {self.split} and {self.training_image} in train are {self.relation}"
        )


def photograph(sample: Sample) -> str:
    """The file's stem, without the ending that marks an augmented variant."""
    match = _VARIANT.fullmatch(stem := Path(sample.name).stem)
    return match[1] or match[2] if match else stem


def origin(sample: Sample) -> str:
    """The photograph or the video that a file's name says it comes from; else nothing."""
    if match := _FRAME.fullmatch(stem := photograph(sample)):
        return match[1] or match[2]
    return "" if stem == Path(sample.name).stem else stem


def name_order(sample: Sample) -> list[str]:
    """Sorts frame 9 before frame 10."""
    return [part.zfill(20 * part.isdecimal()) for part in re.split(r"(\d+)", sample.name)]


def groups(samples: Sequence[Sample]) -> list[list[Sample]]:
    """The samples in groups, such that no image is related to one in another group."""
    labels = np.arange(len(samples))

    def join(these: np.ndarray, those: np.ndarray) -> None:
        if len(these):  # most datasets then never wait for SciPy
            from scipy.sparse import coo_array
            from scipy.sparse.csgraph import connected_components

            links = np.ones(len(these), bool), (labels[these], labels[those])
            labels[:] = connected_components(coo_array(links, (len(labels),) * 2))[1][labels]

    join(*np.array([*_by_name(samples), *_frames(samples)], int).reshape(-1, 2).T)
    for rows, bits in distances(fingerprints(samples)):
        i, j = np.nonzero((bits <= NEAR) & (labels[rows, None] != labels[: bits.shape[1]]))
        join(rows[i], j)
    found: dict[int, list[Sample]] = {}
    for label, sample in zip(labels.tolist(), samples, strict=True):
        found.setdefault(label, []).append(sample)
    return list(found.values())


def leaks(splits: Mapping[str, list[Sample]]) -> list[Leak]:
    """One for each validation or test image that has a relative in the training set."""
    train = splits.get("train", [])
    homes = {s: split for split, part in splits.items() if split != "train" for s in part}
    held = list(homes)
    if not (train and held):
        return []
    every, found = [*train, *held], {}
    for pair in _frames(every):
        if min(pair) < len(train) <= max(pair):
            found[every[max(pair)]] = every[min(pair)], "frames of one video"
    for i, j in _by_name(every):
        if j < len(train) <= i:
            found[every[i]] = every[j], "from one photograph or video, by their names"
    ours, theirs = fingerprints(held), fingerprints(train)
    for rows, bits in distances(ours, theirs):
        for i, j, gap in zip(rows, bits.argmin(1), bits.min(1), strict=True):
            if gap <= NEAR:
                same = ours["digest"][i] == theirs["digest"][j]
                found[held[i]] = train[j], "the same file" if same else "nearly the same image"
    return [Leak(homes[s], s.name, found[s][0].name, found[s][1]) for s in held if s in found]


def describe_leaks(found: list[Leak], shown: int | None = 5) -> list[str]:
    """Lines for a person to read; none if there is no leak."""
    lines = [f"Leak: {leak}." for leak in found[:shown]]
    rest = " `lcbhd data show` lists them all." * (len(lines) < len(found))
    total = (
        f"{len(found)} validation or test images have a relative in the training set, so their "
        f"scores may be too high. Keep related images in one split.{rest}"
    )
    return [*lines, total] if found else []


def _by_name(samples: Sequence[Sample]) -> Iterator[tuple[int, int]]:
    """Each image, with the first one of its origin. A photograph is its own variants' origin."""
    origins = [origin(sample) for sample in samples]
    named, first = set(origins), dict[str, int]()
    for index, (own, sample) in enumerate(zip(origins, samples, strict=True)):
        if (key := own or Path(sample.name).stem) in named and first.setdefault(
            key, index
        ) != index:
            yield index, first[key]


def _frames(samples: Sequence[Sample]) -> Iterator[tuple[int, int]]:
    """Neighbours in a numbered series that show the same ground, though the camera has moved."""
    thumbnails, names = fingerprints(samples)["thumbnail"], [*map(name_order, samples)]
    order = sorted(range(len(samples)), key=names.__getitem__)
    for place, i in enumerate(order):
        for j in order[max(place - LOOK_BACK, 0) : place]:
            if names[i][::2] == names[j][::2] and _overlap(thumbnails[i], thumbnails[j]) >= OVERLAP:
                yield i, j


def _overlap(a: np.ndarray, b: np.ndarray) -> float:
    """The correlation of two thumbnails' detail, once one is shifted onto the other."""
    a, b = (image.astype(np.float32) - np.float32(image.mean()) for image in (a, b))
    shift, peak = cv2.phaseCorrelate(a * _TAPER, b * _TAPER)
    x, y = np.round(np.nan_to_num(shift)).astype(int)
    if not peak >= 0.35 or max(abs(x), abs(y)) > THUMBNAIL // 3:
        return 0.0
    a = a[max(-y, 0) : THUMBNAIL - max(y, 0), max(-x, 0) : THUMBNAIL - max(x, 0)]
    b = b[max(y, 0) : THUMBNAIL - max(-y, 0), max(x, 0) : THUMBNAIL - max(-x, 0)]
    a, b = (image - cv2.blur(image, (7, 7)) for image in (a, b))
    # One bright object on a plain ground can be shifted onto any other, so it must not decide.
    a, b = (np.tanh(image / (2 * np.abs(image).mean() + 1e-6)) for image in (a, b))
    textured = min(np.median(np.abs(a)), np.median(np.abs(b))) > 0.05
    return float(textured * (a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum() + 1e-6))
