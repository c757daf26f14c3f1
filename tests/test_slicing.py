import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.optimize import linear_sum_assignment
from ultralytics.utils.nms import non_max_suppression

import lcbhd
from lcbhd import UserError
from lcbhd.detections import TO_CORNERS, Detections
from lcbhd.models import weights
from lcbhd.slicing import sliced
from lcbhd.yolo import inference

SIDE = 128


class Oracle:
    """Knows the truth, and reports the part of each object that a slice shows.

    A "image" holds each pixel's own coordinates, which tell where a slice came from.
    """

    def __init__(self, boxes, labels=None, jitter=0.0, finest_only=False):
        self.boxes, self.jitter, self.finest_only = np.array(boxes, float), jitter, finest_only
        self.labels = np.zeros(len(boxes), int) if labels is None else labels
        self.rng, self.pixels = np.random.default_rng(0), 0

    def __call__(self, views):
        for view in views:
            self.pixels += SIDE**2  # a network sees every slice at one size
            corner, size = np.tile(view[0, 0], 2), np.tile(view.shape[1::-1], 2)
            parts = (self.boxes - corner).clip(0, size)
            seen = (parts[:, 2:] - parts[:, :2] > 2).all(1)
            seen &= size.max() <= SIDE or not self.finest_only
            parts = (parts + self.rng.uniform(-self.jitter, self.jitter, parts.shape)).clip(0, size)
            covariance = np.arange(1, len(parts) + 1)[:, None, None] * np.eye(4)
            scores = self.rng.uniform(0.5, 1, len(parts))
            yield Detections(parts, scores, self.labels, covariance)[seen]

    def run(self, width=700, height=450):
        return sliced(self, np.dstack(np.meshgrid(range(width), range(height))), SIDE)

    def assert_finds_each_once(self):
        found = self.run()
        assert len(found) == len(self.boxes) and (np.diff(found.scores) <= 0).all()
        errors = np.abs(self.boxes[:, None] - found.boxes).max(2)
        true, order = linear_sum_assignment(errors + 99 * (self.labels[:, None] != found.labels))
        assert errors[true, order].max() <= self.jitter + 1e-9
        assert np.array_equal(found.labels[order], self.labels)
        return found[order]


def scattered(rng, count, shortest, longest):
    sides = np.exp(rng.uniform(np.log(shortest), np.log(longest), (count, 2)))
    low = rng.random((count, 2)) * ([700, 450] - sides)
    return np.hstack([low, low + sides])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("jitter", [0, 0.7])
def test_small_objects_come_back_once_and_whole_with_their_covariance(seed, jitter):
    rng = np.random.default_rng(seed)
    oracle = Oracle(scattered(rng, 300, 6, 22), rng.integers(3, size=300), jitter)
    found = oracle.assert_finds_each_once()
    assert np.allclose(found.covariance, np.arange(1, 301)[:, None, None] * np.eye(4))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("finest_only", [False, True], ids=["seen whole", "seen in pieces"])
def test_objects_of_any_size_come_back_once_and_whole(seed, finest_only):
    rng = np.random.default_rng(seed)
    labels = np.arange(40) % (
        40 if finest_only else 20
    )  # pieces cannot tell crossing objects apart
    oracle = Oracle(scattered(rng, 40, 8, 400), labels, 0.5, finest_only)
    assert np.linalg.eigvalsh(oracle.assert_finds_each_once().covariance).min() > 0


def test_close_neighbours_stay_apart_along_every_seam():
    """Cars in a row, each overlapping the next at an IoU of 0.5, and small boxes in a large one."""
    row = np.arange(0, 680, 6)[:, None] * [1, 0, 1, 0] + [0, 95, 18, 113]
    Oracle([*row, [50, 60, 400, 200]], jitter=0.3).assert_finds_each_once()


def test_a_joined_box_takes_each_edges_variance_from_the_slice_that_saw_it():
    def detect(views):
        for left, right, variance in [(20, 128, 1), (0, 100, 9), (0, 0, 0)]:
            rows = [[left, 10, right, 50]], [0.9], [0], [variance * np.eye(4)]
            yield Detections(*map(np.array, rows))[: int(right > 0)]

    found = sliced(detect, np.zeros((100, 224, 3)), SIDE)
    assert found.boxes.tolist() == [[20, 10, 196, 50]]
    edges = TO_CORNERS @ found.covariance[0] @ TO_CORNERS.T
    assert (edges[0, 0], edges[2, 2], edges[0, 2]) == pytest.approx((1.25, 11.25, 0))


@pytest.mark.parametrize("width, height", [(129, 1), (5, 1000), (1300, 1300)])
def test_the_work_goes_by_area_and_an_empty_picture_gives_nothing(width, height):
    oracle = Oracle(np.zeros((0, 4)))
    assert len(oracle.run(width, height)) == 0
    assert oracle.pixels < 2 * (max(width, SIDE) + SIDE) * (max(height, SIDE) + SIDE)


def test_a_real_model_sliced_from_python_and_to_files(tmp_path):
    model = lcbhd.yolo.build_model("yolov8n", 1, box_loss="bdl")
    model.start_small()
    card = weights.Card("yolov8n", {"box_loss": "bdl"}, ["a"], [1], 64)
    file = lcbhd.Detector(model, replace(card, covariance_scale=2.0)).save(tmp_path)
    detector = lcbhd.Detector.load(file, "cpu")
    image = np.random.default_rng(0).integers(256, size=(150, 200, 3), dtype=np.uint8)
    for plain, same in zip(*(vars(detector(image, n)).values() for n in (None, 200)), strict=True):
        assert len(plain) and np.array_equal(plain, same)
    Image.fromarray(image).save(tmp_path / "7.png")
    out = lcbhd.predict(file, tmp_path / "7.png", tmp_path / "out", 0, "cpu", slice=64)
    rows = json.loads((out / "detections.json").read_text())
    expected = detector(image, slice=64).to_coco(7, "7.png", [1], detector.card.classes)
    assert [row | {"folder": ""} for row in rows] == [row | {"folder": ""} for row in expected]
    assert len(rows) > len(detector(image)) and rows[0]["calibration"] == [2, 2]
    with pytest.raises(UserError, match="32 or more"):
        lcbhd.predict(file, tmp_path / "7.png", tmp_path / "never", slice=0)
    assert not (tmp_path / "never").exists()


@pytest.mark.parametrize("cells", [0, 100, 900])
def test_nms_class_by_class_keeps_what_ultralytics_keeps(cells):
    outputs = torch.cat([10 + 50 * torch.rand(4, cells), torch.rand(5, cells) ** 9])
    corners, scores, labels, kept = inference._suppress(outputs)
    (rows,), (theirs,) = non_max_suppression(
        outputs[None].clone(), inference.LOWEST_SCORE, inference.NMS_IOU,
        multi_label=True, max_det=9999, return_idxs=True,
    )  # fmt: skip
    torch.testing.assert_close(torch.column_stack([corners, scores, labels]), rows)
    assert kept.tolist() == theirs.flatten().tolist()
