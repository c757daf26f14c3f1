"""Label files that hold a line of numbers for each object."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from lcbhd.data.checks import LARGEST, Where
from lcbhd.data.problems import Place
from lcbhd.runtime.errors import UserError

SEPARATORS = str.maketrans(dict.fromkeys(',;()"\x1a', " "))  # \x1a ends a file that DOS has copied


def number_table(path: Path, text: str, form: str, count: int) -> tuple[np.ndarray, Where]:
    """A row of `count` numbers for each line of a file's `text` that is not blank."""
    lines = text.translate(SEPARATORS).splitlines()
    kind = float if any(sign in text for sign in ".eEnN") else int  # which parses thrice as fast

    def filled() -> list[int]:
        return [index for index, line in enumerate(lines) if line.strip()]

    def parse(rows: list[str]) -> np.ndarray | None:
        with suppress(ValueError):
            table = np.loadtxt(rows, kind, comments=None, ndmin=2) if rows else np.zeros((0, count))
            return (
                table if table.shape[1] == count and abs(table).max(initial=0) < LARGEST else None
            )
        return None

    if (table := parse(lines if any(map(str.strip, lines)) else [])) is None:
        index = next(index for index in filled() if parse([lines[index]]) is None)
        found = text.splitlines()[index].strip()[:80]
        raise UserError(f"{path}, line {index + 1}: expected {form}; found {found!r}.")
    return table, lambda row: Place(path, filled()[row] + 1)


def class_indices(values: np.ndarray, ids: range, where: Where) -> np.ndarray:
    if not all(value % 1 == 0 and int(value) in ids for value in set(values.tolist())):
        row = int(np.isin(values, ids).argmin())
        raise UserError(f"{where(row)}: class {values[row]:g} is not one of {ids[0]} to {ids[-1]}.")
    return values.astype(np.int64) - ids[0]
