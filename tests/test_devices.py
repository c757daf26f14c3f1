"""The choice of device, precision and memory layout, on machines that are mocked."""

import shutil
import sys
from unittest import mock

import numpy as np
import pytest
import torch

import lcbhd
from lcbhd.cli.doctor import report
from lcbhd.recipes import RCNNRecipe, Recipe
from lcbhd.runtime import devices

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update"
CUDA = torch.device("cuda:0")


@pytest.fixture
def machine(monkeypatch):
    def install(name="Tesla T4", capability=(7, 5), cuda="13.0", error=None, gpus=1, smi=True):
        failure = RuntimeError(error) if error else None
        works = bool(cuda and gpus and not error)
        answers = {"get_device_name": name, "get_device_capability": capability, "init": None}
        for function, answer in answers.items():
            stand_in = mock.Mock(return_value=answer, side_effect=failure)
            monkeypatch.setattr(torch.cuda, function, stand_in)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: works)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus if cuda else 0)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120"])
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(shutil, "which", lambda program: program if smi else None)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return install


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"error": OLD_DRIVER}, "driver is too old .* CUDA 13.0. Fix: update the driver"),
        ({"error": OLD_DRIVER, "smi": False}, "driver is too old"),
        ({"cuda": None}, "built without CUDA.* Fix: pip uninstall torch"),
        ({"name": "Tesla P100", "capability": (6, 0)}, "P100 is too old .* Fix: .* older CUDA"),
        ({"error": "No CUDA GPUs are available", "gpus": 0}, "No CUDA GPUs are available. Fix"),
    ],
)
def test_an_unusable_gpu_is_explained(machine, state, cause, capsys):
    machine(**state)
    with pytest.raises(lcbhd.UserError, match=cause):
        devices.choose("cuda")
    assert devices.choose("cpu").type == "cpu" and not capsys.readouterr().err
    assert devices.choose().type == "cpu"
    assert capsys.readouterr().err == f"Using the CPU. {devices.gpu_problem()}\n"
    text, works = report()
    assert devices.gpu_problem() in text and "cuda:0" not in text and not works


def test_windows_is_told_about_pips_torch(machine, monkeypatch):
    machine(cuda=None)
    monkeypatch.setattr(sys, "platform", "win32")
    assert "pip's usual torch for Windows" in devices.gpu_problem()


def test_nothing_is_said_where_nothing_is_wrong(machine, monkeypatch, capsys):
    machine()
    assert devices.choose() == CUDA
    for cuda in ("13.0", None):
        machine(cuda=cuda, gpus=0, smi=False, error="Found no NVIDIA driver on your system.")
        assert devices.choose().type == "cpu"
    machine(gpus=0, error="No CUDA GPUs are available")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.choose().type == "cpu" and not capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "capability", "default", "without_bf16"),
    [
        ("NVIDIA A100-SXM4-40GB", (8, 0), torch.bfloat16, torch.float16),
        ("Tesla T4", (7, 5), torch.float16, torch.float16),
        ("NVIDIA GeForce GTX 1650 Ti", (7, 5), torch.float32, torch.float32),
        ("NVIDIA T1000 8GB", (7, 5), torch.float32, torch.float32),
    ],
)
def test_precision_suits_the_gpu(machine, name, capability, default, without_bf16):
    machine(name, capability)
    for recipe in (Recipe(), RCNNRecipe()):
        assert devices.precision(CUDA, recipe.amp, recipe.bf16) == default
    assert devices.precision(CUDA, True, False) == without_bf16
    assert devices.precision(CUDA, False, True) == torch.float32
    for other in ("cpu", "mps"):
        assert devices.precision(torch.device(other), True, True) == torch.float32


@pytest.mark.parametrize(
    ("system", "last"),
    [("linux", {"cpu", "cuda"}), ("darwin", {"cpu", "cuda"}), ("win32", {"cpu"})],
)
def test_where_channels_come_last(system, last, monkeypatch):
    monkeypatch.setattr(sys, "platform", system)
    formats = {name: devices.memory_format(torch.device(name)) for name in ("cpu", "cuda", "mps")}
    assert {name for name in formats if formats[name] == torch.channels_last} == last


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(
    ("model", "small"),
    [("hd-bsnet-yolo11n", {}), ("faster-rcnn", {"depth": 18, "width": 16, "rois": 8})],
)
def test_training_and_prediction_follow_that_layout(model, small, layout, monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "memory_format", lambda _: layout)
    follows = {}

    def note(module, inputs, output):
        if isinstance(module, torch.nn.Conv2d) and module.in_channels == 3:
            follows.setdefault(module.training, output.is_contiguous(memory_format=layout))

    settings = {"epochs": 1, "steps": 1, "batch": 2, "imgsz": 64, "device": "cpu"} | small
    watch = torch.nn.modules.module.register_module_forward_hook
    with watch(note):
        run = lcbhd.train(model, lcbhd.data.scenes(6, size=64), tmp_path, **settings)
    detector = lcbhd.Detector.load(run.weights, "cpu")
    del follows[False]
    with watch(note):
        detector(np.zeros((64, 64, 3), np.uint8))
    assert follows == {True: True, False: True}
