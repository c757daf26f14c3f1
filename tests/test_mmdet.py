import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torchvision.models import resnet18, resnet50

import lcbhd
from lcbhd import UserError, recipes
from lcbhd.data import Sample
from lcbhd.data.crops import CropDataset
from lcbhd.mmdet import build_model, detect, operators
from lcbhd.mmdet.model import CONFIGS
from lcbhd.mmdet.trainer import TrainingSet, _schedule
from lcbhd.models import weights
from lcbhd.training.starting_weights import initialise

SMALL = {"depth": 18, "width": 16, "proposals": 8}
STEPS = {"recipe": "scenes", "epochs": 2, "steps": 1, "imgsz": 64, "rois": 8, "device": "cpu"}
slow = pytest.mark.slow


def from_config(path):
    from mmdet.registry import MODELS
    from mmengine import Config, DefaultScope

    with DefaultScope.overwrite_default_scope("mmdet"):
        return MODELS.build(Config.fromfile(path).model)


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("name", "switches"),
    [
        ("hd-bsnet-faster-rcnn", SMALL),
        *(
            pytest.param(prefix + base, {"proposals": 8}, marks=slow)
            for base in ("faster-rcnn", "cascade-rcnn", "detectors")
            for prefix in ("", "hd-bsnet-")
        ),
    ],
)
def test_an_rcnn_trains_resumes_and_predicts(name, switches, yolo_folder, tmp_path):
    def die_in_second_epoch(history):
        if len(history) == 2:
            raise Killed

    data, options = lcbhd.data.scenes(5, 64), STEPS | switches | {"tune_every": 0}
    with pytest.raises(Killed):
        lcbhd.train(name, data, tmp_path / "run", on_epoch=die_in_second_epoch, **options)
    epochs = []
    run = lcbhd.train(name, data, tmp_path / "run", resume=True, on_epoch=epochs.append)
    assert len(epochs) == 1 and [row["epoch"] for row in run.metrics["history"]] == [1, 2]
    if switches is SMALL:
        unbroken = weights.read(lcbhd.train(name, data, tmp_path / "whole", **options).weights)[1]
        torch.testing.assert_close(weights.read(run.weights)[1], unbroken, rtol=0, atol=0)
    out = lcbhd.predict(run.weights, yolo_folder / "images/0005.png", tmp_path / "out")
    assert lcbhd.evaluate(data, pred=out / "detections.json")["images"]
    for shape in ((1, 1, 3), (20, 300, 3)):
        found = lcbhd.Detector.load(run.weights)(np.full(shape, 99, np.uint8))
        assert (np.diff(found.scores) <= 0).all() and (found.boxes <= shape[1::-1] * 2).all()
    assert len(found)
    run.weights.unlink()  # up to 500 MB


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("faster-rcnn", "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"),
        pytest.param("cascade-rcnn", "cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py", marks=slow),
        pytest.param("detectors", "detectors/detectors_cascade-rcnn_r50_1x_coco.py", marks=slow),
    ],
)
def test_all_switches_off_is_mmdets_own_network(name, file):
    ours = build_model(f"hd-bsnet-{name}", hdpm=False, bsmm=False, pmfm=False).eval()
    stock = from_config(CONFIGS / file).eval()
    stock.load_state_dict(ours.state_dict())
    image = torch.randn(1, 3, 128, 128).contiguous(memory_format=torch.channels_last)
    with torch.no_grad():
        outputs = [model.rpn_head(model.extract_feat(image)) for model in (ours, stock)]
    torch.testing.assert_close(*outputs, rtol=0, atol=0)
    assert repr(ours.rpn_head.prior_generator) == repr(stock.rpn_head.prior_generator)


@slow
def test_detectors_starts_with_features_of_ordinary_size():
    model = build_model("detectors", 3, width=16).eval()
    with torch.no_grad():
        assert all(0 < x.std() < 10 for x in model.extract_feat(torch.randn(1, 3, 128, 128)))


def test_the_block_adds_its_tensors_and_moves_no_other():
    states = []
    for name in ("faster-rcnn", "hd-bsnet-faster-rcnn"):
        torch.manual_seed(0)
        states.append(build_model(name, 3, **SMALL).state_dict())
    plain, refined = states
    torch.testing.assert_close({k: refined[k] for k in plain}, plain, rtol=0, atol=0)
    assert {key.split(".")[0] for key in refined.keys() - plain.keys()} == {"hd_bsnet"}


