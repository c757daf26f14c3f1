import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from scipy.stats import chi2

import lcbhd
from lcbhd import Detector, UserError
from lcbhd.data import Sample, scenes
from lcbhd.detections import LEVELS, TO_CORNERS, Detections, centre_form
from lcbhd.drawing import annotate
from lcbhd.evaluation import describe
from lcbhd.metrics import calibrate, coverage, squared_errors
from lcbhd.models import weights

CARD = weights.Card("lcb-net-n", {}, ["a"], [1], 64)


def heavy_tailed(seed, images, shared=False):
    """Ten objects an image. Errors are Student's t, with one scale an object, or an image."""
    rng, samples, found = np.random.default_rng(seed), [], []
    truth, labels = (
        np.arange(10)[:, None] * [200.0, 0, 200, 0] + [0, 0, 150, 150],
        np.zeros(10, int),
    )
    for image in range(images):
        errors = rng.normal(size=(10, 4)) * np.sqrt(4 / rng.chisquare(4, (1 if shared else 10, 1)))
        samples.append(Sample(f"{image}.png", None, 2000, 150, truth, labels))
        raw = np.tile(np.eye(4) / 4, (10, 1, 1))
        found.append(Detections(truth + errors @ TO_CORNERS.T, np.ones(10), labels, raw))
    return samples, found


def with_factors(found, card):
    factors = np.tile([card.covariance_scale_50, card.covariance_scale], (10, 1))
    return [replace(d, calibration=factors) for d in found]


def test_the_limits_are_those_of_chi_squared():
    assert list(LEVELS.values()) == pytest.approx(chi2.ppf(list(LEVELS), df=4))


def test_calibration_recovers_a_known_factor():
    covariance = np.diag([0.1, 0.2, 0.1, 0.3])
    truth, noisy = scenes(150).samples, scenes(150, label_noise=covariance).samples
    found = [
        Detections(s.boxes, np.ones(n), s.labels, np.tile(covariance / 4, (n, 1, 1)))
        for s in noisy
        for n in [len(s.boxes)]
    ]
    assert calibrate(truth, found) == pytest.approx(4, rel=0.08)
    assert calibrate(truth[:1], found[:1]) is None


def test_a_true_box_is_matched_once_and_by_class():
    box = np.array([[0, 0, 10, 10]], np.float32)
    boxes = box + np.array([[0] * 4, [1, 0, 1, 0], [0] * 4], np.float32)
    found = Detections(
        boxes, np.array([0.9, 0.8, 0.7]), np.array([1, 0, 0]), np.eye(4)[None].repeat(3, 0) / 4
    )
    assert centre_form(boxes)[1].tolist() == [6, 5, 10, 10]
    assert squared_errors([Sample("", None, 20, 20, box, np.array([0]))], [found]).tolist() == [4]


def test_each_level_is_right_on_new_images_although_the_tails_are_heavy():
    tune, (samples, found) = heavy_tailed(0, 300), heavy_tailed(1, 300)
    detector = Detector(None, CARD).calibrated(*tune)
    report = coverage(samples, with_factors(found, detector.card))
    assert report["raw"] == coverage(samples, found)["raw"] and report["matched"] == 3000
    for level in (50, 90):
        assert report["calibrated"][str(level)]["percent"] == pytest.approx(level, abs=3)
        assert report["raw"][str(level)]["percent"] < level - 30
    again = detector.calibrated(tune[0], with_factors(tune[1], detector.card))
    assert again.card.covariance_scale_50 == pytest.approx(detector.card.covariance_scale_50)
    assert detector.card.covariance_scale > 1.5 * detector.card.covariance_scale_50


def test_the_interval_is_binomial_unless_an_images_errors_go_together():
    def width_over_binomial(shared):
        held = coverage(*heavy_tailed(0, 200, shared))["raw"]["90"]
        share = held["percent"] / 100
        return np.ptp(held["interval"]) / (392 * np.sqrt(share * (1 - share) / 2000))

    assert width_over_binomial(False) == pytest.approx(1, abs=0.15)
    assert width_over_binomial(True) > 1.3


@pytest.mark.parametrize("images, enough", [(1, False), (2, False), (9, False), (10, True)])
def test_an_interval_and_a_calibration_need_ten_images(images, enough):
    assert bool(coverage(*heavy_tailed(0, images))["raw"]["90"]["interval"]) == enough
    assert bool(calibrate(*heavy_tailed(0, images))) == enough


def test_too_few_objects_change_nothing_and_no_covariance_is_a_mistake(capsys):
    detector, (samples, found) = Detector(None, CARD), heavy_tailed(0, 1)
    assert detector.calibrated(samples, found).card == detector.calibrated([]).card == CARD
    assert "covariances stay raw" in capsys.readouterr().err
    with pytest.raises(UserError, match="box_loss=bdl"):
        detector.calibrated(samples, [replace(found[0], raw_covariance=None)])


