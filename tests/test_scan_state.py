"""Initial states, token-by-token decoding and torch.func, on every back end."""

import random
import types
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import pytest
import torch
from test_scan import (
    BACKENDS,
    INTERPRETED,
    SHAPES,
    assert_agree,
    assert_matches_float64,
    make,
    results,
    with_state,
)
from torch import func
from torch.autograd import forward_ad, functional

from lcbhd import UserError, selective_scan
from lcbhd.ssm import Mamba, mamba_cuda, scan

backends = pytest.mark.parametrize(
    "backend, device", [*BACKENDS, ("auto", "cpu"), ("mamba_ssm", "cpu")], indirect=["backend"]
)


@pytest.fixture
def backend(request, device, monkeypatch):
    """On a CPU, `mamba_ssm` is that package's autograd function around an imitated kernel."""
    if (request.param, device) != ("mamba_ssm", "cpu"):
        return request.param
    plain = request.getfixturevalue("mamba_ssm").scan

    def fwd(*arguments):
        y, last = plain(*arguments, return_last_state=True)
        return y, last.repeat_interleave(2, -1)[:, :, None], y

    def gradients(*arguments):
        inputs = [x if x is None else x.detach().requires_grad_() for x in arguments[:8]]
        plain(*inputs, arguments[12]).backward(arguments[8].detach())
        *grads, dz, d_bias = (x if x is None else x.grad for x in inputs)
        return *grads, d_bias, dz

    def bwd(*arguments):
        with ThreadPoolExecutor(1) as thread:  # like a kernel, it sees none of autograd's modes
            return thread.submit(gradients, *arguments).result()

    interface = plain.__globals__
    monkeypatch.setitem(interface, "selective_scan_cuda", types.SimpleNamespace(fwd=fwd, bwd=bwd))
    imitated = partial(mamba_cuda.scan_with, interface["selective_scan_fn"])
    monkeypatch.setitem(scan._SCANS, "mamba_ssm", imitated)
    return request.param


@backends
def test_an_initial_state_by_hand(backend, device):
    """Δ = 1 and A = -ln 2 halve the state, already before the first output."""
    ones = torch.ones(1, 1, 3, device=device)
    one = ones[..., :1]
    y = selective_scan(
        0 * ones, ones, -(2 * one[0]).log(), ones, ones, initial_state=8 * one, backend=backend
    )
    assert y.flatten().tolist() == pytest.approx([4, 2, 1], rel=1e-5)


@backends
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_an_initial_state_matches_float64(backend, device, shape):
    assert_matches_float64(with_state(make(*shape)), backend, device)


@backends
@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda h: h.mT.contiguous().mT, id="transposed"),
        pytest.param(lambda h: h[:, :1].expand_as(h), id="broadcast"),
        pytest.param(lambda h: h.half(), id="half"),
    ],
)
def test_an_initial_state_of_any_layout_and_type(backend, device, change):
    inputs = with_state(make(2, 32, 5, 16))
    h = inputs["initial_state"] = change(inputs["initial_state"])
    before = h.clone()
    assert_matches_float64(inputs, backend, device, max(1e-4, torch.finfo(h.dtype).eps))
    assert torch.equal(h, before)


@backends
@pytest.mark.parametrize("seed", range(2 if INTERPRETED else 8))
def test_pieces_equal_the_whole(backend, device, seed):
    rng = random.Random(seed)
    groups = rng.choice([0, 1, 3])
    sizes = rng.randint(1, 3), rng.randint(1, 20) * max(groups, 1), rng.randint(4, 90)
    inputs = with_state(make(*sizes, rng.randint(1, 18), groups))
    inputs["delta"] = inputs["delta"].abs()
    del inputs["initial_state"]
    for name in rng.sample(["D", "z", "delta_bias"], rng.randint(0, 3)):
        del inputs[name]
    length = inputs["u"].shape[-1]
    edges = [0, *sorted(rng.sample(range(1, length), 2)), length]

    def in_pieces(delta_softplus, return_last_state, **tensors):
        h, ys, options = None, [], {"delta_softplus": delta_softplus, "backend": backend}
        for start, end in pairwise(edges):
            piece = {name: x[..., start:end] if x.ndim > 2 else x for name, x in tensors.items()}
            y, h = selective_scan(**piece, **options, return_last_state=True, initial_state=h)
            ys.append(y)
        return torch.cat(ys, -1), h

    softplus = rng.random() < 0.5
    whole = results(inputs, torch.float64, softplus=softplus, backend="reference")
    assert_agree(results(inputs, device, in_pieces, softplus), whole)


