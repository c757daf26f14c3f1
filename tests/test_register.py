"""Our modules in a stock Ultralytics YAML. `register()` lasts, so it runs in other processes."""

import copy
import json
import os
import pickle
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import matplotlib
import pytest
import torch
from ultralytics.nn import tasks
from ultralytics.utils import ROOT, YAML

import lcbhd
from lcbhd.files import cache_folder
from lcbhd.nn import CBAM, HDBSNet, SLMamba
from lcbhd.yolo import layers

ROWS = [
    [[18, 27], 1, "HDBSNet", []],  # row 28
    [24, 1, "SLMamba", [{"layers": 1}]],
    [21, 1, "CBAM", []],
]


def network(rows=ROWS, scale="n"):
    """YOLOv8-P2 with rows 28 to 30 before its head, which reads them as P2, P4 and P3."""
    graph = YAML.load(ROOT / "cfg/models/v8/yolov8-p2.yaml")
    graph["head"][-1:] = [*copy.deepcopy(rows), [[28, 30, 29, 27], 1, "Detect", ["nc"]]]
    return graph | {"scale": scale}


@pytest.fixture
def build(monkeypatch):
    """Builds as after `register()`, for one test."""
    monkeypatch.setattr(tasks, "parse_model", partial(layers.parse_model, tasks.parse_model))
    for name, layer in layers.LAYERS.items():
        monkeypatch.setattr(tasks, layers.PREFIX + name, layer, raising=False)
    return partial(tasks.DetectionModel, verbose=False)


@pytest.mark.parametrize(
    ("scale", "p2", "p3", "p4", "top"), [("n", 32, 64, 128, 256), ("m", 96, 192, 384, 576)]
)
def test_widths_follow_the_scale(build, scale, p2, p3, p4, top):
    model = build(network(scale=scale))
    expected = HDBSNet(p2, top, rezero=True), SLMamba(p4, layers=1, rezero=True), CBAM(p3)
    for layer, twin in zip(model.model[28:31], expected, strict=True):
        assert isinstance(layer, type(twin))
        twin.load_state_dict(layer.state_dict())
    assert model.stride.tolist() == [4, 8, 16, 32]


def test_options_and_repeats_are_read(build, tmp_path):
    (tmp_path / "rows.yaml").write_text("""rows:
      - [[-10, -1], 1, HDBSNet, [{bsmm: false, wiring: released}]]
      - [24, 1, SLMamba, [{bidirectional: true, layers: 3}]]
      - [21, 6, CBAM, [{ratio: 4}]]
    """)
    block, mamba, gates = build(network(YAML.load(tmp_path / "rows.yaml")["rows"])).model[28:31]
    assert block.bsmm is None and block.hdpm.merge is not None
    assert len(mamba.blocks) == 3 and mamba.blocks[0].reverse is not None
    assert [gate.mlp[0].out_features for gate in gates] == [16, 16]  # size n has a third the depth


@pytest.mark.parametrize("channels", [1, 3])
def test_hdbsnet_is_given_the_image_and_no_module_keeps_it(build, channels):
    model, seen = build(network(), ch=channels), {}
    hooks = [
        model.model[i].register_forward_hook(lambda m, _, out: seen.update({m.i: out}))
        for i in (18, 27, 28)
    ]
    image = torch.rand(2, channels, 64, 96, requires_grad=True)
    model(image)
    expected = HDBSNet.forward(model.model[28], image, [seen[18], seen[27]])[0]
    torch.testing.assert_close(seen[28], expected)
    for hook in hooks:
        hook.remove()
    kept = [v for m in model.modules() for v in vars(m).values() if isinstance(v, torch.Tensor)]
    assert not any(tensor.requires_grad for tensor in kept)


