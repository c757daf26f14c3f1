"""The selective scan in Triton, parallel along the sequence as well as across channels. Lesson 03.

The sequence is cut into chunks. `forward` first runs every chunk from a zero state, `carry` turns
their end states into the state that truly enters each, and `forward` runs again to FINISH them.
`backward` does the same from the far end, with the state's gradient in place of the state.

A program is one warp, and each of its LANES threads has one channel. It takes its chunk a tile of
TILE tokens at a time, and within a tile one state after another. `_columns` makes a tile a tuple
of TILE vectors, so that each value has a register, and the recurrence and the sum over states
never leave their thread. Only the sums over channels for dB and dC do.

A caller's tensor comes as (pointer, *strides), or None. Ours are contiguous and float32:

    rates   (state, dim)                              A × log₂ e, as the hardware has only 2^x
    BC      (batch, groups, tiles, state, 2, TILE)    B and C, zero past the end
    states  (batch, chunks, state, dim)               each chunk's running state
    spans   (batch, chunks, dim)                      the sum of Δ over the chunk before
    saved   (batch, tiles, state, dim)                the state that enters each tile
"""

# Triton reads annotations as its own types.
# mypy: ignore-errors

import triton
import triton.language as tl

LANES = tl.constexpr(32)
TILE = tl.constexpr(16)
PACK = tl.constexpr(512)
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit(do_not_specialize=["chunks", "tiles_per_chunk"])
def forward(
    u, delta, D, z, bias, initial, y, last, saved,
    rates, BC, states, spans, groups, width, length, chunks, tiles_per_chunk,
    STATE: tl.constexpr, SOFTPLUS: tl.constexpr, FINISH: tl.constexpr,
):  # fmt: skip
    batch, group, d, live = _channels(groups, width)
    dim, tiles, chunk = groups * width, (length + TILE - 1) // TILE, tl.program_id(1)
    slot = batch * chunks + chunk + (0 if FINISH else 1)  # a summary is for the next chunk
    states += slot * STATE * dim + d
    first, span = chunk * tiles_per_chunk, tl.full([LANES], 0, tl.float32)
    tile = first
    while tile < tl.minimum(first + tiles_per_chunk, tiles):  # Triton 3.6 cannot interpret a for
        at = _place(batch, d, live, tile, length)
        step = _columns(_step(_load(delta, at) + _each(bias, at), at, SOFTPLUS))
        push = _columns(_stack(step) * _load(u, at))
        out = _zeros()
        shared = BC + ((batch * groups + group) * tiles + tile) * STATE * 2 * TILE
        started, target = _if(live, tile > (0 if FINISH else first)), states
        source, stride = states, tl.cast(dim, tl.int64)
        if initial is not None:  # the first chunk starts from it, in its summary too
            started |= _if(live, tile == 0)
            if tile == 0:
                source = initial[0] + batch * initial[1] + d.to(tl.int64) * initial[2]
                stride = tl.cast(initial[3], tl.int64)
        if FINISH:
            target = tl.where(tile == tiles - 1, last + batch * STATE * dim + d, states)
        for n in tl.range(STATE, num_stages=3):  # its loads start two rounds early
            rate = tl.load(rates + d + n * dim, live, 0)
            h = tl.load(states + n * dim if initial is None else source + n * stride, started, 0)
            B, C = _for_all(shared + n * 2 * TILE)
            if saved is not None:
                tl.store(saved + (batch * tiles + tile) * STATE * dim + d + n * dim, h, live)
            terms = ()
            for t in tl.static_range(TILE):
                h = push[t] * B[t] + tl.exp2(step[t] * rate) * h  # LCB-Net eq. 10-12
                terms += (C[t] * h,)  # eq. 13
            if FINISH:
                out = _add(out, terms)
            tl.store(target + n * dim, h, live)
        if FINISH:
            _store(y, at, _gated(_stack(out) + _each(D, at) * _load(u, at), z, at))
        else:
            span += tl.sum(_stack(step), 1)
        tl.debug_barrier()  # the next tile reads the states that this one wrote
        tile += 1
    if not FINISH:
        tl.store(spans + slot * dim + d, span, live)


