"""Other programs get what we detect: ONNX Runtime, text files, supervision and TensorBoard."""

import shutil
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from scipy.spatial.distance import cdist

import lcbhd
from lcbhd import Detector, UserError, metrics
from lcbhd.cli import main
from lcbhd.data.images import resize
from lcbhd.detections import Detections, text_files
from lcbhd.exporting import operators
from lcbhd.models.weights import Card

SCENE = lcbhd.data.scenes(9, size=64).samples[3].image()


def run_file(session, image):
    return Detections(*session.run(None, {"image": np.ascontiguousarray(image)}))


def assert_alike(found, wanted):
    """For the boxes with clear scores, in any order."""
    assert (np.diff(found.scores) <= 0).all()
    wanted = wanted[:20].above(0.02)
    rows = cdist(*(np.c_[x.boxes, 100 * x.scores, 100 * x.labels] for x in (wanted, found))).argmin(
        1
    )
    assert len(wanted) and found.boxes[rows] == pytest.approx(wanted.boxes, abs=0.3)
    assert found.scores[rows] == pytest.approx(wanted.scores, abs=0.01)
    if wanted.covariance is not None:
        ours, theirs = (np.einsum("nii->ni", x.covariance) for x in (found[rows], wanted))
        assert ours == pytest.approx(theirs, rel=0.05)


@pytest.fixture(scope="module")
def home(learnt, tmp_path_factory):
    """The files that the manual's examples name."""
    folder = tmp_path_factory.mktemp("home")
    shutil.copytree(learnt.run.folder, folder / "runs/mine")
    Image.fromarray(SCENE).save(folder / "image.jpg", quality=95)
    assert main(["export", str(folder / "runs/mine"), "--out", str(folder / "mine.onnx")]) == 0
    return folder


@pytest.mark.parametrize("seed", range(12))
def test_resizing_is_opencvs_to_within_a_level(seed):
    draws = np.random.default_rng(seed)
    image = draws.integers(0, 256, (*draws.integers(1, 400, 2), 3), np.uint8)
    session = onnxruntime.InferenceSession(operators.before(160, 1.0, np.inf).SerializeToString())
    batch, wanted = session.run(None, {"image": image})[0], resize(image, 160)
    pixels, (height, width) = (255 * batch[0].transpose(1, 2, 0)).round(), wanted.shape[:2]
    assert pixels.shape == (height + -height % 32, width + -width % 32, 3)
    assert abs(pixels[:height, :width] - wanted).max() <= 1
    assert (pixels[height:] == 114).all() and (pixels[:, width:] == 114).all()


@pytest.mark.parametrize("zoom", [0.417, 0.445, 0.5, 1.341])
def test_one_factor_rounds_as_it_does_here(zoom):
    session = onnxruntime.InferenceSession(operators.before(64, zoom, 0).SerializeToString())
    for side in (100, 301, 500, 1500):
        _, size, ratio = session.run(None, {"image": np.zeros((7, side, 3), np.uint8)})
        assert size[0] / ratio[0] == pytest.approx(round(side * zoom))


def test_onnx_runtime_detects_as_we_do_at_any_size(home, learnt):
    session, detector = (
        onnxruntime.InferenceSession(home / "mine.onnx"),
        Detector.load(home / "runs/mine"),
    )
    for image in (SCENE, SCENE[:37], SCENE[:, 9:], np.tile(SCENE, (3, 5, 1))):
        assert_alike(run_file(session, image), detector(image))
    assert run_file(session, SCENE[:1, :1]).boxes.shape[1] == 4
    data = lcbhd.data.load(learnt.data)
    samples = data.split("val")
    both = [run_file(session, s.image()) for s in samples], detector.on_samples(samples)
    theirs, ours = (metrics.score(samples, found, data.classes)["AP"] for found in both)
    assert ours > 5 and theirs == pytest.approx(ours, abs=0.01)
    assert sys.prefix.encode() not in (home / "mine.onnx").read_bytes()


