"""Moving tiles of CHUNK tokens and LANES channels between any layout and the first-level cache.

A place is (image, first channel, channels, first token, tokens) in a (batch, dim, length) array.
A tile is (CHUNK, LANES), so that one vector holds one token.
"""

from typing import Any

from numba import njit

from lcbhd.ssm.lanes import LANES, load, prefetch, spread, store, transpose_4x4

CHUNK = 32  # tokens between saved states: the backward pass recomputes one such stretch at a time

# For functions that only kernels call, and that allocate nothing: no reference counts, no wrappers.
_INNER = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
inline = njit(forceinline=True, **_INNER)


@njit(**_INNER)
def copy(source: Any, target: Any) -> None:
    """source into the first rows and columns of target, by vectors where the strides allow."""
    rows, columns = source.shape
    squares = rows % 4 == columns % 4 == 0
    if columns % LANES == 0 and source.strides[1] == target.strides[1] == 4:
        for j in range(0, columns, LANES):
            for i in range(rows):
                store(target, (i, j), load(source, (i, j)))
    elif squares and source.strides[0] == target.strides[1] == 4:
        for j in range(0, columns, 4):
            for i in range(0, rows, 4):
                transpose_4x4(source.T, target, j, i)
    elif squares and source.strides[1] == target.strides[0] == 4:
        for j in range(0, columns, 4):
            for i in range(0, rows, 4):
                transpose_4x4(source, target.T, i, j)
    else:
        for i in range(rows):
            for j in range(columns):
                target[i, j] = source[i, j]


@njit(**_INNER)
def read(x: Any, place: Any, tile: Any) -> None:
    b, c, width, t, steps = place
    if width < LANES:  # sums over channels take in every lane
        for i in range(steps):
            store(tile, (i,), spread(0.0))
    copy(x[b, c : c + width, t : t + steps].T, tile)


@njit(**_INNER)
def write(x: Any, place: Any, tile: Any) -> None:
    b, c, width, t, steps = place
    copy(tile[:steps, :width], x[b, c : c + width, t : t + steps].T)


@inline
def request(x: Any, b: int, c: int, t: int, part: int) -> None:
    """Ask early for a sixteenth of a tile: the processor cannot guess lines so far apart."""
    if x.strides[1] == 4:
        prefetch(x, (b, c, t + 2 * part))
        prefetch(x, (b, c, t + 2 * part + 1))
    else:
        prefetch(x, (b, c + part, t))
        prefetch(x, (b, c + part, t + LANES))