def test_a_backbone_may_give_a_list_of_maps(build):
    rows = [
        [-1, 1, "TorchVision", [512, "resnet18", None, True, 2, True]],
        [0, 1, "Index", [64, 5]],
        [0, 1, "Index", [512, 8]],
        [[1, 2], 1, "HDBSNet", []],
    ]
    model = build({"nc": 1, "backbone": rows, "head": [[[3, 2], 1, "Detect", ["nc"]]]})
    assert model.stride.tolist() == [4, 32]


@torch.no_grad()
def test_copies_pickles_fused_and_half_models_predict_alike(build):
    model, image = build(network()), torch.rand(2, 3, 96, 64)
    for layer in model.modules():  # one batch's statistics, or the image fades to nothing
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    model(image)
    expected = model.eval()(image)[0]
    assert (expected[0] - expected[1]).abs().max() > 10
    twins = copy.deepcopy(model), pickle.loads(pickle.dumps(model)), copy.deepcopy(model).fuse()
    for twin in twins:
        torch.testing.assert_close(twin(image)[0], expected, atol=0.1, rtol=0)
    halved = copy.deepcopy(model).half()(image.half())[0]
    assert halved.dtype == torch.float16 and (halved - expected).abs()[:, :4].median() < 1


@pytest.mark.parametrize("name", ["v8/yolov8-p2", "11/yolo11", "26/yolo26"])
def test_a_stock_yaml_builds_as_before(name, request):
    graph = YAML.load(ROOT / f"cfg/models/{name}.yaml") | {"scale": "n"}
    torch.manual_seed(0)
    before = tasks.DetectionModel(graph, verbose=False)
    torch.manual_seed(0)
    after = request.getfixturevalue("build")(graph)
    assert str(after) == str(before) and after.save == before.save
    torch.testing.assert_close(after.state_dict(), before.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([-1, 1, "CBAM", [1024]], r"Row 28 \(CBAM\): Give no width.*\[\{ratio: 16\}\]"),
        ([-1, 1, "SLMamba", [{"depth": 1}]], "Row 28.*Unknown option 'depth'.*layers"),
        ([-1, 1, "SLMamba", [{"layers": 0}]], "layers must be a whole number above 0"),
        ([-1, 1, "SLMamba", [{"sdm": "no"}]], "sdm must be true or false"),
        ([-1, 1, "SLMamba"], "must end with one list of options"),
        ([-1, 1, "SL-Mamba", []], "'SL-Mamba'. Choose from: SLMamba"),
        ([[18, 27], 1, "SLMamba", []], "must read from one row"),
        ([18, 1, "HDBSNet", []], "must read from two rows"),
        ([[18, 29], 1, "HDBSNet", []], "only from earlier rows"),
        ([[27, 18], 1, "HDBSNet", []], "Row 28.*give P2 first"),
        ([[18, 27], 3, "HDBSNet", []], "cannot be repeated"),
        ([[18, 27], 1, "HDBSNet", [{"wiring": "new"}]], "Row 28.*Unknown wiring 'new'"),
    ],
)
def test_a_mistake_in_a_row_is_named(build, row, message):
    with pytest.raises(lcbhd.UserError, match=message):
        build(network([row, *ROWS[1:]]))


OFFLINE = """
import os, sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo") or (
        event == "subprocess.Popen" and " install " in str(arguments[1]).replace("'", " ")
    ):
        print("Tried to go online:", event, arguments, flush=True)
        os._exit(7)

sys.addaudithook(refuse)
"""


