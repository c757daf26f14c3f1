import random
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from numba import njit
from test_scan import assert_agree, make, results

from lcbhd import selective_scan
from lcbhd.ssm import cpu, cpu_kernels, lanes, tiles
from lcbhd.ssm.lanes import exp2, load, store

LAYOUTS = {
    "contiguous": lambda x: x,
    "channels last": lambda x: x.mT.contiguous().mT,
    "every other": lambda x: torch.stack([x, x], -1)[..., 0],
    "half of a wider one": lambda x: torch.cat([x, x], 1)[:, : x.shape[1]],
    "broadcast": lambda x: x[..., :1].expand(x.shape),
}


def assert_accurate(inputs, tolerance=1e-5, **options):
    expected = results(inputs, torch.float64, backend="reference", **options)
    assert_agree(results(inputs, "cpu", backend="cpu", **options), expected, tolerance)


def test_the_kernel_cache_follows_the_files_it_inlines():
    sources = (Path(module.__file__).read_text(encoding="utf-8") for module in (lanes, tiles))
    checksums = [zlib.crc32(source.encode()) for source in sources]
    assert checksums == [cpu_kernels.LANES_CHECKSUM, cpu_kernels.TILES_CHECKSUM]


def test_exp2_is_as_good_as_float32():
    @njit
    def power(x, bounded):
        y = np.empty_like(x)
        for i in range(0, len(x), lanes.LANES):
            store(y, (i,), exp2(load(x, (i,)), bounded))
        return y

    x = np.linspace(-lanes.BOUND, lanes.BOUND, 2**16, dtype=np.float32)
    x = np.concatenate([x, x / 100, x * 1e-6, 0 * x])
    for bounded in (False, True):
        np.testing.assert_allclose(power(x, bounded), np.exp2(x.astype(float)), rtol=4e-7)
        assert power(x, bounded)[-1] == 1
    edges = np.float32([-np.inf, -1e30, -200, 0, 200, 1e30, np.inf, np.nan] * 2)
    np.testing.assert_equal(power(edges, False), [0, 0, 0, 1, np.inf, np.inf, np.inf, np.nan] * 2)


@pytest.mark.parametrize("seed", range(20))
def test_whole_and_part_tiles_in_any_mix_of_layouts(seed):
    rng = random.Random(seed)
    groups, width = rng.choice([1, 2]), rng.choice([4, 16, 20, 37, 144])
    length, state = rng.choice([3, 32, 36, 65]), rng.choice([1, 4, 16, 35])
    inputs = make(rng.randint(1, 2), groups * width, length, state, groups)
    inputs = {
        name: rng.choice(list(LAYOUTS.values()))(x) if x.ndim > 1 else x
        for name, x in inputs.items()
    }
    assert_accurate(inputs)


def test_a_slow_state_is_not_disturbed_by_a_fast_neighbour():
    """One step size too large for the quick exponential, among rates ten decades apart."""
    inputs = make(1, 16, 100, 11)
    inputs["A"] = -torch.logspace(-6, 4, 11).repeat(16, 1)
    inputs["delta"][0, 3, 40] = 200
    assert_accurate(inputs)


def test_states_may_grow_and_overflow_to_infinity():
    inputs = make(1, 16, 40)
    inputs["A"] = torch.rand(16, 4)
    assert_accurate(inputs)
    ones, delta = torch.ones(1, 1, 2), torch.tensor([[[1.0, 100]]])
    y = selective_scan(ones, delta, ones[0, :, :1], ones, ones, backend="cpu")
    assert y.flatten().tolist() == [1, np.inf]


@pytest.mark.parametrize("layout", ["contiguous", "channels last"])
def test_large_outputs_are_laid_out_as_small_ones(layout, monkeypatch):
    inputs = {name: LAYOUTS[layout](x) if x.ndim > 2 else x for name, x in make(2, 32).items()}
    small = results(inputs, "cpu", backend="cpu")
    monkeypatch.setattr(cpu, "_HUGE", 1)
    large = results(inputs, "cpu", backend="cpu")
    assert_agree(large, small, tolerance=0)
    assert large["y"].stride() == small["y"].stride() == inputs["u"].stride()


def test_training_keeps_no_tensor_of_all_states():
    inputs, kept = [x.requires_grad_() for x in make(1, 32, 640, 16).values()], []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        selective_scan(*inputs, True, backend="cpu")
    assert sum(x.numel() for x in kept) - sum(x.numel() for x in inputs) == inputs[0].numel() // 2


@pytest.mark.parametrize("threads", [1, 2, 3, 8, 64])
def test_tasks_cover_each_channel_once(threads):
    for batch, groups, width in [(1, 1, 1), (1, 1, 256), (3, 2, 200), (1, 3, 17), (2, 1, 1025)]:
        visits = np.zeros((batch, groups * width), int)
        for b, g, first, low, high in cpu._tasks(batch, groups, width, threads):
            assert low == g * width + first * lanes.LANES and low < high <= (g + 1) * width
            visits[b, low:high] += 1
        assert (visits == 1).all()