@backends
def test_steps_equal_the_whole_sequence(backend, device):
    block = Mamba(3, 2, bias=True, backend=backend, device=device)
    tokens = torch.randn(1 if INTERPRETED else 2, 8, 3, device=device)
    cache = block.allocate_inference_cache(len(tokens), 8)
    stepped = [block.step(piece, *cache)[0] for piece in tokens.split([2, 1, 1, 4], 1)]
    block.backend, outcomes = "reference", []
    for y in (torch.cat(stepped, 1), block(tokens)):
        grads = torch.autograd.grad(y.square().sum(), list(block.parameters()))
        outcomes.append({i: x.cpu() for i, x in enumerate([y, *grads])})
    assert_agree(*outcomes)


def dual(f, x, v):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, v))).tangent


def total(f):
    return lambda x: f(x).square().sum()


def twice(f, x, v):
    (grad,) = torch.autograd.grad(total(f)(x := x.clone().requires_grad_()), x, create_graph=True)
    return torch.autograd.grad(grad, x, v)[0]


def pull_back(f, x):
    """The backward pass of a plain call, as a function that a transform can then be given."""
    y = f(x := x.clone().requires_grad_())
    return (lambda dy: torch.autograd.grad(y, x, dy, retain_graph=True)[0]), y.detach()


def dual_backward(f, x, _):
    back, y = pull_back(f, x)
    return dual(back, y, y.cos())


def vmap_backward(f, x, _):
    back, y = pull_back(f, x)
    return func.vmap(back)(torch.stack([y, y.cos()]))


def backward_of_vmap(f, x, v):
    back, y = pull_back(func.vmap(f), torch.stack([x, v]))
    return back(y)


TRANSFORMS = {
    "grad": lambda f, x, v: func.grad(total(f))(x),
    "vjp": lambda f, x, v: (lambda y, back: back(y)[0])(*func.vjp(f, x)),
    "jvp": lambda f, x, v: func.jvp(f, (x,), (v,))[1],
    "vmap": lambda f, x, v: func.vmap(f)(torch.stack([x, v])),
    "jacrev": lambda f, x, v: func.jacrev(f)(x),
    "jacfwd": lambda f, x, v: func.jacfwd(f)(x),
    "hessian": lambda f, x, v: func.hessian(total(f))(x),
    "linearize": lambda f, x, v: func.linearize(f, x)[1](v),
    "functionalize": lambda f, x, v: func.functionalize(f)(x),
    "vmap of grad": lambda f, x, v: func.vmap(func.grad(total(f)))(torch.stack([x, v])),
    "grad of grad": lambda f, x, v: func.grad(total(func.grad(total(f))))(x),
    "jacfwd of jacfwd": lambda f, x, v: func.jacfwd(func.jacfwd(total(f)))(x),
    "jacrev of jacfwd": lambda f, x, v: func.jacrev(func.jacfwd(total(f)))(x),
    "backward of vmap": backward_of_vmap,
    "forward_ad": dual,
    "forward Jacobian": lambda f, x, v: functional.jacobian(
        f, x, False, False, True, "forward-mode"
    ),
}
OF_THE_BACKWARD_PASS = {
    "double backward": twice,
    "jvp by double backward": lambda f, x, v: functional.jvp(f, x, v)[1],
    "batched gradients": lambda f, x, v: functional.jacobian(f, x, vectorize=True),
    "batched Hessian": lambda f, x, v: functional.hessian(total(f), x, vectorize=True),
    "forward_ad of backward": dual_backward,
    "vmap of backward": vmap_backward,
}


