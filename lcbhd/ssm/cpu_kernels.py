"""The fused scan on a CPU: step size, recurrence, skip and gate in one pass over memory.

Channels are cut into blocks of LANES, which one vector operation advances together:

    u, delta, z, y     (batch, length, blocks, LANES)
    B, C               (batch, groups, length, state)
    A                  (blocks, state, LANES)
    D, bias            (blocks, LANES)
    h                  (batch, blocks, state, LANES)
    saved              (batch, chunks, blocks, state, LANES), h before every CHUNK-th token

A task is a row (image, group, first block, end block). Tasks write to separate memory, so any
threads may run them. An empty z means no gate; an empty `saved`, no backward pass to come.
"""

from typing import Any

import numpy as np
from numba import njit, prange

from lcbhd.ssm.lanes import (
    LANES,
    LOG2_E,
    add_to,
    exp2,
    load,
    sigmoid,
    softplus,
    store,
    total,
    zeros,
)

# Numba recompiles when this file changes, but not when lanes.py does. A test keeps this checksum
# of lanes.py current, so that no upgrade runs stale kernels.
LANES_CHECKSUM = 3566661464
CHUNK = 32  # tokens between saved states: the backward pass recomputes one such stretch at a time


@njit(cache=True, nogil=True)
def forward(task: int, tasks: Any, use_softplus: bool, arrays: Any) -> None:
    u, delta, A, B, C, D, z, bias, y, h, saved = arrays
    b, g, first, end = tasks[task, 0], tasks[task, 1], tasks[task, 2], tasks[task, 3]
    for t in range(u.shape[1]):
        for k in range(first, end):
            if saved.size and t % CHUNK == 0:
                for n in range(A.shape[1]):
                    store(saved, (b, t // CHUNK, k, n), load(h, (b, k, n)))
            x = load(u, (b, t, k))
            dt = load(delta, (b, t, k)) + load(bias, (k,))
            if use_softplus:
                dt = softplus(dt)
            rate, push, out = dt * LOG2_E, dt * x, load(D, (k,)) * x
            for n in range(A.shape[1]):
                state = exp2(rate * load(A, (k, n))) * load(h, (b, k, n)) + push * B[b, g, t, n]
                store(h, (b, k, n), state)
                out += state * C[b, g, t, n]
            if z.size:
                gate = load(z, (b, t, k))
                out = out * gate * sigmoid(gate)
            store(y, (b, t, k), out)


# Rows of the backward pass's scratch space, each one vector per token of a chunk.
STEP, PUSH, D_OUT, OUT, DECAY, KEPT, D_PUSH, D_STEP = range(8)


@njit(cache=True, nogil=True)
def backward(task: int, tasks: Any, use_softplus: bool, arrays: Any) -> None:
    """The same scan run from the end: dh[t] = C[t] dy[t] + Ā[t+1] dh[t+1].

    dh arrives as the last state's gradient. dA, dD and dbias have a row for each image, and dB
    and dC one for each task; the caller adds the rows up.
    """
    u, delta, A, B, C, D, z, bias, saved, dy, dh, du, ddelta, dA, dB, dC, dD, dz, dbias = arrays
    b, g, first, end = tasks[task, 0], tasks[task, 1], tasks[task, 2], tasks[task, 3]
    length, states = u.shape[1], A.shape[1]
    work = np.empty((8, CHUNK, LANES), np.float32)
    sums = np.zeros((states, CHUNK, 2, LANES), np.float32)  # dB and dC, still apart by lane
    B_now, C_now = np.empty((states, CHUNK), np.float32), np.empty((states, CHUNK), np.float32)
    for chunk in range(saved.shape[1] - 1, -1, -1):
        start = chunk * CHUNK
        steps = min(CHUNK, length - start)
        for i in range(steps):
            for n in range(states):
                B_now[n, i], C_now[n, i] = B[b, g, start + i, n], C[b, g, start + i, n]
        for k in range(first, end):
            for i in range(steps):
                at = (b, start + i, k)
                x, d_out = load(u, at), load(dy, at)
                dt = load(delta, at) + load(bias, (k,))
                if use_softplus:
                    dt = softplus(dt)
                if z.size:
                    gate = load(z, at)
                    d_out = d_out * gate * sigmoid(gate)
                store(work, (STEP, i), dt)
                store(work, (PUSH, i), dt * x)
                store(work, (D_OUT, i), d_out)
                store(work, (OUT, i), load(D, (k,)) * x)
                store(work, (D_PUSH, i), zeros())
                store(work, (D_STEP, i), zeros())

            for n in range(states):
                a, state = load(A, (k, n)), load(saved, (b, chunk, k, n))
                rate = a * LOG2_E
                for i in range(steps):
                    store(work, (DECAY, i), exp2(rate * load(work, (STEP, i))))
                for i in range(steps):  # recompute the states that the forward pass dropped
                    kept = load(work, (DECAY, i)) * state
                    state = kept + load(work, (PUSH, i)) * B_now[n, i]
                    store(work, (KEPT, i), kept)
                    add_to(work, (OUT, i), state * C_now[n, i])
                    add_to(sums, (n, i, 1), state * load(work, (D_OUT, i)))
                d_state, d_a = load(dh, (b, k, n)), zeros()
                for i in range(steps - 1, -1, -1):
                    d_state += load(work, (D_OUT, i)) * C_now[n, i]
                    add_to(sums, (n, i, 0), d_state * load(work, (PUSH, i)))
                    add_to(work, (D_PUSH, i), d_state * B_now[n, i])
                    d_exponent = d_state * load(work, (KEPT, i))
                    add_to(work, (D_STEP, i), d_exponent * a)
                    d_a += d_exponent * load(work, (STEP, i))
                    d_state = d_state * load(work, (DECAY, i))
                store(dh, (b, k, n), d_state)
                add_to(dA, (b, k, n), d_a)

            for i in range(steps):
                at = (b, start + i, k)
                x, d_out, d_push = load(u, at), load(work, (D_OUT, i)), load(work, (D_PUSH, i))
                d_step = load(work, (D_STEP, i)) + d_push * x
                if use_softplus:
                    d_step = d_step * sigmoid(load(delta, at) + load(bias, (k,)))
                store(du, at, d_push * load(work, (STEP, i)) + d_out * load(D, (k,)))
                store(ddelta, at, d_step)
                add_to(dbias, (b, k), d_step)
                add_to(dD, (b, k), d_out * x)
                if z.size:
                    gate = load(z, at)
                    s = sigmoid(gate)
                    slope = s + s * gate * (1.0 - s)
                    store(dz, at, load(dy, at) * load(work, (OUT, i)) * slope)

        for n in range(states):
            for i in range(steps):
                dB[task, start + i, n] = total(load(sums, (n, i, 0)))
                dC[task, start + i, n] = total(load(sums, (n, i, 1)))
                store(sums, (n, i, 0), zeros())
                store(sums, (n, i, 1), zeros())


@njit(cache=True, parallel=True)
def forward_threaded(tasks: Any, use_softplus: bool, arrays: Any) -> None:
    for task in prange(len(tasks)):
        forward(np.int64(task), tasks, use_softplus, arrays)


@njit(cache=True, parallel=True)
def backward_threaded(tasks: Any, use_softplus: bool, arrays: Any) -> None:
    for task in prange(len(tasks)):
        backward(np.int64(task), tasks, use_softplus, arrays)
