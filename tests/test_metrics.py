import json
import shutil

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from lcbhd import UserError, evaluate
from lcbhd.data import Sample, load, scenes
from lcbhd.detections import Detections, centre_form
from lcbhd.metrics import calibrate, coco_scores, squared_errors
from lcbhd.metrics.coco import FIGURES


def truth_as_results(dataset):
    return [
        row
        for s in dataset.samples
        for row in Detections(s.boxes, np.ones(len(s.boxes)), s.labels).to_coco(
            int(s.name[:-4]), s.name, dataset.class_ids
        )
    ]


def score(dataset, rows, tmp_path, **options):
    (tmp_path / "results.json").write_text(json.dumps(rows), encoding="utf-8-sig")
    return evaluate(dataset, pred=tmp_path / "results.json", **options)


@pytest.mark.parametrize("seed", range(3))
def test_matches_pycocotools(seed, tmp_path):
    dataset, rng = scenes(12, 256, object_size=(8, 150), seed=seed), np.random.default_rng(seed)
    exact = truth_as_results(dataset)
    rows = [
        {
            "image_id": row["image_id"],
            "category_id": row["category_id"] if rng.random() < 0.8 else 1,
            "bbox": np.abs(row["bbox"] + rng.normal(0, 3, 4)).tolist(),
            "score": rng.random(),
        }
        for row in exact * 3 + exact[:1] * 150
    ]
    ours, truth = score(dataset, rows, tmp_path, split="all"), COCO()
    truth.dataset = {
        "images": [{"id": i} for i in range(1, 13)],
        "categories": [{"id": i} for i in (1, 2, 3)],
        "annotations": [
            row | {"id": i, "iscrowd": 0, "area": row["bbox"][2] * row["bbox"][3]}
            for i, row in enumerate(exact, 1)
        ],
    }
    truth.createIndex()
    theirs = COCOeval(truth, truth.loadRes(rows), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    expected = [None if value < 0 else 100 * value for value in theirs.stats[:9]]
    assert [ours[name] for name in FIGURES] == pytest.approx(expected, abs=1e-3)
    assert np.mean([c["AP"] for c in ours["classes"].values()]) == pytest.approx(
        ours["AP"], abs=1e-3
    )


def test_real_detections_score_as_pycocotools_scored_them(real_data):
    truth = json.loads((real_data / "evaluator/coco_truth.json").read_text())
    results = json.loads((real_data / "evaluator/coco_results.json").read_text())

    def columns(rows, image):
        table = np.array(
            [
                [*r["bbox"], r.get("score", 1), r["category_id"]]
                for r in rows
                if r["image_id"] == image
            ]
        ).reshape(-1, 6)
        table[:, 2:4] += table[:, :2]
        return table[:, :4], table[:, 4], table[:, 5].astype(int) - 1

    ids = [image["id"] for image in truth["images"]]
    samples = [Sample("", None, 0, 0, *columns(truth["annotations"], i)[::2]) for i in ids]
    scores = coco_scores(samples, [Detections(*columns(results, i)) for i in ids], "0123456789")
    assert [scores[name] for name in FIGURES[:3]] == pytest.approx(
        [8.2798, 17.3824, 7.2253], abs=1e-3
    )


def test_truth_scores_100_and_nothing_scores_0(yolo_folder, tmp_path):
    scores = score(yolo_folder, truth_as_results(load(yolo_folder)), tmp_path)
    assert (scores["AP"], scores["APl"], scores["split"], scores["images"]) == (
        100,
        None,
        "all",
        20,
    )
    assert score(yolo_folder, [], tmp_path)["AP"] == 0


@pytest.mark.parametrize(
    "change, message",
    [
        ({"category_id": 3}, "category_id 3 is not one of 0 to 2"),
        ({"file_name": "other.png"}, "no image 'other.png'"),
        ({"file_name": "negatives/0001.png"}, "no image 'negatives/0001.png'"),
        ({"bbox": [1, 2, 3]}, "expected image_id"),
        ({"score": None}, "expected image_id"),
    ],
)
def test_bad_detections_are_named(yolo_folder, tmp_path, change, message):
    rows = truth_as_results(load(yolo_folder))
    rows[1] |= change
    with pytest.raises(UserError, match=f"detection 2: .*{message}"):
        score(yolo_folder, rows, tmp_path)


def test_calibration_recovers_a_known_factor():
    covariance = np.diag([0.1, 0.2, 0.1, 0.3])
    truth, noisy = scenes(300).samples, scenes(300, label_noise=covariance).samples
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


def test_a_file_name_that_splits_share_means_the_scored_one(yolo_folder, tmp_path):
    for split in ("train", "val"):
        shutil.copytree(yolo_folder, tmp_path / "both" / split)
    rows = truth_as_results(load(yolo_folder))
    assert score(tmp_path / "both", rows, tmp_path)["AP"] == 100
    with pytest.raises(UserError, match="several images '0001.png'"):
        score(tmp_path / "both", rows, tmp_path, split="all")
