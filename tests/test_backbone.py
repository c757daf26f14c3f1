"""timm's networks under our necks. A local file stands in for the download."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torchvision.models import resnet18
from torchvision.transforms.functional import normalize

import lcbhd
from lcbhd import UserError
from lcbhd.models import hub, weights
from lcbhd.training.starting_weights import initialise
from lcbhd.yolo import build_model

BRIEF = {"epochs": 2, "steps": 2, "batch": 2, "imgsz": 64, "device": "cpu"}


@pytest.fixture
def offline(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError("no network")

    monkeypatch.setattr(hub, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(hub, "hf_hub_download", refuse)
    return tmp_path / "resnet18.a1_in1k.safetensors"


@pytest.fixture
def original(offline):
    network = resnet18()
    network(torch.randn(2, 3, 64, 64) + 1)  # moves the BatchNorm statistics
    save_file(network.state_dict(), offline)
    return network.eval()


@pytest.mark.parametrize(
    ("name", "stages"),
    [("lcbhd-n", [1, 2, 3]), ("lcb-net-n", [2, 3, 4]), ("hd-bsnet-yolo11n", [1, 2, 3, 4])],
)
def test_the_neck_gets_torchvisions_features_before_and_after_fusing(name, stages, original):
    model, image = build_model(name, 3, backbone="resnet18").eval(), torch.rand(1, 3, 64, 96)
    initialise(model, name, "imagenet", lcbhd.data.scenes(1))
    seen, layers = [], list(original.children())
    model.backbone.register_forward_hook(lambda _, __, maps: seen.append(maps))
    plain = normalize(image, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    with torch.no_grad():
        expected = [torch.nn.Sequential(*layers[: 4 + stage])(plain) for stage in stages]
        before = model(image)[0]
        model.freeze(["a", "b", "c"])
        torch.testing.assert_close(model(image)[0], before, rtol=1e-3, atol=1e-3)
    for maps in seen:
        torch.testing.assert_close(maps, expected, rtol=1e-3, atol=1e-4)
    assert len(seen) == 2 and "BatchNorm" not in str(model.backbone)


@pytest.mark.parametrize("backbone", ["own", "resnet18"])
@pytest.mark.parametrize("strides", [(4, 8, 16), (4, 8, 16, 32), (8, 16), (8, 16, 32)], ids=str)
def test_lcbhd_has_the_levels_that_are_asked_for_and_no_idle_weights(backbone, strides):
    model = build_model("lcbhd-n", 3, backbone=backbone, strides=f"{strides[0]}-{strides[-1]}")
    outputs = model.train()(torch.rand(2, 3, 96, 96))
    assert [96 // level.shape[-1] for level in outputs["feats"]] == [*strides]
    assert model.stride.tolist() == [*strides]
    sum(outputs[key].sum() for key in ("boxes", "scores", "spread")).backward()
    assert all(p.grad is not None for p in model.parameters() if p.requires_grad)


@pytest.mark.parametrize(
    ("name", "switches"),
    [("yolov8n", {"strides": "4-16"}), ("lcbhd-n", {"strides": "8-16", "hdpm": True})]
    + [("lcbhd-n", {"strides": strides}) for strides in ("2-16", "8", "")],
)
def test_strides_that_a_model_cannot_have_are_refused(name, switches):
    with pytest.raises(UserError, match="strides"):
        build_model(name, 3, **switches)


@pytest.mark.parametrize("backbone", ["resnet18", "mobilenetv3_small_100", "convnext_atto"])
def test_every_parameter_of_a_backbone_is_used(backbone):
    model = build_model("lcbhd-n", 3, backbone=backbone).train()
    model(torch.rand(2, 3, 96, 96))["scores"].sum().backward()
    assert all(p.grad is not None for p in model.backbone.parameters())


@pytest.mark.parametrize(
    "name", ["resnet", "resnet18.none", "hf-hub:timm/resnet18", "vit_tiny_patch16_224"]
)
def test_a_name_that_is_no_usable_backbone_is_refused(name):
    with pytest.raises(UserError, match="backbone"):
        build_model("lcbhd-n", 3, backbone=name)


def test_the_default_model_trains_on_imagenet_features_and_reopens_offline(
    original, offline, tmp_path
):
    data = lcbhd.data.scenes(8, size=64)
    run = lcbhd.train(data=data, out=tmp_path / "run", **BRIEF)
    assert (run.plan["model"], run.plan["init"]) == ("lcbhd-n", "imagenet")
    start, end = original.state_dict(), weights.read(run.weights)[1]
    kept = {"conv1.weight": True, "layer1.1.bn2.running_var": True, "layer2.0.conv1.weight": False}
    for key, same in kept.items():
        assert torch.equal(end[f"model.0.net.model.{key}"], start[key]) == same

    offline.unlink()
    detector, image = lcbhd.Detector.load(run.weights), data.samples[0].image()
    with torch.no_grad():
        detector.model.backbone.net.model.layer2[0].conv1.weight.mul_(2)
    again = lcbhd.Detector.load(detector.save(tmp_path / "changed"))
    np.testing.assert_allclose(again(image).scores[:20], detector(image).scores[:20], rtol=1e-3)
    tuned = lcbhd.train(data=data, out=tmp_path / "tuned", init=run.weights, **BRIEF)
    assert tuned.plan["switches"]["backbone"] == "resnet18.a1_in1k"


def test_without_a_network_the_message_gives_both_ways_on(offline, tmp_path):
    data, out = lcbhd.data.scenes(8, size=64), tmp_path / "run"
    with pytest.raises(UserError, match="--init scratch") as refusal:
        lcbhd.train(data=data, out=out, **BRIEF)
    assert str(offline) in str(refusal.value) and not out.exists()
    offline.write_text("<html>")
    with pytest.raises(UserError, match="does not hold resnet18"):
        lcbhd.train(data=data, out=out, **BRIEF)
    plan = lcbhd.train(data=data, out=out, init="scratch", **BRIEF).plan
    assert (plan["init"], plan["switches"]["backbone"]) == (None, "own")
