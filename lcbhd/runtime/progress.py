"""One progress bar and short notes, the same in a terminal and in a notebook."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from lcbhd.runtime import distributed


def bar(items: Iterable[Any], label: str, **options: Any) -> Any:
    """A plain-text bar, which a saved notebook can show too. Work under a second shows none."""
    redraws_in_place = sys.stderr.isatty() or _in_notebook()
    pause = 0.5 if redraws_in_place else 60  # a log file keeps every redraw
    options = {"delay": 1, "leave": False, "mininterval": pause, "maxinterval": 120} | options
    options["disable"] = options.get("disable") or not _speaks()
    return tqdm(items, desc=label, file=_stream(), **options)


def note(text: str) -> None:
    if _speaks():
        tqdm.write(text, file=_stream())


def _speaks() -> bool:
    return distributed.rank(local=True) == 0  # one of torchrun's processes on each machine


def _stream() -> Any:
    # A command keeps stdout for its result. A notebook paints stderr red, like a failure.
    return sys.stdout if _in_notebook() else sys.stderr


def _in_notebook() -> bool:
    return type(sys.stdout).__module__.startswith("ipykernel")