def flat(backend, device, dtype=torch.float32, gated=True):
    """The scan as a function from one vector to one vector, a point, and a direction."""
    inputs = with_state(make(1, 2, 3, 2))
    x = torch.cat([x.flatten() for x in inputs.values()])

    def f(x):
        parts = x.split([like.numel() for like in inputs.values()])
        given = {key: x.view(inputs[key].shape) for key, x in zip(inputs, parts, strict=True)}
        given["B"] = given["B"] * given["C"]  # one input is computed from another
        given["z"] = given["z"] if gated else None
        outputs = selective_scan(
            **given, delta_softplus=True, return_last_state=True, backend=backend
        )
        return torch.cat([output.flatten() for output in outputs])

    return f, x.to(device, dtype), x.flip(0).sin().to(device, dtype)


@backends
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TRANSFORMS | OF_THE_BACKWARD_PASS)
def test_transforms_are_right_or_refused(backend, device, name):
    gated = name != "forward_ad of backward"  # torch refuses that for its own SiLU
    transform, case = (TRANSFORMS | OF_THE_BACKWARD_PASS)[name], flat(backend, device, gated=gated)
    if name in TRANSFORMS and backend in ("cpu", "triton", "mamba_ssm"):
        with pytest.raises(UserError, match="Pass backend='auto'"):
            transform(*case)
        return
    torch.manual_seed(0)
    expected = transform(*flat("reference", "cpu", torch.float64, gated))
    assert expected.abs().max() > 0
    assert_agree({name: transform(*case)}, {name: expected})


def test_the_references_own_derivatives_match_finite_differences():
    f, x, _ = flat("reference", "cpu", torch.float64)
    assert torch.autograd.gradcheck(f, x.requires_grad_(), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(f, x, check_fwd_over_rev=True)


@backends
@pytest.mark.parametrize("output, name", [(0, "delta"), (1, "A"), (1, "C")])
def test_create_graph_with_one_output_and_one_input(backend, device, output, name):
    """The last state does not depend on C, so that gradient is zero."""
    inputs, outcomes = make(1, 2, 3, 2), []
    for which, to in ((backend, device), ("reference", torch.float64)):
        given = {key: x.detach().to(to) for key, x in inputs.items()}
        x = given[name].requires_grad_()
        y = selective_scan(*given.values(), True, True, backend=which)[output]
        (grad,) = torch.autograd.grad(y.square().sum() + x.pow(3).sum(), x, create_graph=True)
        outcomes.append({"first": grad, "second": torch.autograd.grad(grad.sum(), x)[0]})
    assert_agree(*outcomes)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["jvp", "forward_ad", "vmap"])
def test_compiled_transforms_are_right(name):
    f, x, v = flat("auto", "cpu")
    compiled = torch.compile(lambda x, v: TRANSFORMS[name](f, x, v), backend="aot_eager")
    torch.compiler.reset()
    assert_agree({name: compiled(x, v)}, {name: TRANSFORMS[name](f, x, v)})


def test_a_block_gives_per_sample_gradients():
    block, tokens = Mamba(8), torch.randn(3, 1, 300, 8)
    weights = dict(block.named_parameters())
    gradient = func.grad(lambda w, x: func.functional_call(block, w, x).square().sum())
    batched = func.vmap(gradient, (None, 0))(weights, tokens)
    expected = torch.autograd.grad(block(tokens[1]).square().sum(), list(weights.values()))
    assert_agree({k: x[1] for k, x in batched.items()}, dict(zip(weights, expected, strict=True)))
