"""Weights know their scale. A stand-in for the network finds white squares of one size only."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

import lcbhd
from lcbhd.data import Sample
from lcbhd.data.images import resize
from lcbhd.detections import Detections
from lcbhd.metrics import score
from lcbhd.models import weights
from lcbhd.models.scale import Scale
from lcbhd.recipes import RECIPES

SCALE = Scale(zoom=0.5, one_factor=False, longest=256, largest=16)
CARD = weights.Card("lcbhd-n", {}, ["a"], [1], 128, 2.0, scale=SCALE)


@pytest.fixture
def seen(monkeypatch):
    """The sizes at which the network sees its images."""
    sizes = []

    def detect(_, images, imgsz, *options):
        for image in images:
            sizes.append((small := resize(image, imgsz)).shape[:2])
            stats = cv2.connectedComponentsWithStats((small[..., 0] > 127).astype(np.uint8))[2]
            stats = stats[1:][(stats[1:, 2:4].max(1) >= 8) & (stats[1:, 2:4].max(1) <= 18)]
            boxes = np.c_[stats[:, :2], stats[:, :2] + stats[:, 2:4]] * len(image) / len(small)
            count = len(boxes)
            yield Detections(
                boxes, np.full(count, 0.9), np.zeros(count, int), np.tile(np.eye(4), (count, 1, 1))
            )

    monkeypatch.setattr(lcbhd.yolo, "detect", detect)
    return sizes


def squares(width, height, side, seed=0):
    rng, image = np.random.default_rng(seed), np.zeros((height, width, 3), np.uint8)
    grid = np.mgrid[: width - 3 * side : 3 * side, : height - 3 * side : 3 * side].reshape(2, -1).T
    low = (grid + rng.integers(side, size=grid.shape))[:: max(len(grid) // 400, 1)]
    for x, y in low:
        image[y : y + side, x : x + side] = 255
    return Sample("a", image, width, height, np.c_[low, low + side] * 1.0, np.zeros(len(low), int))


def assert_finds_each_once(sample, found):
    assert len(found) == len(sample.boxes) and score([sample], [found], ["a"])["AP50"] == 100


@pytest.mark.parametrize("model", ["lcbhd-n", "lcb-net-n"])
@pytest.mark.parametrize("size", [(400, 300), (2100, 900), (200, 5000), (4200, 4100)], ids=str)
def test_a_large_image_is_tiled_at_the_training_scale(model, size, seen, capsys):
    sample = squares(*size, side=24)
    found = lcbhd.Detector(None, replace(CARD, model=model))(sample.source)
    assert_finds_each_once(sample, found)
    assert found.calibration is not None and "scale of the training" in capsys.readouterr().err
    assert np.max(seen) <= (1280 if model == "lcbhd-n" else 128)
    if model == "lcbhd-n":  # thin margins, and a coarse level
        assert np.prod(seen, 1).sum() < 1.6 * np.prod(size) / 4 + 128**2


@pytest.mark.parametrize(("times", "one_factor"), [(8, False), (2, False), (1.4, True)])
def test_the_same_view_in_more_pixels_is_seen_whole(times, one_factor, seen, capsys):
    sample = squares(int(256 * times), int(192 * times), side=int(30 * times))
    card = replace(CARD, scale=replace(SCALE, one_factor=one_factor))
    assert_finds_each_once(sample, lcbhd.Detector(None, card)(sample.source))
    assert "resized whole" in capsys.readouterr().err


def test_a_familiar_image_is_resized_as_in_training_and_in_silence(seen, capsys):
    images = [np.zeros((side // 2, side, 3), np.uint8) for side in (100, 100, 250)]
    for one_factor in (False, True):
        card = replace(CARD, scale=replace(SCALE, one_factor=one_factor))
        assert len([*lcbhd.Detector(None, card).stream(images)]) == 3
    assert [width for _, width in seen] == [128, 128, 128, 50, 50, 125]
    assert not capsys.readouterr().err


def test_slices_of_another_scale_are_not_called_calibrated(seen):
    detector, image = lcbhd.Detector(None, CARD), squares(900, 900, side=20).source
    assert detector(image, slice=256).calibration is not None
    assert len(found := detector(image, slice=160)) and found.calibration is None


def test_weights_without_a_scale_shrink_the_image_and_say_so_once(seen, capsys):
    detector = lcbhd.Detector(None, replace(CARD, scale=None))
    assert not any(len(detector(squares(2000, 1000, side=24).source)) for _ in "12")
    assert seen == [(64, 128)] * 2 and capsys.readouterr().err.count("--slice") == 1


def test_a_run_stores_its_scale(run):
    assert weights.read(run.weights)[0].scale.zoom == 1
    samples = [squares(side, 200, side=20) for side in (256, 512, 1024)]
    assert Scale.of(samples, RECIPES["short"]) == Scale(0.5, False, 1024, 20)
    assert Scale.of(samples, replace(RECIPES["short"], zoom=2)) == Scale(2, True, 1024, 40)