@pytest.fixture
def user(tmp_path):
    """Runs Python as a user who is offline and has Ultralytics settings of an earlier version."""
    config = tmp_path / "config/Ultralytics"
    config.mkdir(parents=True)
    own = {"runs_dir": str(tmp_path / "my runs"), "datasets_dir": str(tmp_path / "my data")}
    (config / "settings.json").write_text(json.dumps(own))
    font = Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf"
    shutil.copy(font, config / "Arial.ttf")  # which Ultralytics would download
    variables = {"YOLO_CONFIG_DIR": str(config.parent), "YOLO_OFFLINE": "1"}

    def run(code, **more):
        (tmp_path / "script.py").write_text(OFFLINE + code, encoding="utf-8")
        environment = os.environ | variables | more
        for key in ("PYTEST_CURRENT_TEST", "GITHUB_ACTIONS"):  # or Ultralytics ignores runs_dir
            environment.pop(key, None)
        done = subprocess.run(
            [sys.executable, "script.py"], cwd=tmp_path, env=environment,
            capture_output=True, encoding="utf-8",
        )  # fmt: skip
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
        return done.stdout

    return run


TRAIN = """
import lcbhd, torch
lcbhd.yolo.register()
lcbhd.yolo.register()
from ultralytics import YOLO, settings
from ultralytics.utils import checks

assert checks.AUTOINSTALL
model, with_gradient = YOLO("yolov8n-mine.yaml"), set()

def note_gradients(trainer):
    for name, weight in trainer.model.model[28:31].named_parameters():
        weight.register_hook(lambda g, name=name: with_gradient.add(name) if g.any() else None)

def interrupt(trainer):
    raise KeyboardInterrupt

model.add_callback("on_train_start", note_gradients)
model.add_callback("on_model_save", interrupt)
try:
    model.train(data="toy.yaml", epochs=2, imgsz=96, batch=10, nbs=10, optimizer="MuSGD",
                warmup_epochs=0, plots=False, device="cpu", name="mine")
except KeyboardInterrupt:
    pass
ours = dict(model.trainer.model.model[28:31].named_parameters())
assert with_gradient == ours.keys(), ours.keys() - with_gradient
groups = model.trainer.optimizer.param_groups
group = {weight: group for group in groups for weight in group["params"]}
assert sum(len(g["params"]) for g in groups) == len(list(model.trainer.model.parameters()))
for name, decays in {"A_log": False, "D": False, "in_proj.weight": True}.items():
    own = group[ours[f"29.blocks.0.mamba.{name}"]]
    assert (own["weight_decay"] > 0) == own.get("use_muon", False) == decays

# The script that Ultralytics starts for each GPU. It would install cloudpickle to write it.
import pickle, shutil
from ultralytics.utils.dist import generate_ddp_file
sys.modules["cloudpickle"], os.environ["ULTRALYTICS_SKIP_REQUIREMENTS_CHECKS"] = pickle, "1"
arguments = dict(model="yolov8n-mine.yaml", data="toy.yaml", epochs=1, imgsz=64, plots=False)
parent = type(model.trainer)(overrides=arguments | {"name": "worker", "device": "cpu"})
parent.callbacks = YOLO("yolov8n-mine.yaml").callbacks  # all that a launching trainer has
shutil.copy(generate_ddp_file(parent), "worker.py")
"""

RESUME = """
from ultralytics import YOLO
import lcbhd, numpy, torch

lcbhd.yolo.register()
first = YOLO("my runs/detect/mine/weights/last.pt")
before = first.model.model[29].position.weight.clone()
first.train(resume=True)
assert first.trainer.start_epoch == 1
assert not torch.equal(YOLO(first.trainer.last).model.model[29].position.weight, before)
best = YOLO("my runs/detect/mine/weights/best.pt")
for layer, kind in zip(best.model.model[28:31], ["HDBSNet", "SLMamba", "CBAM"]):
    assert isinstance(layer, getattr(lcbhd.nn, kind))
assert best.val(plots=False).nt_per_class.sum() > 0
(found,) = best.predict(numpy.full((50, 90, 3), 99, numpy.uint8), conf=1e-6)
assert len(found.boxes) and found.boxes.data.isfinite().all()
"""


