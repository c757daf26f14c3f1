"""The Mamba block as a drop-in for mamba-ssm's."""

import copy
import inspect
import math
import types

import pytest
import torch
from test_scan import assert_agree

from lcbhd import UserError, selective_scan
from lcbhd.ssm import Mamba


def test_a_stand_in_scan_is_called_also_by_a_copy():
    def doubled(u, delta, A, B, C, D, z, delta_bias, *, delta_softplus):
        return 2 * selective_scan(u, delta, A, B, C, D, z, delta_bias, delta_softplus)

    stock, block, tokens = Mamba(8), Mamba(8, scan=doubled), torch.randn(2, 9, 8)
    block.load_state_dict(stock.state_dict())
    assert_agree({"y": copy.deepcopy(block)(tokens)}, {"y": 2 * stock(tokens)})


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("batch", [1, 3])
def test_a_long_sequence_gives_the_same_without_gradients(batch, bias):
    """Its matrix products then run as convolutions."""
    block, tokens = Mamba(40, bias=bias), torch.randn(batch, 40, 900).mT
    expected = copy.deepcopy(block).double()(tokens.double())
    with torch.no_grad():
        assert_agree({"y": block(tokens)}, {"y": expected})


def test_mamba_ssms_function_fits_as_the_scan(mamba_ssm):
    stock, block, tokens = Mamba(8), Mamba(8, scan=mamba_ssm.scan), torch.randn(2, 9, 8)
    block.load_state_dict(stock.state_dict())
    assert_agree({"y": block(tokens)}, {"y": stock(tokens)})


@pytest.mark.parametrize("options", [{"scan": "cpu"}, {"scan": selective_scan, "backend": "cpu"}])
def test_a_scan_is_a_function_without_a_backend(options):
    with pytest.raises(UserError, match="scan must be a function"):
        Mamba(8, **options)


OPTIONS = [
    {},
    {"d_state": 3, "d_conv": 2, "expand": 3, "dt_rank": 5, "bias": True, "conv_bias": False},
    {"d_conv": 1, "dt_init": "constant", "dt_scale": 0.3},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("prompt", [1, 2, 7])
@torch.no_grad()
def test_decoding_matches_mamba_ssm(mamba_ssm, monkeypatch, options, prompt):
    monkeypatch.setitem(mamba_ssm.Mamba.step.__globals__, "selective_state_update", None)  # CUDA
    blocks = [
        kind(8, **options, use_fast_path=False, layer_idx=3) for kind in (Mamba, mamba_ssm.Mamba)
    ]
    blocks[0].load_state_dict(blocks[1].state_dict())
    tokens, outcomes = torch.randn(2, 10, 8), []
    for block in blocks:
        params = types.SimpleNamespace(seqlen_offset=0, key_value_memory_dict={})
        block(torch.randn(2, 5, 8), params)  # an earlier sequence must leave no trace
        ys = [block(hidden_states=tokens[:, :prompt], inference_params=params)]
        for params.seqlen_offset in range(prompt, 9):
            ys.append(block(tokens[:, params.seqlen_offset, None], params))
        y, *states = block.step(tokens[:, 9:], *params.key_value_memory_dict[3])
        assert all(a is b for a, b in zip(states, params.key_value_memory_dict[3], strict=True))
        outcomes.append(dict(enumerate([torch.cat([*ys, y], 1), block(tokens), *states])))
    assert_agree(*outcomes)
    assert_agree({"y": outcomes[0][0]}, {"y": outcomes[1][1]})
    torch.testing.assert_close(*(block.allocate_inference_cache(2, 10) for block in blocks))


def test_the_arguments_are_mamba_ssms_in_order(mamba_ssm):
    ours, theirs = (
        [(p.name, p.default) for p in inspect.signature(kind).parameters.values()]
        for kind in (Mamba, mamba_ssm.Mamba)
    )
    assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize(
    "options",
    [
        {"dt_min": 0.2, "dt_max": 3, "dt_scale": 4, "expand": 1.5, "dtype": torch.bfloat16},
        {"dt_min": 1e-6, "dt_init_floor": 1e-2, "dt_init": "constant", "dt_scale": 0.5},
    ],
    ids=str,
)
def test_options_start_the_block_as_mamba_ssm_does(mamba_ssm, options):
    ours, theirs = Mamba(512, **options), mamba_ssm.Mamba(512, **options)
    for name, want in theirs.named_parameters():
        got = ours.get_parameter(name)
        assert (got.shape, got.dtype, vars(got)) == (want.shape, want.dtype, vars(want)), name
        for measure in (torch.amin, torch.mean, torch.amax):
            error = measure(got.float()) - measure(want.float())
            assert error.abs() <= 0.25 * want.float().std() + 1e-6, name


def test_a_block_is_built_on_the_given_device():
    assert all(p.is_meta for p in Mamba(8, bias=True, device="meta").parameters())


def test_the_default_start_keeps_its_draws_so_that_stored_runs_repeat():
    block, after = Mamba(40), torch.get_rng_state()
    torch.manual_seed(0)
    layers = {
        "in_proj": torch.nn.Linear(40, 160, bias=False),
        "conv1d": torch.nn.Conv1d(80, 80, 4, groups=80),
        "x_proj": torch.nn.Linear(80, 35, bias=False),
        "dt_proj": torch.nn.Linear(3, 80),
        "out_proj": torch.nn.Linear(80, 40, bias=False),
    }
    sizes = torch.empty(80).uniform_(math.log(1e-3), math.log(1e-1)).exp()
    expected = torch.nn.ModuleDict(layers).state_dict() | {"dt_proj.bias": sizes.expm1().log()}
    assert all(torch.equal(block.get_parameter(name), x) for name, x in expected.items())
    assert torch.equal(after, torch.get_rng_state())


@pytest.mark.parametrize("autocast", [False, True])
def test_decoding_in_half_precision_keeps_a_float32_state(autocast):
    block = Mamba(8, dtype=None if autocast else torch.bfloat16)
    tokens, cache = torch.randn(2, 6, 8).bfloat16(), block.allocate_inference_cache(2)
    with torch.inference_mode(), torch.autocast("cpu", enabled=autocast):
        y = torch.cat([block.step(token, *cache)[0] for token in tokens.split(1, 1)], 1)
        assert_agree({"y": y}, {"y": block(tokens)}, tolerance=0.03)
    assert (y.dtype, cache[1].dtype) == (torch.bfloat16, torch.float32)


def test_a_new_prompt_forgets_the_last_ones_graph():
    block, tokens, grads = Mamba(8, layer_idx=0), torch.randn(2, 5, 8), []
    params = types.SimpleNamespace(seqlen_offset=0, key_value_memory_dict={})
    for _ in range(2):
        grads.append(torch.autograd.grad(block(tokens, params).sum(), list(block.parameters())))
    torch.testing.assert_close(*grads)


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda: Mamba(8, 16, 4, 2, "cpu"), "backend= by name"),
        (lambda: Mamba(8, dt_rank=0), "positive integer"),
        (lambda: Mamba(8, dt_init="zeros"), "random, constant"),
        (lambda: Mamba(8, dt_min=0.5), "dt_min <= dt_max"),
        (lambda: Mamba(8)(torch.ones(1, 1, 8), object()), "layer_idx"),
        (lambda: Mamba(8).step(torch.ones(2, 8), *Mamba(8).allocate_inference_cache(2)), "length"),
        (
            lambda: Mamba(8).step(torch.ones(2, 1, 8), torch.ones(2, 16, 3), torch.ones(2, 16, 16)),
            "allocate_inference_cache",
        ),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(UserError, match=message):
        mistake()
