"""`Detector` takes images as people have them, and its options do what they say."""

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_iou
from torchvision.transforms.functional import pil_to_tensor, to_tensor

import lcbhd
from lcbhd import Detector, UserError
from lcbhd.cli import main
from lcbhd.detections import Detections
from lcbhd.drawing import annotate
from lcbhd.files import read_json
from lcbhd.models.weights import Card

IMAGE = lcbhd.data.scenes(9, size=64).samples[3].image()[:48] // 2 + 40  # far from 0 and 255
GREY = np.ascontiguousarray(IMAGE[..., 1])


@pytest.fixture(scope="module")
def detector(learnt):
    return Detector.load(learnt.run.weights)


def same(found, other):
    assert len(found) == len(other) > 0
    np.testing.assert_allclose(np.sort(found.boxes, 0), np.sort(other.boxes, 0), atol=1e-3)
    np.testing.assert_allclose(found.scores, other.scores, atol=1e-5)


FORMS = {
    "pil": Image.fromarray,
    "pil rgba": lambda x: Image.fromarray(x).convert("RGBA"),
    "rgba": lambda x: np.dstack([x, np.full_like(GREY, 255)]),
    "byte tensor": pil_to_tensor,
    "unit tensor": to_tensor,
    "bfloat16 bytes": lambda x: torch.from_numpy(x).bfloat16(),
    "unit floats": lambda x: x / 255,
    "float bytes": lambda x: x.astype(np.float32),
    "from opencv": lambda x: cv2.cvtColor(x, cv2.COLOR_RGB2BGR)[..., ::-1],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_image_gives_the_same_boxes(detector, form):
    image = Image.fromarray(IMAGE) if form == "byte tensor" else IMAGE
    same(detector(FORMS[form](image)), detector(IMAGE))


def test_grey_images_paths_lists_and_batches(detector, tmp_path):
    Image.fromarray(GREY).save(file := tmp_path / "grey.png")
    wanted = detector(np.dstack([GREY] * 3))
    several = detector([GREY, GREY[..., None], to_tensor(GREY), file, str(file), Image.open(file)])
    assert len(several) == 6 and detector([]) == []
    for found in [*several, *detector(torch.stack([to_tensor(GREY)] * 2))]:
        same(found, wanted)


@pytest.mark.parametrize("bad", [None, 5, np.zeros((0, 9, 3)), np.zeros((9, 9, 7)), "a.mp4", "no"])
def test_what_is_no_image_is_refused(detector, bad):
    with pytest.raises(UserError):
        detector(bad)


def test_predict_takes_images_in_memory_and_several_paths(learnt, tmp_path):
    def read(source, name):
        rows = read_json(
            lcbhd.predict(learnt.run.folder, source, tmp_path / name) / "detections.json"
        )
        return [*dict.fromkeys(row["file_name"] for row in rows)], rows[0]["bbox"]

    for name in "ab":
        (tmp_path / name).mkdir()
        Image.fromarray(IMAGE).save(tmp_path / name / "x.png")
    names, box = read([tmp_path / "a/x.png", tmp_path / "b", tmp_path / "a"], "files")
    assert names == ["a/x.png", "b/x.png"]
    assert read([to_tensor(IMAGE), IMAGE], "memory") == (["0001.png", "0002.png"], box)


@pytest.mark.parametrize("times", [1, 4])  # whole, and in tiles
def test_conf_and_classes_only_leave_boxes_out(detector, times):
    image = np.tile(IMAGE, (times, times, 1))
    every = detector(image)
    conf, label = float(every.scores[3]), int(every.labels[0])
    same(detector(image, conf=conf), every.above(conf))
    for asked in (label, [f" {detector.card.classes[label].upper()}"]):
        same(detector(image, classes=asked), every[every.labels == label])
    same(detector(image), every)


@pytest.mark.parametrize("name", ["yolov8n", "faster-rcnn"])
def test_iou_is_the_most_that_two_boxes_overlap(name):
    switches = {"depth": 18, "width": 16, "proposals": 50} if "rcnn" in name else {}
    model = lcbhd.models.framework(name).build_model(name, 1, **switches).eval()
    getattr(model, "start_small", lambda: None)()
    detector = Detector(model, Card(name, switches, ["a"], [1], 128))

    def overlap(**options):
        boxes = torch.from_numpy(detector(IMAGE, **options).boxes)
        inner = boxes[(boxes > 0).all(1) & (boxes[:, 2] < 64) & (boxes[:, 3] < 48)]  # not clipped
        return box_iou(inner, inner).fill_diagonal_(0).max()

    usual = overlap()
    assert overlap(iou=0.1) <= 0.1 < usual and overlap() == usual


def test_imgsz_is_what_the_network_sees_and_far_from_training_ends_calibration(detector):
    shapes = []
    with detector.model.register_forward_pre_hook(lambda _, x: shapes.append(x[0].shape[2:])):
        near, far = detector(IMAGE, imgsz=80), detector(np.tile(IMAGE, (4, 4, 1)), imgsz=128)
    assert shapes == [(64, 96), (96, 128)]
    assert near.calibration is not None and far.calibration is None


@pytest.mark.parametrize(
    "option",
    [{"conf": 25}, {"conf": "x"}, {"iou": np.nan}, {"imgsz": 10**5}, {"imgsz": (64, 64)}]
    + [{"classes": asked} for asked in ("unicorn", [], [99])],
)
def test_a_bad_option_is_named(detector, option):
    with pytest.raises(UserError, match=next(iter(option))[:5].rstrip("e")):
        detector(IMAGE, **option)


def test_eval_with_options_scores_what_predict_wrote(learnt, tmp_path):
    weights, data, name = str(learnt.run.folder), learnt.data, learnt.run.plan["classes"][0]
    options = ["--iou", "0.3", "--imgsz", "96", "--classes", name, "--out", str(tmp_path / "o")]
    assert main(["predict", weights, str(data / "images"), *options]) == 0
    assert {row["category"] for row in read_json(tmp_path / "o/detections.json")} == {name}
    shared = {"split": "val", "classes": name, "conf": 0.1}
    direct = lcbhd.evaluate(data, weights, iou=0.3, imgsz=96, **shared)
    stored = lcbhd.evaluate(data, pred=tmp_path / "o", **shared)
    assert [*direct["classes"]] == [name] and stored["AP"] == pytest.approx(direct["AP"], abs=0.01)
    assert 0 < direct["AP"] != lcbhd.evaluate(data, weights, classes=name)["AP"]


def test_a_label_looks_the_same_on_any_ground():
    found = Detections(np.array([[100.0, 100, 140, 130]]), np.array([0.9]), np.array([0]))
    grounds = np.random.default_rng(0).integers(0, 256, (2, 400, 640, 3), np.uint8)
    first, second = (np.array(annotate(x, found, ["truck"]))[82:96, 100:150] for x in grounds)
    assert (first == second).all() and np.ptp(first.mean(2)) > 120
