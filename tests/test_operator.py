import subprocess
import sys

import pytest
import torch
from test_scan import assert_agree, make, with_state

from lcbhd import selective_scan
from lcbhd.nn import SLMamba
from lcbhd.ssm import Mamba


@pytest.mark.parametrize(
    "dim, absent, dtype, channels_last",
    [
        (32, (), torch.float32, True),
        (32, ("z", "initial_state"), torch.float32, False),
        (6, ("D", "z", "delta_bias"), torch.bfloat16, False),
    ],
)
def test_opcheck(dim, absent, dtype, channels_last):
    inputs = with_state(make(dim=dim, groups=2))
    inputs["delta"] = inputs["delta"].abs()
    for name in ("u", "delta", "B", "C", "z"):
        x = inputs[name].to(dtype)
        inputs[name] = x.mT.contiguous().mT if channels_last else x
    tensors = [None if name in absent else x.requires_grad_() for name, x in inputs.items()]
    torch.library.opcheck(torch.ops.lcbhd.scan, ("cpu", *tensors, channels_last, True))
    tensors = [x if x is None else x.detach() for x in tensors]
    y, state, saved = torch.ops.lcbhd.scan("cpu", *tensors, True, True)
    torch.library.opcheck(torch.ops.lcbhd.scan_backward, ("cpu", *tensors, True, saved, y, state))


def assert_compiles(block, shapes, **options):
    compiled = torch.compile(block, fullgraph=True, **options)
    for shape in shapes:
        x, outcomes = torch.randn(shape), []
        for run in (compiled, block):
            y = run(x)
            grads = torch.autograd.grad(y.square().sum(), list(block.parameters()))
            outcomes.append(dict(enumerate([y, *grads])))
        assert_agree(*outcomes)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_block_compiles_to_one_graph_for_any_length():
    assert_compiles(Mamba(16), [(2, 40, 16), (2, 75, 16)], backend="aot_eager", dynamic=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_sl_mamba_compiles_with_inductor():
    assert_compiles(SLMamba(16, layers=1, cbam=False), [(1, 16, 5, 8)])


def test_autocast_changes_neither_pass():
    inputs, outcomes = [x.requires_grad_() for x in make().values()], []
    for enabled in (True, False):
        with torch.autocast("cpu", enabled=enabled):
            y = selective_scan(*inputs, True)
            outcomes.append(dict(enumerate([y, *torch.autograd.grad(y.sum(), inputs)])))
    assert_agree(*outcomes, tolerance=0)


def test_the_last_state_alone_has_gradients():
    inputs, outcomes = [x.requires_grad_() for x in make().values()], []
    for backend in ("cpu", "reference"):
        _, state = selective_scan(*inputs, True, True, backend=backend)
        outcomes.append(dict(enumerate(torch.autograd.grad(state.sum(), inputs[:4]))))
    assert_agree(*outcomes)


def test_the_operator_refuses_gradients_that_it_kept_nothing_for():
    inputs = [x.requires_grad_() for x in make(groups=1).values()]
    with pytest.raises(ValueError, match="keep=True"):
        torch.ops.lcbhd.scan("cpu", *inputs, None, True, False)[0].sum().backward()


@pytest.mark.skipif(sys.platform != "linux", reason="data loaders fork on Linux only")
def test_forked_loaders_work_after_threads_and_no_compiler_is_imported():
    code = """
import sys, torch, lcbhd
torch.set_num_threads(2)
block, tokens = lcbhd.ssm.Mamba(160), torch.randn(4, 2, 70, 160)
block(tokens[0]).sum().backward()
assert "torch._dynamo" not in sys.modules
scan = lambda x: block(x).detach()
loader = torch.utils.data.DataLoader(
    tokens, None, collate_fn=scan, num_workers=2, multiprocessing_context="fork", timeout=60
)
torch.testing.assert_close(list(loader), [scan(x) for x in tokens])
"""
    subprocess.run([sys.executable, "-c", code], check=True)
