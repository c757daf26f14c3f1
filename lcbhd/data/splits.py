"""The rules that split a dataset."""

import zlib
from collections.abc import Callable
from pathlib import Path

from lcbhd.data.sample import Sample


def fixed_splits(
    samples: list[Sample], hold_out: bool = True, group: Callable[[str], str] | None = None
) -> dict[str, list[Sample]]:
    """Numbers that divide by 5 go to `val` (if `hold_out`), and those ending in 3 to `tune`.

    An image's number is its name, or a checksum of it, so adding images moves no other image.
    Only a set so small that this leaves a split empty is numbered by position instead.
    `group` turns a name into the one that it shares with images that must stay together.
    """
    stems = [Path(sample.name).stem for sample in samples]
    by_place = list(range(1, len(samples) + 1))
    if group:
        stems, places = [group(stem) for stem in stems], dict[str, int]()
        by_place = [places.setdefault(stem, len(places) + 1) for stem in stems]
    by_name = [
        int(stem) if stem.isdecimal() else zlib.crc32(stem.encode(errors="replace"))
        for stem in stems
    ]
    names = ("train", "tune", "val") if hold_out else ("train", "tune")
    for numbers in (by_name, by_place):
        splits: dict[str, list[Sample]] = {name: [] for name in names}
        for sample, n in zip(samples, numbers, strict=True):
            name = "val" if hold_out and n % 5 == 0 else "tune" if n % 10 == 3 else "train"
            splits[name].append(sample)
        if all(splits.values()):
            break
    return splits
