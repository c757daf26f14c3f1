"""One set of tests for every back end. test_triton.py runs them in Triton's interpreter too."""

import math
import os
import random
import subprocess
import sys
from functools import cache

import pytest
import torch

from lcbhd import selective_scan
from lcbhd.ssm import Mamba, choice, choose_backend, mamba_cuda

CUDA = torch.cuda.is_available()
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
on_gpu = pytest.mark.skipif(not CUDA, reason="needs a CUDA GPU")
with_kernels = pytest.mark.skipif(not CUDA or bool(mamba_cuda.problem()), reason="needs mamba-ssm")
on_apple = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs an Apple GPU")
BACKENDS = [
    ("reference", "cpu"),
    ("torch", "cpu"),
    ("cpu", "cpu"),
    *([pytest.param("triton", "cpu", id="interpreted")] if INTERPRETED else []),
    pytest.param("triton", "cuda", marks=on_gpu),
    pytest.param("torch", "cuda", marks=on_gpu),
    pytest.param("torch", "mps", marks=on_apple),
    pytest.param("mamba_ssm", "cuda", marks=with_kernels),
]
backends = pytest.mark.parametrize("backend, device", BACKENDS)
# (batch, dim, length, state, groups): around the sizes of the kernels' blocks, tiles and chunks
SHAPES = [
    (1, 1, 1, 1, 0),
    (2, 17, 33, 5, 0),
    (1, 16, 32, 16, 1),
    (3, 42, 31, 3, 2),
    (1, 150, 70, 16, 0),
    (1, 4, 515, 4, 4),
    (1, 3, 20, 130, 0),
]


def make(batch=2, dim=6, length=40, state=4, groups=0, shrink=INTERPRETED):
    if shrink:  # the interpreter takes about 50 ms for each state of each tile of each program
        batch, dim = 1, min(dim, 36) if groups < 2 else dim
        length, state = min(length, 17 + length % 16), min(state, 2)
    shared = (batch, groups, state, length) if groups else (batch, state, length)
    return {
        "u": torch.randn(batch, dim, length),
        "delta": torch.randn(batch, dim, length) - 2,
        "A": -torch.rand(dim, state) * 8,
        "B": torch.randn(shared),
        "C": torch.randn(shared),
        "D": torch.randn(dim),
        "z": torch.randn(batch, dim, length) * 2,
        "delta_bias": torch.rand(dim),
    }


def with_state(inputs):
    """Also an initial state, and decays so slow that the state still matters at the end."""
    state = torch.randn(len(inputs["u"]), *inputs["A"].shape)
    return inputs | {"A": inputs["A"] / 50, "initial_state": state}


def with_steps(step, softplus):
    inputs = make(length=300)
    del inputs["delta_bias"]
    steps = step * (0.5 + torch.rand_like(inputs["delta"]))
    return inputs | {"delta": steps + (-(-steps).expm1()).log() if softplus else steps}


def results(inputs, to, scan=selective_scan, softplus=True, through_state=True, **options):
    """The output, the last state, and the gradient of every input."""
    leaves = {name: x.detach().to(to).requires_grad_() for name, x in inputs.items()}
    y, state = scan(**leaves, delta_softplus=softplus, return_last_state=True, **options)

    def weigh(x):
        return (x * torch.arange(x.numel(), device=x.device).reshape(x.shape).cos()).sum()

    loss = weigh(y) + (weigh(state) if through_state else 0)
    grads = torch.autograd.grad(loss, list(leaves.values()))
    return {"y": y, "state": state, **dict(zip(leaves, grads, strict=True))}


def assert_agree(ours, expected, tolerance=1e-4):
    """Within `tolerance` of each tensor's largest value."""
    for name, want in expected.items():
        got, want = ours[name].detach().cpu().double(), want.detach().double()
        assert got.shape == want.shape, name
        assert (got - want).abs().max() <= tolerance * want.abs().max() + 1e-30, name


def assert_matches_float64(inputs, backend, device, tolerance=1e-4, **options):
    expected = results(inputs, torch.float64, backend="reference", **options)
    assert_agree(results(inputs, device, backend=backend, **options), expected, tolerance)


@backends
def test_by_hand(backend, device):
    """Δ = ln 2 and A = -1 halve the state. An impulse shows at once, not a time step later."""
    u, ones = torch.tensor([[[0.0, 8, 0, 4]]], device=device), torch.ones(1, 1, 4, device=device)
    y = selective_scan(u, ones * math.log(2), -ones[0, :, :1], ones, ones, backend=backend)
    assert (y[0, 0] / math.log(2)).tolist() == pytest.approx([0, 8, 4, 6], rel=1e-5)


@backends
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_matches_float64(backend, device, shape):
    assert_matches_float64(make(*shape), backend, device)


@backends
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_matches_mamba_ssm(backend, device, shape, mamba_ssm):
    inputs = make(*shape)
    assert_agree(results(inputs, device, backend=backend), results(inputs, "cpu", mamba_ssm.scan))


