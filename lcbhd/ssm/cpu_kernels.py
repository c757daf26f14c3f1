"""The fused scan on a CPU: step size, recurrence, skip and gate in one pass over memory.

The work goes tile by tile: CHUNK tokens of a block of LANES channels, which one vector operation
advances together. Arrays have the shapes of `selective_scan` and any strides, except for

    D, bias    (1, dim)
    saved      (batch, groups, chunks, blocks, state, LANES), the state before each chunk

A task is (image, group, first block, first channel, end channel). Tasks write to separate memory,
so any threads may run them. An empty D, z, bias or initial state is absent; an empty `saved`
means that no backward pass will come.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from numba import carray, njit, prange

from lcbhd.ssm.lanes import (
    BOUND,
    LANES,
    LOG2_E,
    add_folded,
    add_pairs,
    add_to,
    all_below,
    at_least,
    exp2,
    fma,
    load,
    magnitude,
    prefetch,
    sigmoid,
    softplus,
    spread,
    stack_memory,
    store,
)
from lcbhd.ssm.tiles import CHUNK, copy, inline, read, request, write

# Numba recompiles when this file changes, but not when lanes.py or tiles.py does. A test keeps
# these checksums of theirs current, so that no upgrade runs stale kernels.
LANES_CHECKSUM = 3416764990
TILES_CHECKSUM = 2380302036

# The tiles of the working space. PUSH is Δu, D_x the gradient of x, STATE[i] h before token i.
U, DELTA, Z, STEP, PUSH, OUT, DECAY, STATE, D_OUT, D_PUSH, D_STEP, TILES = range(12)
_VECTORS = TILES * (CHUNK + 1)


def _cached(kernel: Any) -> Any:
    """`cache=True`, which would raise where neither the package nor the home folder is writable."""
    with suppress(RuntimeError):
        kernel.enable_caching()
    return kernel


@njit(no_cpython_wrapper=True)
def _weights(A: Any, D: Any, bias: Any, low: int, high: int) -> Any:
    """(blocks, state + 2, LANES): the rows of A, then D, then the bias, of channels low to high."""
    states = A.shape[1]
    weights = np.zeros((-((low - high) // LANES), states + 2, LANES), np.float32)
    for k in range(len(weights)):
        channels = slice(low + k * LANES, min(low + (k + 1) * LANES, high))
        copy(A[channels].T, weights[k])
        copy(D[:, channels], weights[k, states:])
        copy(bias[:, channels], weights[k, states + 1 :])
    return weights


@inline
def _prepare(work: Any, steps: int, D: Any, bias: Any, use_softplus: bool) -> Any:
    """STEP, PUSH and the skip's share of OUT, from U and DELTA. Returns the largest Δ."""
    largest = spread(0.0)
    for i in range(steps):
        x, step = load(work, (U, i)), load(work, (DELTA, i)) + bias
        if use_softplus:
            step = softplus(step)
        store(work, (STEP, i), step)
        store(work, (PUSH, i), step * x)
        store(work, (OUT, i), D * x)
        largest = at_least(largest, magnitude(step))
    return largest


@inline
def advance(work: Any, steps: int, rate: Any, state: Any, B: Any, C: Any, bounded: bool) -> Any:
    """One state of LANES channels, through a tile. Most of the forward pass is this loop."""
    for i in range(steps):
        decay = exp2(rate * load(work, (STEP, i)), bounded)
        state = fma(decay, state, load(work, (PUSH, i)) * B[i])
        add_to(work, (OUT, i), state * C[i])
    return state