def test_the_documented_lines_add_the_block_to_a_users_config(tmp_path):
    page = (Path(__file__).parents[1] / "docs/models.md").read_text()
    lines = next(part for part in page.split("```") if "WithHDBSNet" in part and "_base_" in part)
    base = str(CONFIGS / "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py")
    text = lines.removeprefix("python").replace('"my_faster_rcnn.py"', repr(base))
    (tmp_path / "config.py").write_text(text)
    model, image = from_config(tmp_path / "config.py").eval(), torch.randn(1, 3, 64, 64)
    assert sum(p.numel() for p in model.hd_bsnet.parameters()) == pytest.approx(4.707e6, 1e-3)
    with torch.no_grad():
        before = model.neck(model.backbone(image))
        assert all(map(torch.equal, before, model.extract_feat(image)))
        model.hd_bsnet.rezero.fill_(0.5)
        after = model.extract_feat(image)
    assert [torch.equal(*pair) for pair in zip(before, after, strict=True)] == [False] + [True] * 4


@pytest.mark.parametrize(
    ("name", "depth", "resnet"),
    [("faster-rcnn", 18, resnet18), pytest.param("detectors", 50, resnet50, marks=slow)],
)
def test_imagenet_weights_give_torchvisions_features(name, depth, resnet, tmp_path, monkeypatch):
    original, asked = resnet().eval(), []
    save_file(original.state_dict(), tmp_path / "resnet")
    monkeypatch.setattr(
        "lcbhd.models.hub.imagenet_file", lambda name: asked.append(name) or tmp_path / "resnet"
    )
    model, image = build_model(name, 3, depth=depth, width=16).eval(), torch.randn(1, 3, 96, 96)
    initialise(model, name, "imagenet", lcbhd.data.scenes(1))
    assert asked == [f"resnet{depth}.tv_in1k"] and len(model.backbones()) == 1 + (depth == 50)
    with torch.no_grad():
        expected = torch.nn.Sequential(*list(original.children())[:-2])(image)
        for backbone in model.backbones().values():
            torch.testing.assert_close(backbone(image)[-1], expected, rtol=1e-3, atol=0.05)


def test_the_papers_recipes(tmp_path, monkeypatch):
    for protocol, epochs, imgsz, anchors, drops in (
        ("aitod", 36, 800, 4, [24, 33]),
        ("visdrone", 12, 1280, 6, [8, 11]),
    ):
        recipe, switches = recipes.for_rcnn("paper", protocol, None)
        assert (recipe.epochs, recipe.imgsz, switches["anchor_scale"]) == (epochs, imgsz, anchors)
        steps, warmup = _schedule(recipe, epochs * 3000)
        assert steps["milestones"] == [3000 * epoch for epoch in drops] and warmup["end"] == 5000

    start = resnet18().state_dict()
    save_file(start, tmp_path / "resnet")
    monkeypatch.setattr("lcbhd.models.hub.imagenet_file", lambda *_: tmp_path / "resnet")
    options = SMALL | {"epochs": 1, "imgsz": 64, "rois": 8, "init": "imagenet", "recipe": "paper"}
    run = lcbhd.train("faster-rcnn", lcbhd.data.scenes(5, 64), tmp_path / "run", **options)
    end = weights.read(run.weights)[1]
    kept = {"layer1.0.conv1.weight": True, "layer4.0.bn1.running_var": True}
    for key, same in (kept | {"layer2.0.conv1.weight": False}).items():
        assert torch.equal(end[f"backbone.{key}"], start[key]) == same


@pytest.mark.parametrize("crop", [0, 96])
def test_labels_stay_on_their_object(crop):
    image = np.zeros((200, 512, 3), np.uint8)
    image[20:80, 400:490, 0] = 255
    sample = Sample("a", image, 512, 200, np.array([[400.0, 20, 490, 80]]), np.array([0]))
    base = recipes.RCNN_RECIPES["laptop"][0]
    changes = {"crop": crop, "imgsz": 256, "background": 0}
    images = TrainingSet(CropDataset([sample], recipes.fitted(base, True, changes)))
    for _ in range(30):
        item = images[0]
        red = (item["inputs"][0] - item["inputs"][2] > 127).nonzero().flip(1)
        expected = torch.cat([red.amin(0), red.amax(0) + 1]).float()
        torch.testing.assert_close(item["data_samples"].gt_instances.bboxes.tensor[0], expected)