def test_the_manuals_onnx_example_runs_without_torch(home):
    page = (lcbhd.files.shipped("docs") / "exporting.md").read_text(encoding="utf-8")
    code = (
        page.split("```python")[-1].split("```")[0]
        + "import sys; assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=home, capture_output=True, check=True)
    detector = Detector.load(home / "runs/mine", conf=0.25)
    names = [detector.card.classes[label] for label in detector(home / "image.jpg").labels]
    assert names and done.stdout.decode().startswith(str(names))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hd-bsnet-yolo11n", "yolov8n"])
def test_other_yolos_and_the_options_are_exported(learnt, tmp_path, name):
    run = lcbhd.train(name, learnt.data, tmp_path, recipe="scenes", epochs=4, imgsz=64, lr0=0.006)
    options = {"iou": 0.4, "imgsz": 80, "views": 2, "classes": [0, 2], "conf": 0.01}
    session = onnxruntime.InferenceSession(lcbhd.export(run.folder, **options))
    for image in (SCENE, SCENE[:41]):
        assert_alike(found := run_file(session, image), Detector.load(run.folder, **options)(image))
        assert found.scores.min() >= 0.01 and 1 not in found.labels and found.covariance is None


@pytest.mark.slow
def test_a_file_may_find_nothing(home, tmp_path):
    file = lcbhd.export(home / "runs/mine", tmp_path / "a.onnx", conf=1)
    assert run_file(onnxruntime.InferenceSession(file), SCENE).covariance.shape == (0, 4, 4)


@pytest.mark.slow
def test_a_block_that_holds_for_one_size_is_refused(tmp_path, own_registry):
    class BySize(torch.nn.Module):
        def forward(self, x):
            return x + 9 if x.shape[2] > x.shape[3] else x

    lcbhd.register_block("by-size", lambda channels: BySize())
    model = lcbhd.yolo.build_model("yolov8n", 1, context="by-size")
    switches = {"context": "by-size"}
    card = Card(
        "yolov8n", switches, ["a"], [1], 64, extensions=lcbhd.models.extensions.describe(switches)
    )
    with pytest.raises(UserError, match="cannot be exported"):
        lcbhd.export(Detector(model, card).save(tmp_path))
    assert not [*tmp_path.glob("*.onnx")]


def test_a_scan_is_refused_by_name_and_no_file_is_replaced(run, home):
    with pytest.raises(UserError, match="lcb-net-n has Mamba's selective scan"):
        lcbhd.export(run.folder)
    for out in ("mine.onnx", "runs/mine/weights.safetensors"):
        with pytest.raises(UserError, match="a new file"):
            lcbhd.export(home / "runs/mine", home / out)


def test_text_files_hold_what_the_json_does(learnt, tmp_path):
    out = tmp_path / "out"
    words = ["predict", str(learnt.run.folder), str(learnt.data / "images"), "--out", str(out)]
    assert main([*words, "--format", "yolo", "visdrone"]) == 0
    score = partial(lcbhd.evaluate, learnt.data, protocol="visdrone")
    ours, theirs = score(pred=out), score(pred=out / "visdrone")
    assert ours["AP"] > 5 and all(theirs[key] == ours[key] for key in ("AP", "AP50", "AR500"))
    shutil.copytree(learnt.data / "images", tmp_path / "new/images")
    for name in ("labels", "classes.txt"):
        shutil.move(out / name, tmp_path / "new")
    labelled, detector = lcbhd.data.load(tmp_path / "new"), Detector.load(learnt.run.folder)
    assert labelled.classes == detector.card.classes
    for sample in labelled.samples[:20]:
        found = detector(sample, conf=0.25)
        assert sample.boxes == pytest.approx(found.boxes, abs=1e-3)
        assert sample.labels.tolist() == found.labels.tolist()


def test_visdrones_classes_get_its_numbers_and_no_file_is_shared():
    found = Detections(np.array([[1.0, 2, 4, 8]]), np.array([0.5]), np.array([1]))
    assert text_files.visdrone(found, ["van", "Car"], [0, 1]) == "1.0,2.0,3.0,6.0,0.5,4,-1,-1\n"
    with pytest.raises(UserError, match="a.jpg, A.png"):
        text_files.require_own_names("yolo", ["a.jpg", "b.jpg", "A.png"])


def test_the_manuals_lines_for_supervision_and_heat_maps(home, example, monkeypatch):
    monkeypatch.chdir(home)
    names = example("exporting.md", "supervision")
    sides = names["found"].boxes[:, 2:] - names["found"].boxes[:, :2]
    assert len(sides) and names["detections"].box_area == pytest.approx(sides.prod(1))
    assert (names["sv"].BoxAnnotator().annotate(SCENE.copy(), names["detections"]) != SCENE).any()
    assert example("figures.md", "explain")["heat"].shape == (64, 64)


def test_the_manuals_line_for_tensorboard(yolo_folder, tiny, example, tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    monkeypatch.chdir(tmp_path)
    shutil.copytree(yolo_folder, "my-data")
    train = partial(lcbhd.train, "yolov8n", out="run", recipe="laptop", **tiny)
    example("training.md", "SummaryWriter", lcbhd=SimpleNamespace(train=train))
    history = lcbhd.files.read_json(tmp_path / "run/metrics.json")["history"]
    events = EventAccumulator("logs").Reload().Scalars("lr")
    assert [event.value for event in events] == pytest.approx([row["lr"] for row in history])
