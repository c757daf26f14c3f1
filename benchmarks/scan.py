"""The CPU scan beside a PyTorch loop, mambapy and JAX, on the same inputs in the same run.

JAX is timed where it is installed. Threads, memory and the first call are measured too.
gpu.py does the same for CUDA.
"""

import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from itertools import product
from multiprocessing import get_context
from unittest import mock

import numpy as np
import torch
from common import cold_and_warm, milliseconds, parse, save, show
from numba import njit

from lcbhd import selective_scan
from lcbhd.ssm.lanes import LANES, fma, load, store

STATE = 16
LEVELS = [(256, 6400), (512, 1600), (1024, 400)]  # LCB-Net's (dim, length) at 640 px
OTHER_SHAPES = [(3, 200, 777), (16, 128, 256), (2, 768, 250), (1, 192, 4000)]
LAYOUTS = ("channels last", "contiguous")  # as a Mamba block has them; as mamba-ssm's users do
PASSES = {"forward": False, "forward + backward": True}
# What the CPU kernels multiply for each (channel, state, token): 5 times for the decay, and 3 for
# the recurrence. The backward pass does that again, and 7 more.
MULTIPLICATIONS = {"forward": 8, "forward + backward": 23}


def make(batch, dim, length, layout="channels last"):
    """u, delta, A, B, C and D, with the same values in either layout."""
    torch.manual_seed(0)
    u, delta = torch.randn(batch, length, dim).mT, torch.rand(batch, length, dim).mul_(0.1).mT
    B, C = torch.randn(2, batch, length, STATE).mT
    inputs = (u, delta, -torch.arange(1.0, STATE + 1).repeat(dim, 1), B, C, torch.ones(dim))
    inputs = (x.contiguous() if layout == "contiguous" else x for x in inputs)
    return [x.requires_grad_() for x in inputs]


def ours(*inputs):
    return selective_scan(*inputs, backend="cpu")


def loop(u, delta, A, B, C, D):
    """Splits its inputs once, hoists what it can, and keeps a time step's tensors in cache."""
    u, delta, B, C = u.mT, delta.mT, B.mT, C.mT
    h, ys, rates = u.new_zeros(len(u), STATE, u.shape[2]), [], A.T.contiguous()
    parts = delta[:, :, None], (delta * u)[:, :, None], B[..., None], C[:, :, None]
    for step, push, B_t, C_t in zip(*(x.unbind(1) for x in parts), strict=True):
        h = torch.addcmul(B_t * push, (step * rates).exp(), h)
        ys.append(torch.bmm(C_t, h))
    return (torch.cat(ys, dim=1) + D * u).mT


def mambapy(u, delta, A, B, C, D):
    from mambapy.mamba import MambaBlock

    return MambaBlock.selective_scan(None, u.mT, delta.mT, A, B.mT, C.mT, D).mT


def call(scan, inputs, backward):
    with torch.set_grad_enabled(backward):
        y = scan(*inputs)
    return torch.autograd.grad(y, inputs, y.detach()) if backward else y


def best_ms(run, repeats, hopeless=float("inf")):
    """The best of `repeats`, or a first time that is beyond `hopeless`."""
    first = milliseconds(run)
    return (
        first if first > hopeless else min(first, *(milliseconds(run) for _ in range(repeats - 1)))
    )


@njit
def _multiply(x, repeats):
    a, b, c, d = load(x, (0,)), load(x, (1,)), load(x, (2,)), load(x, (3,))
    e, f, g, k = load(x, (4,)), load(x, (5,)), load(x, (6,)), load(x, (7,))
    for _ in range(repeats):  # seven chains, so that none waits for its last result
        a, b, c, d = fma(a, k, k), fma(b, k, k), fma(c, k, k), fma(d, k, k)
        e, f, g = fma(e, k, k), fma(f, k, k), fma(g, k, k)
    store(x, (0,), a + b + c + d + e + f + g)


def multiplications_per_ms():
    """One core's peak, with every value in a register."""
    run = partial(_multiply, np.full((8, LANES), 0.5, np.float32), 10**6)
    return 7 * LANES * 10**6 / min(milliseconds(run) for _ in range(30))


def time_jax(inputs, backward):
    """The best of as many runs as ours gets, once its output or its gradients agree with ours."""
    import jax_scan

    run, results = jax_scan.prepare(inputs, backward)
    expected = call(ours, inputs, backward)
    for got, want in zip(results, expected, strict=True) if backward else [(results, expected)]:
        torch.testing.assert_close(got, want, rtol=0, atol=1e-4 * want.abs().max().item())
    return best_ms(run, 20)


def compare(shape, peak):
    """A row for each pass and layout. The peers always get the layout that suits them."""
    inputs = {layout: make(*shape, layout) for layout in LAYOUTS}
    theirs = inputs["channels last"]
    for peer, given in [(loop, theirs), (mambapy, make(*shape[:2], 100))]:
        expected = call(peer, given, False)
        torch.testing.assert_close(call(ours, given, False), expected, rtol=1e-3, atol=1e-3)
    for name, backward in PASSES.items():
        torch.set_num_threads(1)
        times = {"jax_ms": time_jax(theirs, backward) if find_spec("jax") else None}
        in_torch = float("inf")
        for peer in (loop, mambapy):  # one that starts at twice the other's time is not run again
            ms = best_ms(partial(call, peer, theirs, backward), 3, 2 * in_torch)
            times[f"{peer.__name__}_ms"], in_torch = ms, min(ms, in_torch)
        fastest = min(in_torch, times["jax_ms"] or in_torch)
        for layout, given in inputs.items():
            torch.set_num_threads(1)
            ms = best_ms(partial(call, ours, given, backward), 20)
            torch.set_num_threads(2)
            two = best_ms(partial(call, ours, given, backward), 20)
            limit = MULTIPLICATIONS[name] * given[0].numel() * STATE / peak
            yield {
                "shape": shape, "pass": name, "layout": layout, "ms": ms, **times,
                "speed_up": fastest / ms, "pytorch_speed_up": in_torch / ms,
                "two_threads_ms": two, "two_threads_speed_up": ms / two,
                "limit_ms": limit, "times_the_limit": ms / limit,
            }  # fmt: skip