def test_boxes_come_back_in_the_pictures_own_pixels():
    model = build_model("faster-rcnn", 2, **SMALL).eval()
    small = np.random.default_rng(0).integers(0, 255, (48, 128, 3), np.uint8)
    once, thrice = detect(model, [small, small.repeat(3, 0).repeat(3, 1)], 128)
    assert len(once)
    np.testing.assert_allclose(thrice.boxes, 3 * once.boxes, atol=1e-3)


def test_the_supplied_operators_on_cases_worked_by_hand():
    from mmcv import ops

    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 0, 11, 10], [6, 0, 16, 10]])  # IoU 9/11 and 5/15
    assert ops.nms(boxes, torch.tensor([0.5, 0.9, 0.7]), 0.5)[1].tolist() == [1, 2]
    ramp = torch.arange(8.0).expand(1, 1, 8, 8)  # a cell's value is its centre's x, less a half
    pooled = ops.RoIAlign((1, 2), 0.5)(ramp, torch.tensor([[0.0, 4, 4, 12, 12]]))
    assert pooled.flatten().tolist() == [2.5, 4.5]
    x, weight = torch.randn(1, 2, 9, 9), torch.randn(3, 2, 3, 3)
    deformed = operators._deform_conv2d(x, torch.zeros(1, 18, 5, 5), weight, 2, 3, 3, 1, 1)
    torch.testing.assert_close(deformed, F.conv2d(x, weight, None, 2, 3, 3))
    with pytest.raises(UserError, match="not finite"):
        operators._deform_conv2d(x, torch.full((1, 18, 9, 9), torch.nan), weight, 1, 1, 1, 1, 1)
    with pytest.raises(UserError, match="needs a compiled mmcv"):
        operators._absent("softnms")(boxes)


def test_a_compiled_mmcv_is_left_alone(monkeypatch):
    theirs = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("mmcv._ext", None))
    monkeypatch.setitem(sys.modules, "mmcv._ext", theirs)
    monkeypatch.setattr(sys.modules["mmcv.ops.roi_align"], "roi_align", print)
    operators.supply()
    assert sys.modules["mmcv._ext"] is theirs
    assert sys.modules["mmcv.ops.roi_align"].roi_align is print


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("faster-rcnn", {"mamba": True}, "Unknown setting 'mamba'"),
        ("yolov8n", {"anchor_scale": 4}, "Unknown setting 'anchor_scale'"),
        ("yolov8n", {"recipe": "ai-tod"}, "Unknown recipe"),
        ("detectors", {"depth": 18}, "must be 50"),
        ("faster-rcnn", {"width": 30}, "multiple of 4"),
        ("faster-rcnn", {"init": "coco", **SMALL}, "Use --init imagenet"),
        ("faster-rcnn", {"device": "0,1"}, "torchrun"),
    ],
)
def test_mistakes_name_their_fix(name, options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        lcbhd.train(name, lcbhd.data.scenes(5, 64), tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@slow
def test_without_mmdet_a_yolo_trains_and_an_rcnn_names_the_install(tmp_path):
    code = """
import sys
sys.modules.update(dict.fromkeys(["mmdet", "mmcv", "mmengine", "huggingface_hub"]))
from lcbhd import data
from lcbhd import train
from lcbhd.cli import main
train("hd-bsnet-yolo11n", data.scenes(5, 64), epochs=1, steps=1, batch=2, imgsz=64)
sys.exit(main(["train", "faster-rcnn", "--data", "scenes"]))
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert 'pip install ".[mmdet]"' in done.stderr
    assert len(list(tmp_path.glob("runs/*/metrics.json"))) == 1


def test_mixed_precision_leaves_regions_in_float32():
    model, types = build_model("hd-bsnet-cascade-rcnn", 2, rezero=False, **SMALL), set()
    for extractor in model.roi_head.bbox_roi_extractor:
        extractor.roi_layers[0].register_forward_pre_hook(lambda _, x: types.add(x[1].dtype))
    model.rpn_head.bbox_coder.decode = lambda anchors, *_, **__: types.add(anchors.dtype) or anchors
    images = TrainingSet(CropDataset(lcbhd.data.scenes(1).samples, recipes.RCNNRecipe(imgsz=128)))
    batch = model.data_preprocessor({key: [value] for key, value in images[0].items()}, True)
    for sampler in model.roi_head.bbox_sampler:
        sampler.num = 8
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        assert model.parse_losses(model(**batch, mode="loss"))[0].isfinite()
    assert types == {torch.float32}