@backends
@pytest.mark.parametrize("softplus", [False, True])
@pytest.mark.parametrize("step", [1e-8, 1e-4, 1, 30, 1e4])
def test_extreme_step_sizes(backend, device, step, softplus):
    assert_matches_float64(with_steps(step, softplus), backend, device, softplus=softplus)


@backends
@pytest.mark.parametrize("softplus", [False, True])
@pytest.mark.parametrize("step", [1e-8, 1e-4, 1, 30, 1e4])
def test_extreme_step_sizes_match_mamba_ssm(backend, device, step, softplus, mamba_ssm):
    inputs, options = with_steps(step, softplus), {"softplus": softplus, "through_state": False}
    ours = results(inputs, device, backend=backend, **options)
    assert_agree(ours, results(inputs, "cpu", mamba_ssm.scan, **options))


@backends
def test_large_values(backend, device):
    """A gate of ±1e4 overflows a careless sigmoid."""
    inputs = make()
    for name in ("u", "B", "C", "z"):
        inputs[name] *= 1e4
    assert_matches_float64(inputs, backend, device)


@backends
@pytest.mark.parametrize("seed", range(12))
def test_random_options_and_layouts(backend, device, seed):
    rng = random.Random(seed)
    groups = rng.choice([0, 1, 3])
    sizes = rng.randint(1, 3), rng.randint(1, 20) * max(groups, 1), rng.randint(2, 80)
    inputs = make(*sizes, rng.randint(1, 18), groups)
    inputs["delta"] = inputs["delta"].abs()
    for name in ("D", "z", "delta_bias"):
        if rng.random() < 0.5:
            del inputs[name]
    for name, x in inputs.items():
        if x.ndim > 1:
            inputs[name] = rng.choice([x, x.mT.contiguous().mT, torch.stack([x, x], -1)[..., 0]])
    assert_matches_float64(inputs, backend, device, softplus=rng.random() < 0.5)


@backends
def test_b_and_c_may_be_grouped_differently_as_in_mamba_ssm(backend, device, mamba_ssm):
    inputs = make(groups=2) | {"C": make(groups=3)["C"]}
    y = selective_scan(*(x.to(device) for x in inputs.values()), True, backend=backend)
    assert_agree({"y": y}, {"y": mamba_ssm.scan(*inputs.values(), True)})


@backends
def test_broadcast_inputs_and_gradients(backend, device):
    """`expand` gives strides of zero, and so does the gradient of a sum."""
    inputs, outcomes = make(groups=2), []
    for name, to in ((backend, device), ("reference", torch.float64)):
        leaves = {key: x[..., :1].to(to).requires_grad_() for key, x in inputs.items()}
        wide = {key: x.expand_as(inputs[key]) for key, x in leaves.items()}
        (y := selective_scan(**wide, delta_softplus=True, backend=name)).sum().backward()
        outcomes.append({"y": y} | {key: x.grad for key, x in leaves.items()})
    assert_agree(*outcomes)


@backends
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(backend, device, dtype):
    """As under autocast: sequences in half precision, and parameters in float32."""
    inputs = {name: x.to(dtype) if x.ndim > 2 else x for name, x in make().items()}
    assert_matches_float64(inputs, backend, device, tolerance=4 * torch.finfo(dtype).eps)


@backends
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_keeps_a_float32_state(backend, device, dtype):
    """In half precision, 2,048 + 1 is 2,048."""
    ones = torch.ones(1, 1, 49, dtype=dtype, device=device)
    u, A = torch.cat([ones[..., :1] * 2048, ones[..., 1:]], -1), torch.zeros(1, 1, device=device)
    y, state = selective_scan(u, ones, A, ones, ones, return_last_state=True, backend=backend)
    assert (y.dtype, state.dtype) == (dtype, torch.float32)
    assert y[0, 0, -1].item() == state.item() == 2096


@backends
@pytest.mark.parametrize("name", with_state(make()))
def test_nan_in_gives_nan_out(backend, device, name):
    inputs = with_state(make()) if name == "initial_state" else make()
    inputs = {key: x.to(device) for key, x in inputs.items()}
    inputs[name].view(-1)[1] = math.nan
    assert selective_scan(**inputs, delta_softplus=True, backend=backend).isnan().any()


def test_threads_change_no_result_and_stay_as_set():
    inputs, before, outcomes = make(3, 300, 70, 16), torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            outcomes.append(results(inputs, "cpu", backend="cpu"))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert_agree(*outcomes, tolerance=1e-6)


