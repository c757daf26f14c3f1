"""The real images that the lessons show: a sample of HIT-UAV, fetched on first use."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath

from lcbhd import data, files
from lcbhd.data import hit_uav as source
from lcbhd.data.hit_uav import SAMPLE, WHOLE
from lcbhd.data.splits import Splits
from lcbhd.runtime.errors import UserError

ADVICE = (
    "This cell needs real images. The rest of the lesson works without them.\n"
    f"To get them, run  lcbhd data get {SAMPLE}  on any machine with a network, set LCBHD_DATA\n"
    f"to the folder that holds {SAMPLE}, and start JupyterLab again."
)


def hit_uav() -> data.Dataset | None:
    """The sample. If it cannot be had, this says how to get it, and returns None.

    It is kept in the folder LCBHD_DATA, or else in your cache. LCBHD_OFFLINE=1 forbids a download.
    """
    root = Path(os.environ.get("LCBHD_DATA") or files.cache_folder()).expanduser()
    found = _sample(root, os.environ.get("LCBHD_OFFLINE") == "1")
    if isinstance(found, str):
        print(found)
        return None
    return found


@cache  # a failure too, so that a lesson waits for a missing network only once
def _sample(root: Path, offline: bool) -> data.Dataset | str:
    if (root / SAMPLE).is_dir():
        return data.load(root / SAMPLE)
    if (root / WHOLE).is_dir():
        return _cut_down(data.load(root / WHOLE))
    try:
        return ADVICE if offline else data.load(data.get(SAMPLE, root))
    except (UserError, OSError) as error:
        return f"{error}\n{ADVICE}"


def _cut_down(whole: data.Dataset) -> data.Dataset:
    """A lesson's text describes the sample, so the whole set must give the same images."""
    names = {PurePosixPath(path).name for path in source.checksums(SAMPLE)}
    samples = [sample for sample in whole.samples if sample.name in names]
    test = [sample for sample in whole.split("val") if sample.name in names]
    splits = Splits({"val": test}, [sample for sample in samples if sample not in test])
    return replace(whole, name=SAMPLE, samples=samples, splits=splits)