@_cached
@njit(nogil=True)
def forward(task: int, tasks: Any, use_softplus: bool, arrays: Any) -> None:
    u, delta, A, B, C, D, z, bias, initial, y, last_state, saved = arrays
    b, g, first, low, high = tasks[task]
    length, states = u.shape[2], A.shape[1]
    work = carray(stack_memory(_VECTORS), (TILES, CHUNK + 1, LANES))
    weights = _weights(A, D, bias, low, high)
    h = np.zeros((len(weights), states, LANES), np.float32)
    B_now, C_now = np.empty((states, CHUNK), np.float32), np.empty((states, CHUNK), np.float32)
    for t in range(0, length, CHUNK):
        steps = min(CHUNK, length - t)
        copy(B[b, g, :, t : t + steps], B_now)
        copy(C[b, g, :, t : t + steps], C_now)
        for k in range(len(weights)):
            c = low + k * LANES
            place = (b, c, min(LANES, high - c), t, steps)
            next_c, next_t = (c + LANES, t) if c + LANES < high else (low, t + CHUNK)
            if t == 0 and initial.size:
                read(initial, (b, c, place[2], 0, states), h[k])
            read(u, place, work[U])
            read(delta, place, work[DELTA])
            skip, offset = load(weights, (k, states)), load(weights, (k, states + 1))
            largest = _prepare(work, steps, skip, offset, use_softplus)
            for n in range(states):
                request(u, b, next_c, next_t, n)
                request(delta, b, next_c, next_t, n)
                request(y, b, c, t, n)
                if z.size:
                    request(z, b, c, t, n)
                rate, state = load(weights, (k, n)) * LOG2_E, load(h, (k, n))
                if saved.size:
                    store(saved, (b, g, t // CHUNK, first + k, n), state)
                if all_below(magnitude(rate) * largest, BOUND):  # two copies of the loop
                    state = advance(work, steps, rate, state, B_now[n], C_now[n], True)
                else:
                    state = advance(work, steps, rate, state, B_now[n], C_now[n], False)
                store(h, (k, n), state)
            if z.size:
                read(z, place, work[Z])
                for i in range(steps):
                    gate = load(work, (Z, i))
                    store(work, (OUT, i), load(work, (OUT, i)) * gate * sigmoid(gate))
            write(y, place, work[OUT])
            if t + steps == length:
                write(last_state, (b, c, place[2], 0, states), h[k])


@inline
def _replay(work: Any, steps: int, rate: Any, state: Any, B: Any, dC: Any, bounded: bool) -> None:
    """`advance` again, keeping the decays and states that the forward pass dropped."""
    store(work, (STATE, 0), state)
    for i in range(steps):
        decay = exp2(rate * load(work, (STEP, i)), bounded)
        state = fma(decay, state, load(work, (PUSH, i)) * B[i])
        store(work, (DECAY, i), decay)
        store(work, (STATE, i + 1), state)
        add_folded(dC, (i,), state, load(work, (D_OUT, i)))


@inline
def _rewind(work: Any, steps: int, a: Any, d_state: Any, B: Any, C: Any, dB: Any) -> Any:
    """The same scan run from the end: dh[t] = C[t] dy[t] + Ā[t+1] dh[t+1]."""
    d_a = spread(0.0)
    for i in range(steps - 1, -1, -1):
        at = np.uint64(i)  # spares the test for a negative index
        d_state = fma(load(work, (D_OUT, i)), C[at], d_state)
        add_folded(dB, (i,), d_state, load(work, (PUSH, i)))
        add_to(work, (D_PUSH, i), d_state * B[at])
        d_state = d_state * load(work, (DECAY, i))
        d_exponent = d_state * load(work, (STATE, i))
        add_to(work, (D_STEP, i), d_exponent * a)
        d_a += d_exponent * load(work, (STEP, i))
    return d_state, d_a


@inline
def _total(sums: Any, totals: Any) -> None:
    """Add up (state, CHUNK, LANES / 2) over its last axis, and set it back to zero."""
    for n in range(len(sums)):
        for i in range(0, CHUNK, LANES):
            a = add_pairs(load(sums, (n, i)), load(sums, (n, i + 2)))
            b = add_pairs(load(sums, (n, i + 4)), load(sums, (n, i + 6)))
            c = add_pairs(load(sums, (n, i + 8)), load(sums, (n, i + 10)))
            d = add_pairs(load(sums, (n, i + 12)), load(sums, (n, i + 14)))
            store(totals, (n, i), add_pairs(add_pairs(a, b), add_pairs(c, d)))
        for i in range(0, CHUNK, 2):
            store(sums, (n, i), spread(0.0))


@_cached
@njit(nogil=True)
def backward(task: int, tasks: Any, use_softplus: bool, arrays: Any) -> None:
    """The caller adds up the first axis of dB and dC, which has a row for each task of a group,
    and that of dweights, which is (batch, dim, state + 2): dA, then dD, then dbias."""
    u, delta, A, B, C, D, z, bias, initial, saved, dy, d_last = arrays[:12]
    du, ddelta, dB, dC, dz, dweights, d_initial = arrays[12:]
    b, g, first, low, high = tasks[task]
    length, states, gated = u.shape[2], A.shape[1], z.size > 0
    work = carray(stack_memory(_VECTORS), (TILES, CHUNK + 1, LANES))
    weights = _weights(A, D, bias, low, high)
    dh, d_weights = np.zeros(weights.shape, np.float32), np.zeros(weights.shape, np.float32)
    B_now, C_now = np.empty((states, CHUNK), np.float32), np.empty((states, CHUNK), np.float32)
    dB_now = np.zeros((states, CHUNK, LANES // 2), np.float32)  # still apart by lane
    dC_now = np.zeros((states, CHUNK, LANES // 2), np.float32)
    for t in range((length - 1) // CHUNK * CHUNK, -1, -CHUNK):
        steps = min(CHUNK, length - t)
        copy(B[b, g, :, t : t + steps], B_now)
        copy(C[b, g, :, t : t + steps], C_now)
        for k in range(len(weights)):
            c = low + k * LANES
            place = (b, c, min(LANES, high - c), t, steps)
            next_c, next_t = (c + LANES, t) if c + LANES < high else (low, t - CHUNK)
            if t + steps == length:
                read(d_last, (b, c, place[2], 0, states), dh[k])
            read(u, place, work[U])
            read(delta, place, work[DELTA])
            read(dy, place, work[D_OUT])
            skip, offset = load(weights, (k, states)), load(weights, (k, states + 1))
            largest = _prepare(work, steps, skip, offset, use_softplus)
            if gated:
                read(z, place, work[Z])
            for i in range(steps):
                store(work, (D_PUSH, i), spread(0.0))
                store(work, (D_STEP, i), spread(0.0))
                if gated:  # Z becomes what OUT is multiplied by to give dz
                    gate, d_out = load(work, (Z, i)), load(work, (D_OUT, i))
                    s = sigmoid(gate)
                    store(work, (D_OUT, i), d_out * gate * s)
                    store(work, (Z, i), d_out * (s + s * gate * (1.0 - s)))

            for n in range(states):
                request(u, b, next_c, next_t, n)
                request(delta, b, next_c, next_t, n)
                request(dy, b, next_c, next_t, n)
                request(du, b, c, t, n)
                request(ddelta, b, c, t, n)
                prefetch(saved, (b, g, next_t // CHUNK, first + (next_c - low) // LANES, n))
                a, state = load(weights, (k, n)), load(saved, (b, g, t // CHUNK, first + k, n))
                rate = a * LOG2_E
                if all_below(magnitude(rate) * largest, BOUND):
                    _replay(work, steps, rate, state, B_now[n], dC_now[n], True)
                else:
                    _replay(work, steps, rate, state, B_now[n], dC_now[n], False)
                if gated:
                    request(z, b, next_c, next_t, n)
                    request(dz, b, c, t, n)
                    for i in range(steps):
                        add_to(work, (OUT, i), load(work, (STATE, i + 1)) * C_now[n, i])
                d_state = load(dh, (k, n))
                d_state, d_a = _rewind(work, steps, a, d_state, B_now[n], C_now[n], dB_now[n])
                store(dh, (k, n), d_state)
                add_to(d_weights, (k, n), d_a)

            d_skip = d_offset = spread(0.0)
            for i in range(steps):  # U, DELTA and Z become their own gradients
                x, d_out = load(work, (U, i)), load(work, (D_OUT, i))
                d_push = load(work, (D_PUSH, i))
                d_step = load(work, (D_STEP, i)) + d_push * x
                if use_softplus:
                    d_step = d_step * sigmoid(load(work, (DELTA, i)) + offset)
                if gated:
                    store(work, (Z, i), load(work, (Z, i)) * load(work, (OUT, i)))
                store(work, (U, i), d_push * load(work, (STEP, i)) + d_out * skip)
                store(work, (DELTA, i), d_step)
                d_skip, d_offset = d_skip + d_out * x, d_offset + d_step
            add_to(d_weights, (k, states), d_skip)
            add_to(d_weights, (k, states + 1), d_offset)
            write(du, place, work[U])
            write(ddelta, place, work[DELTA])
            if gated:
                write(dz, place, work[Z])
            if t == 0:
                write(dweights, (b, c, place[2], 0, states + 2), d_weights[k])
                if initial.size:
                    write(d_initial, (b, c, place[2], 0, states), dh[k])

        _total(dB_now, B_now)
        _total(dC_now, C_now)
        copy(B_now[:, :steps], dB[task % len(dB), b, g, :, t : t + steps])
        copy(C_now[:, :steps], dC[task % len(dC), b, g, :, t : t + steps])


@_cached
@njit(nogil=True, parallel=True)
def on_threads(kernel: Any, tasks: Any, use_softplus: bool, arrays: Any) -> None:
    """The kernel comes as a pointer. Called by name, it would be compiled a second time."""
    for task in prange(len(tasks)):
        kernel(np.int64(task), tasks, use_softplus, arrays)
