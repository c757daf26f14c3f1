"""Mixed precision, as far as a CPU can show it, and a GPU that runs out of memory."""

import copy
import json
from contextlib import suppress

import pytest
import torch
from torch import nn

import lcbhd
from lcbhd.models import weights
from lcbhd.nn import CBAM, HDBSNet, SLMamba
from lcbhd.runtime import devices
from lcbhd.yolo.optimiser import AdamWithMuon

RCNN = {"depth": 18, "width": 16, "rois": 8, "proposals": 16}
MODELS = {"lcb-net-n": {}, "hd-bsnet-faster-rcnn": RCNN}


def train(model, out, stop=False, **settings):
    def interrupt(history):
        if stop and len(history) == 2:
            raise KeyboardInterrupt

    settings = {"epochs": 2, "steps": 8, "batch": 2, "imgsz": 64, "tune_every": 0} | settings
    with suppress(KeyboardInterrupt):
        data, settings = lcbhd.data.scenes(6, size=64), MODELS[model] | settings
        return lcbhd.train(model, data, out, device="cpu", on_epoch=interrupt, **settings)


@pytest.fixture
def compute_in(monkeypatch):
    def autocast(dtype, device):  # Ultralytics' own refuses bfloat16 on a CPU
        return torch.autocast(device, dtype or None, enabled=bool(dtype))

    def choose(dtype):
        monkeypatch.setattr(devices, "precision", lambda *_: dtype)
        if dtype == torch.bfloat16:
            monkeypatch.setattr("ultralytics.engine.trainer.autocast", autocast)

    return choose


def checkpoint(folder):
    state = torch.load(folder / "checkpoint.pt", weights_only=True)
    return state, state.get("scaler") or state["optimizer"].get("loss_scaler")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
def test_a_float16_run_learns_and_resumes_with_its_scaler(model, compute_in, tmp_path):
    compute_in(torch.float16)
    types = set()

    def note(module, _, output):
        if isinstance(module, nn.Conv2d) and output.requires_grad and module.training:
            types.add(output.dtype)

    train(model, tmp_path / "parts", stop=True)
    state, scaler = checkpoint(tmp_path / "parts")
    assert 1 < scaler["scale"] < 2**16  # the first steps overflowed, and were skipped
    with nn.modules.module.register_module_forward_hook(note):
        parts = train(model, tmp_path / "parts", resume=True)
    whole = train(model, tmp_path / "whole")
    tensors = [weights.read(run.weights)[1] for run in (whole, parts)]
    torch.testing.assert_close(*tensors, rtol=0, atol=0)  # which also refuses NaN
    first = next(iter(state["model"]))
    assert not torch.equal(tensors[0][first], state.get("average", state["model"])[first])
    assert torch.float16 in types
    assert json.loads(parts.metrics_file.read_text())["machine"]["precision"] == "torch.float16"


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("first", "second"), [(torch.bfloat16, torch.float16), (torch.float16, torch.float32)], ids=str
)
def test_a_run_resumes_on_a_gpu_of_another_precision(model, first, second, compute_in, tmp_path):
    compute_in(first)
    train(model, tmp_path, stop=True, steps=1)
    assert bool(checkpoint(tmp_path)[1]) == (first == torch.float16)
    compute_in(second)
    assert train(model, tmp_path, resume=True, steps=1).weights.exists()


@pytest.mark.parametrize("bf16", [False, True])
def test_a_run_from_before_amp_keeps_its_precision(bf16, tmp_path):
    train("lcb-net-n", tmp_path, stop=True, steps=1, bf16=bf16)
    plan = json.loads((tmp_path / "run.json").read_text())
    del plan["recipe"]["amp"]
    (tmp_path / "run.json").write_text(json.dumps(plan))
    recipe = train("lcb-net-n", tmp_path, resume=True, steps=1).plan["recipe"]
    assert (recipe["amp"], recipe["bf16"]) == (bf16, bf16)


@pytest.mark.parametrize("muon", [False, True])
def test_a_scaler_skips_an_overflow_and_leaves_other_steps_as_they_were(muon):
    def steps(scaler, factors):
        torch.manual_seed(0)
        layer, x = nn.Linear(16, 16), torch.randn(4, 16)
        groups = [{"params": [layer.weight], "muon": muon}, {"params": [layer.bias]}]
        optimiser = AdamWithMuon(groups, fused=True)
        for factor in factors:
            optimiser.zero_grad()
            scaler.scale(layer(x).square().sum() * factor).backward()
            scaler.step(optimiser)
            scaler.update()
        return layer.state_dict()

    plain = steps(torch.amp.GradScaler("cpu", enabled=False), [1, 2])
    torch.testing.assert_close(steps(torch.amp.GradScaler("cpu"), [1, torch.inf, 2]), plain)


@pytest.mark.parametrize("size", [0, 1e-4, 1, 1000])  # 1000² is beyond float16
@pytest.mark.parametrize("name", ["SLMamba", "CBAM", "HDBSNet"])
def test_our_modules_stay_finite_and_close_in_float16(name, size):
    x = (size * torch.randn(2, 32, 16, 16)).half()
    block = {"SLMamba": SLMamba(32), "CBAM": CBAM(32), "HDBSNet": HDBSNet(32, 32)}[name]
    image, twin = torch.rand(2, 3, 64, 64), copy.deepcopy(block)

    def run(module, x):
        return module(image, [x, x[..., ::4, ::4]])[0] if name == "HDBSNet" else module(x)

    with torch.autocast("cpu", torch.float16):
        y = run(block, x)
    y.float().mean().backward()
    expected = run(twin, x.float())
    assert all(weight.grad.isfinite().all() for weight in block.parameters())
    assert (y - expected).norm() <= 0.02 * expected.norm() + 1e-4


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("batch", "call", "advice"),
    [(4, 1, "--batch 2"), (4, 2, "--batch 2"), (1, 1, "smaller --imgsz")],
)
def test_lack_of_memory_stops_the_run_and_names_a_batch(
    model, batch, call, advice, monkeypatch, tmp_path
):
    """In the first epoch, where Ultralytics would halve the batch, and in a later one."""
    backward, calls = torch.Tensor.backward, []

    def fail_once(*arguments, **options):
        calls.append(None)
        if len(calls) == call:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        backward(*arguments, **options)

    monkeypatch.setattr(torch.Tensor, "backward", fail_once)
    with pytest.raises(lcbhd.UserError, match=f"batches of {batch}.*{advice}"):
        train(model, tmp_path, batch=batch, steps=1)
    assert not (tmp_path / "metrics.json").exists()