@pytest.mark.slow
def test_the_stock_trainer_trains_resumes_validates_and_predicts(user, yolo_folder, tmp_path):
    shutil.copytree(yolo_folder, tmp_path / "my data/toy")
    names = (yolo_folder / "classes.txt").read_text().splitlines()
    data = {"path": "toy", "train": "images", "val": "images", "names": names}
    YAML.save(tmp_path / "toy.yaml", data)
    YAML.save(tmp_path / "yolov8-mine.yaml", network())
    log = user(TRAIN)
    assert "lcbhd.nn.sl_mamba.SLMamba" in log and "GFLOPs" in log and "1/2" in log
    assert "Resuming training" in user(RESUME)
    assert "1 epochs completed" in user((tmp_path / "worker.py").read_text())


OUR_COMMANDS = """
import logging, pathlib
{first}
logger = logging.getLogger("ultralytics")
settings = pathlib.Path("config/Ultralytics/settings.json")
before = settings.read_bytes()
import lcbhd.yolo
from ultralytics.utils import TQDM

print("<ours>")
lcbhd.yolo.build_model("lcb-net-n", 3)
run = lcbhd.train("yolov8n", lcbhd.data.scenes(10, size=64), epochs=1, steps=1, batch=2, imgsz=64)
lcbhd.Detector.load(run.weights)
pathlib.Path("broken.png").write_text("no image")
try:
    lcbhd.predict(run.weights, "broken.png")
except lcbhd.UserError:
    pass
print("</ours>")
assert settings.read_bytes() == before
assert (logger.level, logger.disabled) == ({level}, False)
assert [handler.level for handler in logger.handlers] == [logging.INFO]
assert TQDM([]).disable == ({level} > logging.INFO)
"""


@pytest.mark.parametrize(
    ("first", "level"),
    [("", 20), ("from ultralytics.utils import LOGGER; LOGGER.setLevel(25)", 25)],
)
def test_our_commands_are_quiet_and_leave_ultralytics_as_it_was(user, first, level, tmp_path):
    printed = user(OUR_COMMANDS.format(first=first, level=level), XDG_CACHE_HOME=str(tmp_path))
    assert "<ours>\n</ours>" in printed and (first or printed.startswith("<ours>"))


def test_a_setting_changed_before_register_is_kept(user, tmp_path):
    code = "import lcbhd.yolo, ultralytics as u; u.settings['sync'] = False; lcbhd.yolo.register()"
    user(code, XDG_CACHE_HOME=str(tmp_path))
    saved = json.loads((tmp_path / "config/Ultralytics/settings.json").read_text())
    assert saved["sync"] is False and saved["runs_dir"] == str(tmp_path / "my runs")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not find its folders by HOME")
@pytest.mark.slow
def test_training_and_predicting_need_no_writable_home(user, yolo_folder, tmp_path):
    (tmp_path / "home").touch()  # nothing can be made below a file, even by root
    folders = ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "YOLO_CONFIG_DIR", "MPLCONFIGDIR")
    code = f"""import lcbhd
run = lcbhd.train("lcb-net-n", {str(yolo_folder)!r}, epochs=1, steps=1, batch=2, imgsz=64)
lcbhd.predict(run.weights, {str(yolo_folder / "images")!r}, "found")
"""
    variables = dict.fromkeys(folders, str(tmp_path / "home/none"))
    # As in a shared installation, Numba may not keep its cache beside the package.
    user(code, NUMBA_CACHE_LOCATOR_CLASSES="UserWideCacheLocator", **variables)
    assert json.loads((tmp_path / "found/detections.json").read_text())


@pytest.mark.skipif(sys.platform != "linux", reason="sets Linux's cache folder")
def test_a_read_only_cache_lends_its_weights_to_a_writable_one(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (cache_folder() / "yolov8n.pt").write_text("weights")
    monkeypatch.setattr(os, "access", lambda *_: False)  # root can write despite chmod
    (cache_folder() / "new").touch()
    assert (cache_folder() / "yolov8n.pt").read_text() == "weights"
    assert [file.name for file in (tmp_path / "lcbhd").iterdir()] == ["yolov8n.pt"]