def test_a_results_file_keeps_raw_and_calibrated_coverage(tmp_path, capsys):
    samples, found = heavy_tailed(0, 20)
    found = with_factors(found, replace(CARD, covariance_scale=9.0, covariance_scale_50=5.0))
    dataset, file = lcbhd.data.Dataset("d", "", ["a"], [1], samples, {}), tmp_path / "r.json"
    rows = [row for image, each in enumerate(found) for row in each.to_coco(image, "", [1])]
    file.write_text(json.dumps(rows))
    scores = lcbhd.evaluate(dataset, pred=file)
    assert scores["coverage"] == coverage(samples, found)
    assert "calibrated: the 50% region holds" in describe(scores)
    rows[3]["covariance"] = np.zeros((4, 4)).tolist()
    file.write_text(json.dumps(rows))
    assert lcbhd.evaluate(dataset, pred=file).keys() == scores.keys() - {"coverage"}
    assert "Left out every covariance" in capsys.readouterr().err


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A weights file as version 0.1 wrote them, with every box scoring about a half."""
    torch.manual_seed(0)
    model, path = (
        lcbhd.yolo.build_model("yolov8n", 3, box_loss="bdl"),
        tmp_path_factory.mktemp("w") / "w",
    )
    for branch in model.model[-1].cv3:
        branch[2].bias.data.zero_()
    entries = {"model": "yolov8n", "switches": {"box_loss": "bdl"}, "classes": scenes(5).classes}
    entries |= {"class_ids": [0, 1, 2], "imgsz": 64, "covariance_scale": 2.5, "lcbhd_format": 1}
    save_file(model.state_dict(), path, {key: json.dumps(value) for key, value in entries.items()})
    return path


def test_released_weights_open_recalibrate_and_save(released, tmp_path):
    detector, image = Detector.load(released, "cpu"), scenes(5).samples[0].image()
    before = detector(image)
    assert len(before) and np.allclose(before.limits(), list(LEVELS.values()))
    mended = detector.calibrated(*heavy_tailed(0, 20))
    after = Detector.load(mended.save(tmp_path), "cpu")(image)
    assert np.array_equal(after.boxes, before.boxes)
    assert np.allclose(after.covariance / mended.card.covariance_scale, before.covariance / 2.5)
    assert np.allclose(after.calibration[:, 0], mended.card.covariance_scale_50)
    with safe_open(tmp_path / weights.FILE_NAME, "pt") as new, safe_open(released, "pt") as old:
        assert new.metadata().keys() - old.metadata().keys() == {
            "class_map",
            "covariance_scale_50",
            "extensions",
            "scale",
            "trained_on",
        }
        assert new.metadata()["lcbhd_format"] == "1" and new.keys() == old.keys()


def test_classes_matched_by_name_keep_their_covariance(released):
    dataset = scenes(5)
    outputs = Detector.load(released, "cpu").on_samples(dataset.samples)
    for sample, found in zip(dataset.samples, outputs, strict=True):  # its last class is the truth
        sample.boxes = found.boxes[found.labels == 2]
        sample.labels = np.zeros(len(sample.boxes), int)
    dataset = replace(dataset, classes=dataset.classes[2:], class_ids=[1])
    scores = lcbhd.evaluate(dataset, released, split="all", device="cpu")
    assert scores["AP"] == 100 and scores["coverage"]["calibrated"]["90"]["percent"] == 100


def test_a_damaged_picture_is_named_and_costs_no_other_result(released, yolo_folder, tmp_path):
    folder = shutil.copytree(yolo_folder / "images", tmp_path / "in")
    (folder / "0002.png").write_bytes((folder / "0002.png").read_bytes()[:300])
    with pytest.raises(UserError, match=r"(?s)0002.png.*the other 19 images"):
        lcbhd.predict(released, folder, tmp_path / "out", conf=1, device="cpu")
    rows = json.loads((tmp_path / "out/detections.json").read_text())
    assert {row["image_id"] for row in rows} == {1, *range(3, 21)}


def test_the_halo_reaches_as_far_as_each_region_and_leaves_the_object_clear():
    covariance, factors = np.diag([16.0, 1, 36, 1])[None] / 4, np.array([[1.0, 4]])
    found = Detections(
        np.array([[300.0, 300, 340, 340]]), np.ones(1), np.zeros(1, int), covariance, factors
    )
    row = np.array(annotate(np.zeros((640, 640, 3), np.uint8), found, ["a"]))[320, :, 2]
    half, most = (
        round(5 * np.sqrt(chi2.ppf(level, 4) * k)) for level, k in ((0.5, 0.25), (0.9, 1))
    )
    assert np.flatnonzero(row)[[0, -1]].tolist() == [300 - most, 340 + most]
    assert row[340 + half] > row[341 + half] > 0 and not row[303:338].any()