def speed():
    """Every row of `compare`, and the geometric means of its ratios."""
    peak = multiplications_per_ms()
    sets = {f"batch {batch}": [(batch, *level) for level in LEVELS] for batch in (1, 4)}
    sets |= {"batch 1 and 4": sum(sets.values(), []), "other shapes": OTHER_SHAPES}
    shapes = dict.fromkeys(sum(sets.values(), []))
    rows, means = [show(row) for shape in shapes for row in compare(shape, peak)], []
    for (title, members), name, layout in product(sets.items(), PASSES, LAYOUTS):
        kind = {"pass": name, "layout": layout}
        chosen = [row for row in rows if row["shape"] in members and kind.items() <= row.items()]
        ratios = [key for key in chosen[0] if key.endswith(("speed_up", "the_limit"))]
        mean = {key: statistics.geometric_mean(row[key] for row in chosen) for key in ratios}
        means.append(show({"shapes": title, **kind, **mean}))
    jax = sys.modules["jax"].__version__ if find_spec("jax") else None
    return {"jax": jax, "peak_gflops": round(2 * peak / 1e6, 1), "speed": rows, "means": means}


def _peak_mb(shape):
    from resource import RUSAGE_SELF, getrusage

    call(ours, make(1, 1, 1), True)  # loads the kernels
    inputs = make(*shape)
    before = getrusage(RUSAGE_SELF).ru_maxrss
    call(ours, inputs, True)
    unit = 1 if sys.platform == "darwin" else 1024
    return (getrusage(RUSAGE_SELF).ru_maxrss - before) * unit / 1e6


def memory():
    """What a forward and backward pass adds to a new process's peak, outputs and gradients too."""
    shapes = [(1, 256, length) for length in (6400, 25_600, 102_400)]
    # A spawned process would inherit this one's peak.
    with ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as pool:
        for shape, peak in zip(shapes, pool.map(_peak_mb, shapes), strict=True):
            every_state = 4 * STATE * int(np.prod(shape)) / 1e6
            yield {"shape": shape, "peak_mb": peak, "every_state_mb": every_state}


def first_call():
    """Seconds in a new process on two threads, from just after `import torch`."""
    code = """
import time, torch
torch.set_num_threads(2)
u, B = torch.rand(1, 256, 6400, requires_grad=True), torch.rand(1, 16, 6400)
started = time.perf_counter()
import lcbhd
y = lcbhd.selective_scan(u, u, -torch.rand(256, 16), B, B)
print(time.perf_counter() - started)
y.sum().backward()
print(time.perf_counter() - started)
"""
    return cold_and_warm(code, "NUMBA_CACHE_DIR", ("forward_s", "forward_and_backward_s"))


def hugging_face():
    """A random model of two layers on one thread: with our scan, and with each of its own two."""
    from transformers import MambaConfig, MambaForCausalLM
    from transformers.models.mamba import modeling_mamba

    def replacement(*args, use_mambapy, use_associative_scan, **kwargs):
        return selective_scan(*args, **kwargs)

    def run(model, backward):
        with torch.set_grad_enabled(backward):
            loss = model.train(backward)(tokens, labels=tokens, use_cache=False).loss
        return torch.autograd.grad(loss, list(model.parameters())) if backward else loss

    torch.set_num_threads(1)
    torch.manual_seed(0)
    sizes = {"vocab_size": 256, "hidden_size": 128, "num_hidden_layers": 2}
    stock, tree = (MambaForCausalLM(MambaConfig(**sizes, use_mambapy=x)) for x in (False, True))
    for length, (name, backward) in product((128, 512), PASSES.items()):
        tokens = torch.randint(256, (2, length))
        times = {
            key: best_ms(partial(run, model, backward), 3)
            for key, model in (("stock_ms", stock), ("mambapy_ms", tree))
        }
        with mock.patch.object(modeling_mamba, "mamba_selective_scan", replacement):
            ms = best_ms(partial(run, stock, backward), 10)
        yield {
            "tokens": tuple(tokens.shape), "pass": name, "ms": ms, **times,
            "stock_speed_up": times["stock_ms"] / ms, "speed_up": min(times.values()) / ms,
        }  # fmt: skip


if __name__ == "__main__":
    options = parse(__doc__, hugging_face="time only Hugging Face's Mamba, with and without ours")
    if options.hugging_face:
        figures = {"rows": [show(row) for row in hugging_face()]}
        figures["transformers"] = sys.modules["transformers"].__version__
    else:
        figures = speed() | {x.__name__: [show(row) for row in x()] for x in (memory, first_call)}
    if options.save:
        save(options.save, figures)
