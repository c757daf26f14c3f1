"""One progress bar and short notes, the same in a terminal and in a notebook."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def bar(items: Iterable[Any] | None, label: str, **options: Any) -> Any:
    """A plain-text bar, which a saved notebook can show too. Work under a second shows none."""
    redraws_in_place = sys.stderr.isatty() or "ipykernel" in sys.modules
    defaults = {"delay": 1, "leave": False, "mininterval": 0.5 if redraws_in_place else 30}
    return tqdm(items, desc=label, file=_stream(), **(defaults | options))


def note(text: str) -> None:
    tqdm.write(text, file=_stream())


def _stream() -> Any:
    # A command keeps stdout for its result. A notebook paints stderr red, like a failure.
    return sys.stdout if "ipykernel" in sys.modules else sys.stderr
