"""A user's own losses, blocks and stand-ins, and docs/extending.md."""

import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from test_register import user  # noqa: F401
from torch import nn

import lcbhd
from lcbhd import Detector, UserError, losses
from lcbhd.cli import main
from lcbhd.models import extensions, weights
from lcbhd.models.checksum import code_checksum
from lcbhd.nn import HDPM, SLMamba
from lcbhd.yolo import build_model

PAGE = (Path(__file__).parents[1] / "docs/extending.md").read_text(encoding="utf-8")
pytestmark = pytest.mark.usefixtures("own_registry")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


class Gain(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gain = self.tied = nn.Parameter(torch.ones(channels, 1, 1))

    def forward(self, x):
        return x * self.gain


@pytest.fixture
def train(tiny, tmp_path):
    def run(model, out="run", **settings):
        options = tiny | {"epochs": 1, "device": "cpu"} | settings
        return lcbhd.train(model, lcbhd.data.scenes(10, 64), tmp_path / out, **options)

    return run


@pytest.mark.slow
def test_the_pages_python_runs(user, yolo_folder, tmp_path):  # noqa: F811
    folder = shutil.copytree(yolo_folder, tmp_path / "toy")
    data = {"path": str(folder), "train": "images", "val": "images", "names": ["a", "b", "c"]}
    (tmp_path / "data.yaml").write_text(yaml.safe_dump(data))
    (tmp_path / "yolov8-mine.yaml").write_text(*blocks("yaml"))
    checks = """
assert detector.model.model[-1].context[0].order is four_way
assert type(lcbhd.Detector.load(table.weights("add-image")).model.model[-1].refine.hdpm) is AddImage
assert run.plan["init"].endswith("best.pt")
"""
    assert user("\n".join(blocks("python")) + checks).count("measured, 1 seed") == 6


@pytest.mark.slow
def test_the_pages_commands_run_and_need_their_plugin(tmp_path, monkeypatch, capsys, own_registry):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(*blocks("py"))
    for line in blocks("sh")[0].splitlines():
        own_registry()
        assert main(shlex.split(line)[1:]) == 0
    own_registry()
    assert main(shlex.split(line)[1:-2]) == 1
    assert "needs context='cbam-8'" in capsys.readouterr().err


@pytest.mark.parametrize("name, function", [("giou", losses.giou_loss), ("bdl", losses.bdl_loss)])
def test_a_registered_copy_of_our_loss_trains_the_same_weights(train, own_registry, name, function):
    lcbhd.register_loss("Mine", partial(function))
    ours, theirs = train("yolov8n", "a", box_loss=name), train("yolov8n", "b", box_loss="Mine")
    tensors = (weights.read(run.weights)[1] for run in (ours, theirs))
    torch.testing.assert_close(*tensors, rtol=0, atol=0)
    assert theirs.plan["extensions"]["box_loss"]["covariance"] == (name == "bdl")
    own_registry()
    detector = Detector.load(theirs.weights)
    assert detector.card.switches["box_loss"] == "mine"
    assert (detector(np.zeros((64, 64, 3), np.uint8)).covariance is not None) == (name == "bdl")


@pytest.mark.parametrize(
    "model, settings",
    [("lcb-net-n", {}), ("faster-rcnn", {"depth": 18, "width": 16, "proposals": 10, "rois": 8})],
)
def test_a_block_is_trained_recorded_and_needed(train, own_registry, model, settings):
    lcbhd.register_block("gain", Gain)
    run = train(model, context="gain", **settings)
    detector = Detector.load(run.weights)
    gains = [module.gain for module in detector.model.modules() if isinstance(module, Gain)]
    assert len(gains) == (5 if settings else 3) and (gains[0] != 1).any()
    assert not any(isinstance(module, SLMamba) for module in detector.model.modules())
    assert detector.card.extensions == run.plan["extensions"]
    own_registry()
    with pytest.raises(UserError, match="needs context='gain', which was 'Gain'.*--plugin"):
        Detector.load(run.weights)


def test_a_stand_in_without_weights_is_needed_too(train, own_registry, capsys):
    lcbhd.register_part("scan_order", "back", lambda h, w: torch.arange(h * w).flip(0))
    run = train("lcb-net-n", scan_order="back")
    lcbhd.register_part("scan_order", "back", lambda h, w: torch.arange(h * w))
    Detector.load(run.weights)
    assert "The code of scan_order=back has changed" in capsys.readouterr().err
    with pytest.raises(UserError, match="Cannot resume: the code of scan_order=back"):
        train("lcb-net-n", resume=True)
    own_registry()
    with pytest.raises(UserError, match="needs scan_order='back'"):
        Detector.load(run.weights)


def test_scan_orders_against_a_transposed_and_a_reversed_map():
    def columns(height, width):
        return torch.arange(height * width).view(height, width).T.flatten()

    module, x = SLMamba(8, sdm=False, cbam=False).eval(), torch.randn(2, 8, 3, 5)
    grid = module.embed(x).unflatten(1, (3, 5))
    down = module.blocks(grid.transpose(1, 2).flatten(1, 2)).unflatten(1, (5, 3)).transpose(1, 2)
    back = module.blocks(grid.flatten(1, 2).flip(1)).flip(1).unflatten(1, (3, 5))
    module.order = lambda h, w: [columns(h, w), range(h * w)[::-1]]
    torch.testing.assert_close(module(x), x + ((down + back) / 2).permute(0, 3, 1, 2))
    module.order = lambda h, w: torch.zeros(h * w)
    with pytest.raises(UserError, match="each of the 15 cells once"):
        module(x)


def test_each_stand_in_is_what_runs():
    calls = []

    class Mine(HDPM):
        def forward(self, image, p2):
            calls.append("hdpm")
            return p2

    class Split(nn.Identity):
        def forward(self, p2, top):
            calls.append("bsmm")
            return p2

    def scan(*tensors, **options):
        calls.append("scan")
        return lcbhd.selective_scan(*tensors, **options)

    parts = {"hdpm": Mine, "bsmm": Split, "pmfm": Gain, "scan": scan}
    for part, implementation in parts.items():
        lcbhd.register_part(part, "mine", implementation)
    switches = dict.fromkeys(parts, "mine")
    before = extensions.describe(switches)
    model = build_model("yolo11n-p2", 1, mamba=True, levels=1, layers=1, **switches)
    model(torch.rand(2, 3, 64, 64))
    assert calls == ["hdpm", "bsmm", "scan"] and type(model.model[-1].refine.focus) is Gain
    assert extensions.describe(switches) == before  # though `calls` has grown


def test_a_block_computes_what_its_author_wrote():
    class Standardised(nn.Conv2d):
        def forward(self, x):
            return self._conv_forward(x, self.weight / self.weight.std(), self.bias)

    class Block(nn.Module):
        def __init__(self, channels):
            super().__init__()
            self.act = nn.ReLU()
            self.mix = nn.Sequential(Standardised(channels, channels, 1), nn.BatchNorm2d(channels))
            nn.init.constant_(self.mix[1].weight, 3)

        def forward(self, x):
            return self.mix(self.act(x) - x)

    lcbhd.register_block("mine", Block)
    model, x = build_model("yolov8n", 1, context="mine").eval(), torch.randn(1, 64, 4, 4)
    block = model.model[-1].context[0]
    expected = block.mix(x.relu() - x)
    model.freeze(["a"])
    torch.testing.assert_close(block(x), expected)


def test_a_block_may_have_a_parameter_with_five_axes(train):
    class Grouped(Gain):
        def __init__(self, channels):
            super().__init__(channels)
            self.groups = nn.Parameter(torch.ones(2, 1, 1, 1, 1))

        def forward(self, x):
            return super().forward(x) * self.groups.mean(0)

    lcbhd.register_block("grouped", Grouped)
    tensors = weights.read(train("yolov8n", context="grouped").weights)[1]
    assert tensors["model.22.context.0.groups"].shape == (2, 1, 1, 1, 1)


@pytest.mark.parametrize("kind", [staticmethod, classmethod, property])
def test_the_checksum_sees_a_class_with_no_plain_method(kind):
    def once(x):
        return x

    def twice(x):
        return 2 * x

    classes = [type("Scan", (), {"forward": kind(function)}) for function in (once, twice)]
    assert len({code_checksum(each, mutable=True) for each in classes}) == 2


def test_the_checksum_follows_the_code_and_not_its_comments(tmp_path):
    source = """
import lcbhd
POWER, GAINS = 2, {"a": 1}
class Helper:
    def gap(self, a, b): return (a - b).abs()
def loss(pred, target):
    return (Helper().gap(pred, target) ** POWER).sum(-1) * GAINS["a"]
lcbhd.register_loss("mine", loss)
"""
    edits = [("", ""), ("def loss(pred, ", "# note\n\ndef loss(pred,\n ")]
    edits += [("= 2,", "= 3,"), ('"a": 1', '"a": 2'), (".abs()", ".square()"), ("sum", "mean")]
    edits += [("loss)\n", "loss)\nPOWER = 4\n")]
    checksums = []
    for number, edit in enumerate(edits):
        (file := tmp_path / f"v{number}.py").write_text(source.replace(*edit))
        lcbhd.load_plugin(file)
        checksums.append(extensions.describe({"box_loss": "mine"})["box_loss"]["checksum"])
    assert checksums[0] == checksums[1] and len(set(checksums)) == len(edits) - 1


@pytest.mark.parametrize(
    "part, name, implementation, message",
    [
        ("box_loss", "ciou", losses.iou_loss, "already has a meaning"),
        ("hdpm", "On", HDPM, "already has a meaning"),
        ("context", "a b", Gain, "A name is a letter"),
        ("context", "mine", Gain(4), "Register the class"),
        ("box_loss", "mine", "giou", "must be a function"),
        ("neck", "mine", Gain, "Unknown part 'neck'"),
    ],
)
def test_a_bad_registration_is_refused(part, name, implementation, message):
    with pytest.raises(UserError, match=message):
        lcbhd.register_part(part, name, implementation)


@pytest.mark.parametrize(
    "part, implementation, message",
    [
        ("box_loss", lambda a, b: (a - b).abs().mean(), "one value for each pair"),
        ("box_loss", lambda a, b: losses.iou_loss(a, b).detach(), "has no gradient"),
        ("context", lambda channels: nn.AvgPool2d(2), "its input's shape"),
        ("context", lambda channels: None, "must return a torch module"),
        ("scan_order", lambda h, w: torch.arange(h * w), "SL-Mamba, which this model lacks"),
    ],
)
def test_a_part_that_would_go_wrong_in_silence_is_refused(train, part, implementation, message):
    lcbhd.register_part(part, "mine", implementation)
    with pytest.raises(UserError, match=message):
        train("yolov8n", **{part: "mine"})


def test_weights_that_name_a_module_import_nothing(run, tmp_path, monkeypatch):
    (tmp_path / "trap.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    card, tensors = weights.read(run.weights)
    record = {"context": {"name": "trap", "source": "trap.Block", "checksum": ""}}
    for recorded in (record, {}):
        changes = {"switches": card.switches | {"context": "trap"}, "extensions": recorded}
        weights.write(tmp_path / "w", weights.Card(**vars(card) | changes), tensors)
        with pytest.raises(UserError, match="context.'trap'"):
            Detector.load(tmp_path / "w")


def test_a_trusted_checkpoint_starts_a_run(train, tmp_path):
    from ultralytics.nn.tasks import DetectionModel

    theirs, file = DetectionModel("yolov8n.yaml", nc=3, verbose=False).half(), tmp_path / "best.pt"
    theirs.names = dict(enumerate(["car", "tank", "plane"]))
    torch.save({"model": None, "ema": theirs}, file)
    with pytest.raises(UserError, match="--trust-pickle"):
        train("lcb-net-n", init=file)
    run = train("lcb-net-n", init=file, trust_pickle=True, lr0=0, seed=5)
    key = "model.22.cv3.0.2.weight"  # the class layer, since the classes are the same
    torch.testing.assert_close(weights.read(run.weights)[1][key], theirs.state_dict()[key].float())
    torch.save([], file)
    with pytest.raises(UserError, match="as a checkpoint of ultralytics"):
        train("lcb-net-n", "other", init=file, trust_pickle=True)