@triton.jit(do_not_specialize=["chunks"])
def carry(rates, states, spans, dim, chunks, STATE: tl.constexpr, CHUNKS: tl.constexpr):
    """The recurrence once more, with a whole chunk as one step, as an associative scan."""
    batch, n, i, live = _channels(STATE, dim)  # i = n × dim + channel
    chunk = 1 + tl.arange(0, CHUNKS)[:, None]
    slot, mask = batch * chunks + chunk, live[None, :] & (chunk < chunks)
    states += slot * STATE * dim + i[None, :]
    span = tl.load(spans + slot * dim + (i - n * dim)[None, :], mask, 0)
    decay = tl.exp2(span * tl.load(rates + i, live, 0)[None, :])
    _, h = tl.associative_scan((decay, tl.load(states, mask, 0)), 0, _then)
    tl.store(states, h, mask)


@triton.jit
def _then(a1, b1, a2, b2):
    return a2 * a1, a2 * b1 + b2


@triton.jit(do_not_specialize=["chunks", "tiles_per_chunk"])
def backward(
    u, delta, D, z, bias, dy, d_last, du, d_delta, dz, saved, d_BC, sums,
    rates, BC, states, spans, groups, width, length, chunks, tiles_per_chunk,
    STATE: tl.constexpr, SOFTPLUS: tl.constexpr, FINISH: tl.constexpr,
):  # fmt: skip
    """Chunks count from the far end, and `states` holds g, the gradient of the state.

    Each program has its own part of these, and the caller adds the parts up in a fixed order:
    d_BC (batch, groups, blocks of channels, state, 2, tiles × TILE);
    sums (batch, chunks, state + 2, dim), the gradients of A, D and the bias.
    """
    batch, group, d, live = _channels(groups, width)
    dim, tiles, chunk = groups * width, (length + TILE - 1) // TILE, tl.program_id(1)
    slot = batch * chunks + chunk + (0 if FINISH else 1)
    states += slot * STATE * dim + d
    sums += slot * (STATE + 2) * dim + d
    lane = tl.arange(0, LANES)
    d_BC += (tl.program_id(0).to(tl.int64) * STATE * 2 + lane // TILE) * tiles * TILE + lane % TILE
    first = tiles - 1 - chunk * tiles_per_chunk
    span = tl.full([LANES], 0, tl.float32)
    dD, d_bias = span, span
    tile = first
    while tile > tl.maximum(first - tiles_per_chunk, -1):
        at = _place(batch, d, live, tile, length)
        step = _columns(_step(_load(delta, at) + _each(bias, at), at, SOFTPLUS))
        push = _columns(_stack(step) * _load(u, at))
        d_out = _columns(_gated(_load(dy, at), z, at))
        out, d_step, d_push = _zeros(), _zeros(), _zeros()
        shared = BC + ((batch * groups + group) * tiles + tile) * STATE * 2 * TILE
        entering = saved + (batch * tiles + tile) * STATE * dim + d
        source, stride = states, tl.cast(dim, tl.int64)
        if tile == tiles - 1:
            source = d_last[0] + batch * d_last[1] + d.to(tl.int64) * d_last[2]
            stride = tl.cast(d_last[3], tl.int64)
        started = _if(live, FINISH | (chunk == 0) | (tile < first))
        for n in tl.range(STATE, num_stages=3):
            rate = tl.load(rates + d + n * dim, live, 0)
            g = tl.load(source + n * stride, started, 0)
            B, C = _for_all(shared + n * 2 * TILE)
            decay, gs = (), ()
            for t in tl.static_range(TILE - 1, -1, -1):
                g += d_out[t] * C[t]
                decay, gs = (tl.exp2(step[t] * rate),) + decay, (g,) + gs
                g *= decay[0]
            if FINISH:
                h = tl.load(entering + n * dim, live, 0)
                dA = tl.load(sums + n * dim, _if(live, tile < first), 0)
                terms, to_step, to_push, dB, dC = (), (), (), (), ()
                for t in tl.static_range(TILE):  # the states again, and what depends on them
                    h *= decay[t]
                    d_exponent = gs[t] * h
                    h += push[t] * B[t]
                    dA, to_step = dA + d_exponent * step[t], to_step + (d_exponent * rate,)
                    terms, to_push = terms + (C[t] * h,), to_push + (gs[t] * B[t],)
                    dB, dC = dB + (gs[t] * push[t],), dC + (d_out[t] * h,)
                out, d_step, d_push = _add(out, terms), _add(d_step, to_step), _add(d_push, to_push)
                place = (tl.cast(tiles, tl.int64) * 2 * n + tile) * TILE
                tl.store(d_BC + place, _sum_over_lanes(dB + dC))
                tl.store(sums + n * dim, dA, live)
            tl.store(states + n * dim, g, live)
        if FINISH:
            # Loading these again is cheaper than holding them in registers all that time.
            u_tile, skip, d_sum = _load(u, at), _each(D, at), _stack(d_out)
            _store(du, at, _stack(d_push) * _stack(step) + d_sum * skip)
            d_raw = tl.where(at[4], _stack(d_step) * (1 / LOG2_E) + _stack(d_push) * u_tile, 0)
            if SOFTPLUS:
                d_raw *= _sigmoid(_load(delta, at) + _each(bias, at))
            _store(d_delta, at, d_raw)
            if z is not None:
                gate = _load(z, at)
                slope = _sigmoid(gate) * (1 + gate * (1 - _sigmoid(gate)))
                _store(dz, at, _load(dy, at) * (_stack(out) + skip * u_tile) * slope)
            dD, d_bias = dD + tl.sum(d_sum * u_tile, 1), d_bias + tl.sum(d_raw, 1)
        else:
            span += tl.sum(_stack(step), 1)
        tl.debug_barrier()
        tile -= 1
    if FINISH:
        tl.store(sums + STATE * dim, dD, live)
        tl.store(sums + (STATE + 1) * dim, d_bias, live)
    else:
        tl.store(spans + slot * dim + d, span, live)


@triton.jit
def pack(A, B, C, rates, BC, size, groups, dim, length, STATE: tl.constexpr):
    """Fill `rates` and `BC`. They are small, and every program reads them over and over."""
    i = tl.program_id(0).to(tl.int64) * PACK + tl.arange(0, PACK)
    a = tl.load(A[0] + i % dim * A[1] + i // dim * A[2], i < STATE * dim)
    tl.store(rates + i, a.to(tl.float32) * LOG2_E, i < STATE * dim)
    tiles, n, rest = (length + TILE - 1) // TILE, i // TILE % STATE, i // TILE // STATE
    batch, group = rest // tiles // groups, rest // tiles % groups
    t = rest % tiles * TILE + i % TILE
    for k in tl.static_range(2):
        x = (B, C)[k]
        x = x[0] + batch * x[1] + group * x[2] + n * x[3] + t * x[4]
        x = tl.load(x, (i < size) & (t < length), 0)
        tl.store(BC + (i // TILE * 2 + k) * TILE + i % TILE, x, i < size)


@triton.jit
def _sum_over_lanes(values):
    """LANES vectors -> one, whose lane i is the sum of values[i].

    Each round, a thread hands half of its values to a partner and adds up the other half.
    That takes 31 shuffles in all, where 32 calls of `tl.sum` take 160.
    """
    lane = tl.arange(0, LANES)
    for bit in tl.static_range(5):
        odd, partner, halved = (lane >> bit) % 2 == 1, lane ^ (1 << bit), ()
        for i in tl.static_range(0, len(values), 2):
            a, b = values[i], values[i + 1]
            halved += (tl.where(odd, b, a) + tl.gather(tl.where(odd, a, b), partner, 0),)
        values = halved
    return values[0]


@triton.jit
def _step(x, at, SOFTPLUS: tl.constexpr):
    """Δ (eq. 9). Past the end it is zero, which leaves the state as it is."""
    if SOFTPLUS:
        # max(x, 0) + log(1 + e), by the series of 2 atanh(s): 1 + e would round a small Δ away.
        e = tl.exp2(-tl.abs(x) * LOG2_E)
        s, series = e / (2 + e), 2 / 13
        for k in tl.static_range(11, 0, -2):
            series = series * (s * s) + 2 / k
        x = tl.maximum(x, 0) + s * series
    return tl.where(at[4], x, 0)


@triton.jit
def _sigmoid(x):
    return 1 / (1 + tl.exp2(-x * LOG2_E))


@triton.jit
def _gated(x, z, at):
    if z is not None:
        gate = _load(z, at)
        x *= gate * _sigmoid(gate)
    return x


@triton.jit
def _channels(groups, width):
    """This program's batch, group and channels, and which of those channels exist."""
    row, blocks = tl.program_id(0), (width + LANES - 1) // LANES
    batch, group = (row // blocks // groups).to(tl.int64), row // blocks % groups
    within = row % blocks * LANES + tl.arange(0, LANES)
    return batch, group, group * width + within, within < width


@triton.jit
def _if(mask, condition):
    """`mask & condition`, which Triton 3.9's interpreter makes an integer if one is a scalar."""
    return tl.where(condition, mask, False)


@triton.jit
def _place(batch, d, live, tile, length):
    """A (LANES, TILE) tile's indices, in 64 bits, and the masks of its channels and tokens."""
    t = tile.to(tl.int64) * TILE + tl.arange(0, TILE)[None, :]
    return batch, d[:, None].to(tl.int64), t, live[:, None], t < length


@triton.jit
def _load(x, at):
    batch, d, t, live, early = at
    return tl.load(x[0] + batch * x[1] + d * x[2] + t * x[3], live & early, 0).to(tl.float32)


@triton.jit
def _store(x, at, value):
    batch, d, t, live, early = at
    tl.store(x[0] + batch * x[1] + d * x[2] + t * x[3], value, live & early)


@triton.jit
def _each(x, at):
    """One number a channel, or zero."""
    return 0.0 if x is None else tl.load(x[0] + at[1] * x[1], at[3], 0).to(tl.float32)


@triton.jit
def _for_all(pointer):
    """A tile of B and one of C, for one state. Every thread gets all of both."""
    both = tl.broadcast_to(tl.load(pointer + tl.arange(0, 2 * TILE))[None, :], LANES, 2 * TILE)
    B, C = tl.split(tl.permute(tl.reshape(both, LANES, 2, TILE), 0, 2, 1))
    return _columns(B), _columns(C)


@triton.jit
def _zeros():
    zero, zeros = tl.full([LANES], 0, tl.float32), ()
    for _ in tl.static_range(TILE):
        zeros += (zero,)
    return zeros


@triton.jit
def _add(totals, terms):
    added = ()
    for t in tl.static_range(TILE):
        added += (totals[t] + terms[t],)
    return added


@triton.jit
def _columns(tile):
    """(LANES, TILE) -> a tuple of TILE vectors."""
    parts = (tl.reshape(tile, LANES, 2, 2, 2, 2),)
    for _ in tl.static_range(4):
        evens, odds = (), ()
        for i in tl.static_range(len(parts)):
            even, odd = tl.split(parts[i])
            evens, odds = evens + (even,), odds + (odd,)
        parts = evens + odds
    return parts


@triton.jit
def _stack(parts):
    """The inverse of `_columns`."""
    for _ in tl.static_range(4):
        joined = ()
        for i in tl.static_range(len(parts) // 2):
            joined += (tl.join(parts[i], parts[i + len(parts) // 2]),)
        parts = joined
    return tl.reshape(parts[0], LANES, TILE)
