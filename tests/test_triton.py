"""The Triton kernels: on a GPU if there is one, in Triton's interpreter, and through its compiler.

Triton reads TRITON_INTERPRET when it is imported, so the last two each get a process of their own.
"""

import json
import os
import subprocess
import sys
import types
from functools import cache, partial
from pathlib import Path

import pytest
import torch
from test_scan import (
    INTERPRETED,
    assert_agree,
    assert_matches_float64,
    make,
    on_gpu,
    results,
    with_state,
)
from torch.utils.checkpoint import checkpoint

from lcbhd import selective_scan
from lcbhd.ssm import Mamba, choice

triton = pytest.importorskip("triton", reason="Triton is for Linux")
from lcbhd.ssm import triton_kernels, triton_scan  # noqa: E402

devices = pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", id="interpreted") if INTERPRETED else pytest.param("cuda", marks=on_gpu)],
)
TESTS = Path(__file__).parent


def laid_out(inputs, dtype=torch.float32, channels_last=True, device="cpu"):
    sequences = {name: x.to(dtype) for name, x in inputs.items() if x.ndim > 2}
    if channels_last:
        sequences = {name: x.mT.contiguous().mT for name, x in sequences.items()}
    return {name: x.to(device) for name, x in (inputs | sequences).items()}


@pytest.mark.parametrize("mark", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_in_the_interpreter(mark):
    files = [*TESTS.glob("test_scan*.py"), TESTS / "test_triton.py"]
    command = ["-m", "pytest", "-q", *files, "-k", "interpreted and not mamba_ssm", "-m", mark]
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTEST_ADDOPTS": ""}
    done = subprocess.run([sys.executable, *command], env=environment, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


@devices
@pytest.mark.parametrize(
    "shape, programs",
    [
        ((2, 66, 37, 1, 2), 16),  # two blocks in a group; chunks of two tiles and of one
        ((2, 3, 40, 3, 1), 1),  # one chunk
        ((1, 2, 150, 2, 0), 5),  # summaries of two tiles, carried across several chunks
        pytest.param((2, 40, 70, 16, 0), 12, marks=pytest.mark.slow),
    ],
    ids=str,
)
@pytest.mark.parametrize("initial_state", [False, True])
def test_any_cut_into_chunks(device, shape, programs, initial_state, monkeypatch):
    monkeypatch.setattr(triton_scan, "PROGRAMS", programs)
    inputs = with_state(make(*shape, shrink=False))  # its memories outlast a chunk
    if not initial_state:
        del inputs["initial_state"]
    assert_matches_float64(inputs, "triton", device)


@devices
def test_offsets_beyond_32_bits(device):
    inputs = laid_out(make(1, 3, 3, 1), torch.float16, device=device)
    memory = torch.empty(2**31 + 8, dtype=torch.float16, device=device)  # hardly any is touched
    expected = results(inputs, "cpu", backend="reference")
    for name, strides, offset in (("u", (1, 2**30, 1), 0), ("z", (1, 1, 2**30), 4)):
        inputs[name] = memory.as_strided((1, 3, 3), strides, offset).copy_(inputs[name])
    assert_agree(results(inputs, device, backend="triton"), expected, tolerance=4e-3)


@devices
@pytest.mark.slow
def test_opcheck(device):
    inputs = laid_out(with_state(make(1, 3, 18, 2, 1)), device=device)
    tensors = [x.requires_grad_() for x in inputs.values()]
    torch.library.opcheck(torch.ops.lcbhd.scan, ("triton", *tensors, True, True))


@pytest.fixture
def auto(monkeypatch):
    """`auto` as a new process has it on a GPU with no mamba-ssm, also for CPU tensors."""
    on_a_gpu = cache(choice._choose_on_gpu.__wrapped__)
    monkeypatch.setattr(choice, "_choose_on_gpu", on_a_gpu)
    monkeypatch.setattr(choice, "CUDA_ORDER", ("triton",))
    if INTERPRETED:

        def choose(device, dtype, initial_state):
            return on_a_gpu(device, dtype, initial_state)

        vars(choose).update(vars(choice.choose_backend))
        monkeypatch.setattr(choice, "choose_backend", choose)
        monkeypatch.setattr(choice, "TRIAL", (1, 2, 3, 1))
    return on_a_gpu


def under(mode, scan):
    def run(*inputs):
        with mode():
            return scan(*inputs)

    return run


CALLERS = {
    "no_grad": partial(under, torch.no_grad),
    "inference_mode": partial(under, torch.inference_mode),
    "autocast": partial(under, partial(torch.autocast, "cpu" if INTERPRETED else "cuda")),
    "checkpoint": lambda scan: partial(checkpoint, scan, use_reentrant=False),
    "compile": partial(torch.compile, backend="aot_eager", fullgraph=True),
}


@devices
@pytest.mark.parametrize("caller", CALLERS)
def test_auto_checks_the_kernels_wherever_it_is_first_reached(device, caller, auto):
    inputs = [x.to(device).requires_grad_() for x in make(1, 2, 3, 1).values()]
    generators = [torch.get_rng_state, *([torch.cuda.get_rng_state] if device == "cuda" else [])]
    before = [state() for state in generators]
    y = CALLERS[caller](selective_scan)(*inputs, True)
    if y.requires_grad:
        y.sum().backward()
    assert auto.cache_info().currsize == 1 and auto(y.device, y.dtype)[0] == "triton"
    assert all(torch.equal(old, state()) for old, state in zip(before, generators, strict=True))
    assert_agree({"y": y}, {"y": selective_scan(*inputs, True, backend="reference").cpu()})


@devices
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_auto_trusts_half_precision(device, dtype, auto):
    assert auto(torch.device(device), dtype)[0] == "triton"


@devices
@pytest.mark.parametrize("name, factor", [("dB", 1.01), ("dB", torch.nan), ("dh", 1.01)])
def test_auto_drops_kernels_with_a_wrong_gradient(device, name, factor, auto, monkeypatch):
    def wrong(*arguments, right=triton_scan.backward):
        grads = right(*arguments)
        grads[3 if name == "dB" else 8].mul_(factor)
        return grads

    monkeypatch.setattr(triton_scan, "backward", wrong)
    monkeypatch.setattr(choice.mamba_cuda, "problem", lambda: "not installed")
    with pytest.warns(UserWarning, match=f"{name} is off"):
        assert auto(torch.device(device), torch.float32, name == "dh")[0] == "torch"


def test_auto_prefers_what_was_measured_faster():
    stored = TESTS.parent / "data" / "benchmarks" / "gpu-scan.json"
    rows = json.loads(stored.read_text("utf-8"))["rows"] if stored.exists() else []
    verdicts = [row["faster"] for row in rows if "faster" in row]
    assert choice.CUDA_ORDER[0] == (verdicts[0] if verdicts else "mamba_ssm")


def test_cpu_tensors_are_refused():
    with pytest.raises(ValueError, match="needs CUDA tensors"):
        selective_scan(**make(), backend="triton")


@on_gpu
@pytest.mark.parametrize("channels_last", [True, False])
@pytest.mark.parametrize(
    "shape",
    [(1, 256, 6400, 16), (16, 1024, 400, 16), (1, 16, 102_400, 16), (70_000, 2, 17, 2)],
    ids=str,
)
def test_real_sizes_on_cuda_and_the_same_bits_twice(shape, channels_last):
    inputs = laid_out(make(*shape), channels_last=channels_last)
    first, second, expected = (
        results(inputs, "cuda", backend=backend) for backend in ("triton", "triton", "torch")
    )
    assert_agree(first, {name: x.cpu() for name, x in expected.items()}, tolerance=1e-3)
    assert all(torch.equal(first[name], second[name]) for name in first)


@on_gpu
@torch.no_grad()
def test_cuda_graphs_replay_a_block():
    block, tokens = Mamba(64, backend="triton").cuda(), torch.randn(1, 400, 64, device="cuda")
    block(tokens)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = block(tokens)
    tokens.normal_()
    graph.replay()
    assert_agree({"y": y}, {"y": block(tokens).cpu()})


# name: (batch, dim, length, state, groups), type, channels last, with D, z, bias and softplus
LAUNCHES = {
    "block": ((1, 256, 400, 16, 1), torch.float16, True, True),
    "bare": ((2, 42, 77, 5, 2), torch.bfloat16, False, False),
    "continued": ((1, 256, 400, 16, 1), torch.float16, True, True),  # from an initial state
    "token": ((1, 256, 1, 16, 1), torch.float32, True, True),  # the same, as `Mamba.step` calls it
    "ones": ((1, 1, 1, 1, 1), torch.float32, False, True),  # Triton makes constants of ones
}


@pytest.mark.parametrize(
    "architecture, launch",
    [
        (90, "block"),
        (80, "bare"),
        (80, "continued"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (80, "block"),
                (90, "bare"),
                (90, "ones"),
                (90, "continued"),
                (80, "token"),
                (90, "token"),
            ]
        ),
    ],
)
def test_compiles_without_a_gpu(architecture, launch):
    command = [sys.executable, __file__, str(architecture), launch]
    compiled = json.loads(subprocess.check_output(command))
    assert len(compiled) == (4 if launch in ("ones", "token") else 8)
    for name, ptx, shared_memory in compiled:
        assert f".target sm_{architecture}" in ptx and shared_memory <= 48 * 1024
        if launch in ("block", "continued") and name in ("forward", "backward"):
            assert "cp.async" in ptx and "ld.global.v4" in ptx  # early and wide loads


def compile_launches(architecture, launch):
    """Run the back end on CPU tensors, with each launch compiled down to a cubin but not run."""
    target = triton.backends.compiler.GPUTarget("cuda", architecture, 32)
    triton.runtime.driver.set_active(
        types.SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: target,
        )
    )
    compiled = []

    class CompileOnly:
        def __init__(self, kernel):
            self.kernel = kernel

        def __getitem__(self, grid):
            return lambda *a, **k: compiled.append(self.kernel.warmup(*a, grid=grid, **k))

    names = ("pack", "forward", "carry", "backward")
    stand_ins = {name: CompileOnly(getattr(triton_kernels, name)) for name in names}
    triton_scan.kernels, triton_scan.INTERPRETED = types.SimpleNamespace(**stand_ins), True
    shape, dtype, channels_last, options = LAUNCHES[launch]
    inputs = laid_out(make(*shape), dtype, channels_last)
    if launch in ("continued", "token"):
        inputs = with_state(inputs)
    if not options:
        del inputs["D"], inputs["z"], inputs["delta_bias"]
    results(inputs, "cpu", softplus=options, backend="triton")
    return [(k.name, k.asm["ptx"], k.metadata.shared) for k in compiled if k.asm["cubin"]]


if __name__ == "__main__":
    print(json.dumps(compile_launches(int(sys.argv[1]), sys.argv[2])))