@pytest.mark.parametrize("name", ["delta", "A", "B", "C", "D", "z", "delta_bias", "initial_state"])
def test_wrong_shapes_are_named(name):
    inputs = with_state(make())
    inputs[name] = inputs[name][1:]
    with pytest.raises(ValueError, match=f"^{name} must have shape"):
        selective_scan(**inputs)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"backend": "fast"}, "auto, reference, torch, cpu, triton, mamba_ssm"),
        ({"backend": "mamba_ssm"}, "needs CUDA tensors"),
        ({"backend": "cpu", "u": torch.zeros(2, 6, 40).double()}, "float32 or narrower"),
        ({"A": torch.zeros(6, 4, dtype=torch.complex64)}, "real floating point"),
        ({"B": torch.zeros(2, 4, 4, 40)}, "groups dividing"),
        ({"u": torch.zeros(2, 6, 0)}, "no empty axis"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(ValueError, match=message):
        selective_scan(**make() | changes)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no tracer")
def test_tracing_is_refused():
    with pytest.raises(ValueError, match="cannot be traced"):
        torch.jit.trace(Mamba(8), torch.randn(1, 5, 8))


def test_auto_follows_the_tensors():
    assert choose_backend(torch.device("cpu"))[0] == "cpu"
    assert choose_backend(torch.device("cpu"), torch.float64)[0] == "torch"
    assert choose_backend(torch.device("cuda"), torch.float64)[0] == "torch"
    assert choose_backend(torch.device("mps"))[0] == "torch"


@pytest.mark.parametrize(
    "order, mamba, triton, expected",
    [
        (("mamba_ssm", "triton"), None, None, "mamba_ssm"),
        (("mamba_ssm", "triton"), "no nvcc", None, "triton"),
        (("triton", "mamba_ssm"), None, None, "triton"),
        (("triton", "mamba_ssm"), None, "no gcc", "mamba_ssm"),
        (("mamba_ssm", "triton"), "no nvcc", "no gcc", "torch"),
    ],
)
def test_auto_on_cuda(monkeypatch, recwarn, order, mamba, triton, expected):
    trials = []
    monkeypatch.setattr(choice, "_choose_on_gpu", cache(choice._choose_on_gpu.__wrapped__))
    monkeypatch.setattr(choice, "CUDA_ORDER", order)
    monkeypatch.setattr(mamba_cuda, "problem", lambda: mamba)
    monkeypatch.setattr(choice, "triton_problem", lambda *where: trials.append(where) or triton)
    for _ in range(2):
        backend, reason = choose_backend(torch.device("cuda"))
        assert backend == expected and all(text in reason for text in (mamba, triton) if text)
    assert len(trials) == (order[0] == "triton" or mamba is not None)
    assert len(recwarn) == (expected == "torch")


@pytest.mark.parametrize("triton, expected", [(None, "triton"), ("no gcc", "mamba_ssm")])
def test_auto_on_cuda_prefers_the_kernel_that_takes_a_state(monkeypatch, triton, expected):
    monkeypatch.setattr(choice, "_choose_on_gpu", choice._choose_on_gpu.__wrapped__)
    monkeypatch.setattr(mamba_cuda, "problem", lambda: None)
    monkeypatch.setattr(choice, "triton_problem", lambda *_: triton)
    assert choose_backend(torch.device("cuda"), initial_state=True)[0] == expected


def test_a_missing_triton_is_named(monkeypatch):
    monkeypatch.setattr(choice, "HAS_TRITON", False)
    assert "not installed" in choice.triton_problem(torch.device("cuda"), torch.float32)
    with pytest.raises(ValueError, match="Triton is not installed"):
        selective_scan(**make(), backend="triton")


def test_a_broken_mamba_ssm_is_reported_and_no_framework_loads(tmp_path):
    (tmp_path / "mamba_ssm.py").write_text("raise OSError('undefined symbol')")
    code = """
import sys, torch, lcbhd
lcbhd.nn.SLMamba(8)(torch.rand(1, 8, 3, 3)).sum().backward()
lcbhd.ssm.choice.CUDA_ORDER = ("mamba_ssm",)
print(lcbhd.bdl_loss.__name__, lcbhd.ssm.choose_backend(torch.device("cuda")))
assert "ultralytics" not in sys.modules
"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert "'torch'" in printed and "undefined symbol" in printed


@pytest.mark.parametrize("width, length", [(24, 37), (8, 1)])
def test_block_trades_weights_with_mamba_ssm(mamba_ssm, width, length):
    tokens = torch.randn(2, length, width)
    for direction in (1, -1):
        ours, theirs = Mamba(width), mamba_ssm.Mamba(width, use_fast_path=False)
        source, target = (ours, theirs)[::direction]
        target.load_state_dict(source.state_dict())
        outcomes = []
        for block in (ours, theirs):
            (y := block(tokens)).square().sum().backward()
            outcomes.append({"y": y} | {name: p.grad for name, p in block.named_parameters()})
        assert_agree(*outcomes)


def test_block_starts_as_mambas_does(mamba_ssm):
    ours, theirs = Mamba(256).state_dict(), mamba_ssm.Mamba(256).state_dict()
    for name, expected in theirs.items():
        spread = expected.std().item()
        assert ours[name].std().item() == pytest.approx(spread, rel=0.15), name
        assert (ours[name].mean() - expected.mean()).abs() <= 0.2 * spread, name


def test_block_runs_under_autocast():
    block, tokens = Mamba(16), torch.randn(2, 50, 16)
    with torch.autocast("cpu", torch.bfloat16):
        y = block(tokens)
    y.sum().backward()
    assert_agree({"y": y}, {"y": block(tokens)}, tolerance=0.05)
    assert all(p.grad.isfinite().all() for p in block.parameters())
