import contextlib
import io
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from ultralytics.engine.validator import BaseValidator
from ultralytics.utils.metrics import ap_per_class, box_iou

from lcbhd import UserError, evaluate, metrics, predict
from lcbhd.data import Dataset, Sample, load
from lcbhd.detections import Detections, coco_boxes, results
from lcbhd.evaluation import describe
from lcbhd.metrics.matching import in_ignored

CLASSES = ["a", "b", "c", "absent"]
every_protocol = pytest.mark.parametrize("protocol", metrics.PROTOCOLS)


def truth_as_results(dataset):
    return [
        row
        for s in dataset.samples
        for row in perfect(s).to_coco(int(s.name[:-4]), s.name, dataset.class_ids)
    ]


def perfect(sample):
    return Detections(sample.boxes, np.ones(len(sample.boxes)), sample.labels)


def score(dataset, rows, tmp_path, **options):
    (tmp_path / "results.json").write_text(json.dumps(rows), encoding="utf-8-sig")
    return evaluate(dataset, pred=tmp_path / "results.json", **options)


def random_boxes(rng, count, longest=130):
    """On a coarse grid, so that IoUs tie, and IoUs and areas fall on the protocols' limits."""
    low, sides = rng.integers(0, 20, (count, 2)), rng.uniform(1, longest / 4, (count, 1))
    sides = np.ceil(sides ** rng.random((count, 1)) + rng.integers(0, 2, (count, 2)))
    return 4 * np.hstack([low, low + sides]).astype(np.float32)


def random_case(seed, awkward=True):
    """Some images have no objects, some no detections, and some more than a cap."""
    rng, samples, found = np.random.default_rng(seed), [], []
    for image in rng.permutation(9).tolist():
        count, crowds = rng.choice([0, 3, 25]), rng.integers(3) * awkward
        sample = Sample(
            f"{image}.jpg", None, 250, 250, random_boxes(rng, count), rng.integers(3, size=count),
            crowds=random_boxes(rng, crowds, 600), crowd_labels=rng.integers(3, size=crowds),
            id=image + 1,
        )  # fmt: skip
        sample.areas = coco_boxes(sample.boxes)[:, 2:].prod(1) * rng.choice([1, 0.6], count)
        copies, strays = rng.choice([0, 1, 3]), rng.choice([0, 10, 450 if awkward else 100])
        boxes = np.vstack([*[sample.boxes] * copies, random_boxes(rng, strays)])
        boxes[:, 2:] += (
            rng.integers(0, 4, (len(boxes), 2)) if awkward else 3 * rng.random((len(boxes), 2))
        )
        labels = np.concatenate([*[sample.labels] * copies, rng.integers(4, size=strays)])
        scores = rng.random(len(boxes)).round(1 if awkward else 12)
        samples.append(sample)
        found.append(Detections(boxes, scores, labels)[np.argsort(-scores, kind="stable")])
    return samples, found


def by_pycocotools(samples, found, caps, sides):
    truth, annotations = COCO(), []
    for s in samples:
        columns = (
            np.vstack([s.boxes, s.crowds]),
            [*s.labels, *s.crowd_labels],
            [*s.areas, *[0] * len(s.crowds)],
        )
        annotations += [
            {"image_id": s.id, "bbox": box, "category_id": c, "area": a, "iscrowd": a == 0}
            for box, c, a in zip(coco_boxes(columns[0]).tolist(), *columns[1:], strict=True)
        ]
    truth.dataset = {
        "images": [{"id": s.id} for s in samples],
        "categories": [{"id": i} for i in range(4)],
        "annotations": [row | {"id": i} for i, row in enumerate(annotations, 1)],
    }
    rows = [r for s, d in zip(samples, found, strict=True) for r in d.to_coco(s.id, "", range(4))]
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        theirs = COCOeval(truth, truth.loadRes(rows), "bbox")
        theirs.params.maxDets, theirs.params.areaRng = (
            caps,
            np.square([(0, 1e5), *sides.values()]).tolist(),
        )
        theirs.evaluate(), theirs.accumulate()
    precision, recall = theirs.eval["precision"][..., -1], theirs.eval["recall"]
    tables = {"AP": precision[..., 0], "AP50": precision[0, ..., 0], "AP75": precision[5, ..., 0]}
    tables |= {f"AR{cap}": recall[..., 0, i] for i, cap in enumerate(caps)}
    tables |= {name: precision[:, :, i, 0] for i, name in enumerate(CLASSES)}
    for i, name in enumerate(sides, 1):
        tables |= {f"AP{name}": precision[..., i], f"AR{name}": recall[..., i, -1]}
    return {key: 100 * t[t >= 0].mean() if (t >= 0).any() else None for key, t in tables.items()}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "protocol, caps, sides",
    [
        ("coco", [1, 10, 100], {"s": (0, 32), "m": (32, 96), "l": (96, 1e5)}),
        ("aitod", [1, 100, 1500], {"vt": (0, 8), "t": (8, 16), "s": (16, 32), "m": (32, 1e5)}),
    ],
    ids=["coco", "aitod"],
)
def test_matches_pycocotools_with_crowds_ties_and_empty_images(protocol, caps, sides, seed):
    samples, found = random_case(seed)
    ours = metrics.score(samples, found, CLASSES, protocol)
    ours |= {name: figures["AP"] for name, figures in ours["classes"].items()}
    expected = by_pycocotools(samples, found, caps, sides)
    assert expected["AP"] > 0 and expected["absent"] is None
    assert {key: ours[key] for key in expected} == pytest.approx(expected, abs=1e-3)


# (AP, AP50) from `ap_per_class` of Ultralytics 8.4.190, for each seed and for the real detections
BY_TRAPEZIA = {
    0: (8.8194, 12.9279),
    1: (24.5313, 34.5599),
    2: (20.8377, 33.0785),
    3: (24.013, 33.3946),
    4: (35.2427, 53.023),
    5: (27.5883, 39.674),
    "real": (8.0567, 17.2123),
}


def assert_as_ultralytics(samples, found, classes, by_trapezia):
    """The installed version samples the curve as COCO does, and is the same in all else."""
    ours = metrics.score(samples, found, classes, "ultralytics")
    assert (ours["AP"], ours["AP50"]) == pytest.approx(by_trapezia, abs=0.01)
    sampled = replace(metrics.PROTOCOLS["ultralytics"], ap=metrics.PROTOCOLS["coco"].ap)
    with mock.patch.dict(metrics.PROTOCOLS, ultralytics=sampled):
        ours, right = metrics.score(samples, found, classes, "ultralytics"), []
    found = [each[: ours["cap"]] for each in found]
    validator = SimpleNamespace(iouv=torch.linspace(0.5, 0.95, 10))
    for s, d in zip(samples, found, strict=True):
        iou = box_iou(torch.tensor(s.boxes), torch.tensor(d.boxes))
        labels = torch.tensor(d.labels), torch.tensor(s.labels)
        right.append(BaseValidator.match_predictions(validator, *labels, iou).numpy())
    joined, labels = Detections.join(found), np.concatenate([s.labels for s in samples])
    _, _, p, r, _, ap, present, *_ = ap_per_class(
        np.vstack(right), joined.scores, joined.labels, labels
    )
    for key, values in {
        "AP": ap.mean(1),
        "AP50": ap[:, 0],
        "AP75": ap[:, 5],
        "P": p,
        "R": r,
    }.items():
        assert ours[key] == pytest.approx(100 * values.mean(), abs=0.01)
        assert [ours["classes"][classes[c]][key] for c in present] == pytest.approx(
            100 * values, abs=0.01
        )


@pytest.mark.parametrize("seed", range(6))
def test_matches_ultralytics(seed):
    assert_as_ultralytics(*random_case(seed, awkward=False), CLASSES, BY_TRAPEZIA[seed])


def test_real_detections_score_as_ultralytics_scores_them(real_data):
    dataset = load(real_data / "evaluator/coco_truth.json")
    found = results.read(real_data / "evaluator/coco_results.json", dataset, dataset.samples)
    assert_as_ultralytics(dataset.samples, found, dataset.classes, BY_TRAPEZIA["real"])


@pytest.mark.parametrize(
    "protocol, data, pred",
    [
        ("coco", "coco_truth.json", "coco_results.json"),
        ("aitod", "coco_truth.json", "coco_results.json"),
        ("aitod", "coco_truth.json", "results"),
        ("visdrone", ".", "results"),
    ],
)
def test_real_detections_score_as_the_official_tools_scored_them(real_data, protocol, data, pred):
    folder = real_data / "evaluator"
    expected = json.loads((folder / "expected.json").read_text())[protocol]
    ours = evaluate(folder / data, pred=folder / pred, protocol=protocol)
    assert (ours["images"], ours["cap"]) == (183, expected["max_dets"][-1])
    for name, value in expected.pop("AP_per_class", {}).items():
        assert ours["classes"][name]["AP"] == pytest.approx(value, abs=1e-3)
    for key in (key for key in expected if key[:2] in ("AP", "AR")):
        size = {"": "", "verytiny": "vt"}.get(key.partition("_")[2], key[3:4])
        assert ours[key.partition("_")[0] + size] == pytest.approx(expected[key], abs=1e-3), key
    if protocol == "visdrone":
        left = 41297 - ours["ignored"]["detections"]
        assert left == expected["detections_outside_ignored_regions"]


@every_protocol
def test_truth_scores_full_marks_with_ignored_regions_and_crowds(protocol):
    samples, _ = random_case(0)
    for sample in samples:
        sample.ignored = np.array([[0, 0, 30, 30]], np.float32)
    scores = metrics.score(samples, [perfect(s) for s in samples], CLASSES, protocol)
    assert scores["AP"] == (99.5 if protocol == "ultralytics" else 100)
    assert scores["P"] == scores["R"] == 100 and set(scores["classes"]["absent"].values()) == {None}
    assert scores["ignored"]["objects"] == scores["ignored"]["detections"] > 0
    assert "9 ignored regions" in describe(scores | {"dataset": "", "split": ""})


@every_protocol
@pytest.mark.parametrize("kind", ["ignored", "crowds"])
def test_a_detection_in_an_ignored_region_or_a_crowd_is_no_mistake(protocol, kind):
    samples, found = random_case(1, awkward=False)
    place = {kind: np.array([[300, 300, 400, 400]], np.float32)}
    place["crowd_labels"] = np.zeros(int(kind == "crowds"), int)
    marked = [replace(s, width=400, height=400, **place) for s in samples]
    extra = Detections(np.array([[310.0, 310, 330, 330]] * 2), np.ones(2), np.zeros(2, int))
    more = [Detections.join([extra, each]) for each in found]
    before, after, unmarked = (
        metrics.score(*case, CLASSES, protocol)
        for case in ((marked, found), (marked, more), (samples, more))
    )
    same = ["AP", "P", "R", "classes"] if kind == "crowds" else before.keys() - {"ignored"}
    assert all(before[key] == after[key] for key in same) and unmarked["AP"] < before["AP"]


@pytest.mark.parametrize("seed", range(5))
def test_ignored_regions_count_as_painted_pixels(seed):
    rng, mask = np.random.default_rng(seed), np.zeros((101, 121))  # pixels count from 1
    regions, boxes = (
        random_boxes(rng, 12, 300),
        random_boxes(rng, 300) + rng.integers(0, 8, (300, 1)) / 2,
    )
    for x, y, w, h in coco_boxes(regions).clip(1).astype(int):
        mask[y : y + h + 1, x : x + w + 1] = 1
    pixels = (coco_boxes(boxes) + 0.5).clip(1).astype(int)
    expected = [
        mask[y + 1 : y + h + 1, x + 1 : x + w + 1].sum() >= w * h / 2 for x, y, w, h in pixels
    ]
    sample = Sample("", None, 120, 100, boxes, None, regions)
    assert in_ignored(boxes, sample).tolist() == expected and 0 < sum(expected) < 300


@pytest.mark.parametrize(
    "protocol, cap, ap",
    [
        ("coco", 100, 1700 / 101),
        ("aitod", 1500, 100),
        ("visdrone", 500, 500 / 6),
        ("ultralytics", 600, 99.5),
    ],
)
def test_a_perfect_detector_of_600_objects_meets_the_cap(protocol, cap, ap):
    boxes = np.arange(600)[:, None] * [10, 0, 10, 0] + [0, 0, 8, 8]
    sample = Sample("", None, 6000, 8, boxes, np.zeros(600, int))
    scores = metrics.score([sample], [perfect(sample)], ["a"], protocol)
    assert (scores["cap"], scores["over_cap"]) == (cap, max(600 - cap, 0))
    assert scores["AP"] == pytest.approx(ap, abs=1e-3)


def crowded(count=600, classes=3):
    boxes = np.arange(count)[:, None] * [10.0, 0, 10, 0] + [0, 0, 8, 8]
    sample = Sample("0.png", None, 10 * count, 80, boxes, np.arange(count) % classes, id=1)
    sample.areas = np.full(count, 64)
    return sample


def text_of(scores):
    return describe({"dataset": "d", "split": "all"} | scores)


@pytest.mark.parametrize("default, usual", [("coco", 100), ("visdrone", 500), ("aitod", 1500)])
def test_by_default_a_perfect_detector_of_a_crowded_image_scores_100(default, usual, tmp_path):
    sample = crowded(4800)
    dataset = Dataset("d", "coco", CLASSES, [0, 1, 2, 3], [sample], {}, protocol=default)
    rows = perfect(sample).to_coco(1, "", dataset.class_ids)
    scores, named = (score(dataset, rows, tmp_path, protocol=name) for name in (None, default))
    assert (scores["AP"], scores["AR"], scores["R"], scores["usual_cap"]) == (100, 100, 100, usual)
    assert f"at most {scores['cap']} " in describe(scores) and scores["cap"] in (1600, 4800)
    assert f"usual cap of {usual}" in describe(scores) and "lowers AP" not in describe(scores)
    assert named["cap"] == usual and named["lost_AP"] == pytest.approx(100 - named["AP"], abs=1e-3)
    assert f"lowers AP by {100 - named['AP']:.1f}" in describe(named)


def test_false_positives_take_no_objects_place_in_a_crowded_image():
    sample, rng = crowded(), np.random.default_rng(0)
    boxes = np.vstack([sample.boxes + rng.random((600, 4)), sample.boxes + [0, 40, 0, 40]])
    found = Detections(boxes, rng.random(1200), np.tile(sample.labels, 2))
    ours = metrics.score([sample], [found], CLASSES)
    theirs = by_pycocotools([sample], [found], [1, 100, 9999], {"s": (0, 32)})
    theirs["AR"] = theirs["AR9999"]
    for key in ("AP", "AP50", "APs", "AR1", "AR100", "AR", "ARs"):
        assert ours[key] == pytest.approx(theirs[key], abs=1e-3)


@every_protocol
@pytest.mark.parametrize("seed", range(3))
def test_the_default_is_the_named_protocol_where_the_ground_truth_fits(protocol, seed):
    case = *random_case(seed), CLASSES
    assert metrics.score(*case, default=protocol) == metrics.score(*case, protocol)


@every_protocol
@pytest.mark.parametrize("chunk", [1, 100, 700])
def test_matching_in_chunks_changes_no_figure(protocol, chunk, monkeypatch):
    samples, found = random_case(chunk)
    whole = metrics.score(samples, found, CLASSES, protocol)
    monkeypatch.setattr(metrics.evaluator, "CHUNK", chunk)
    assert metrics.score(samples, found, CLASSES, protocol) == whole and whole["AP"] > 0


def test_a_cap_that_cuts_only_false_positives_gets_no_note():
    sample = crowded(100, 1)
    faint = Detections(sample.boxes + [0, 40, 0, 40], np.full(100, 0.01), sample.labels)
    scores = metrics.score([sample], [Detections.join([perfect(sample), faint])], CLASSES)
    assert (scores["cap"], scores["over_cap"], scores["lost_AP"]) == (100, 100, 0)
    assert "cap" not in text_of(scores)


@pytest.fixture
def drone(tmp_path):
    """Two images, and a folder of result files that holds their truth."""
    boxes, labels = np.array([[10, 10, 30, 40], [50, 5, 58, 9]], np.float32), np.array([0, 9])
    samples = [
        Sample(f"{n}.jpg", None, 99, 99, boxes, labels, id=i) for n, i in (("a", 7), ("b", 1))
    ]
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text("10,10,20,30,0.9,1,-1,-1\n50,5,8,4,0.8,10,-1,-1\n")
    return Dataset(
        "drone", "visdrone", [*"ABCDEFGHIJ"], [*range(1, 11)], samples, {}, protocol="visdrone"
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff10,10,20,30,0.9,1,-1,-1,\r\n\r\n,,,,,,,\r\n50, 5, 8, 4, 8E-01, 10.0, -1, -1,",
        "10,10,20,30,1,1,0,0\n50,5,8,4,1,10,0,0\n0,0,5,5,0,0,0,0\n0,0,5,5,0,11,0,0",
    ],
    ids=["spreadsheet", "label file"],
)
def test_result_files_as_people_save_them(drone, tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode())
    scores = evaluate(drone, pred=tmp_path)
    assert (scores["protocol"], scores["AP"], scores["AR500"]) == ("visdrone", 100, 100)


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("a.txt", "\n1,1,5,5,0.9,0,-1,-1", "a.txt, line 2: category_id 0 is not one of 1 to 10"),
        ("a.txt", "1,1,5,5,0.9,11,-1,-1", "category_id 11 is not"),
        ("a.txt", "1,1,-5,5,0.9,1,-1,-1", "line 1: a negative width"),
        ("a.txt", "0 0.5 0.5 0.1 0.1 0.9", "line 1: expected left,top"),
        ("c.txt", "", "no image 'c'"),
        ("old/a.txt", "", "a second result file"),
    ],
)
def test_bad_result_files_are_named(drone, tmp_path, name, text, message):
    (tmp_path / "old").mkdir()
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        evaluate(drone, pred=tmp_path)


def test_missing_and_unsorted_result_files_are_noted(drone, tmp_path, capsys):
    (tmp_path / "b.txt").unlink()
    (tmp_path / "a.txt").write_text("70,70,9,9,0.1,1,-1,-1\n10,10,20,30,0.9,1,-1,-1")
    scores, notes = evaluate(drone, pred=tmp_path), capsys.readouterr().err
    assert (scores["AR1"], scores["AR10"], scores["AP"]) == (0, 25, 25)
    assert "nothing for 1 of the 2 images" in notes and "not in order of score" in notes
    assert evaluate(drone, pred=tmp_path, protocol="coco")["AR1"] == 25


def test_image_ids_are_the_label_files_own(drone, tmp_path):
    drone.samples[1].boxes = drone.samples[1].boxes + 20
    rows = [row for s in drone.samples for row in perfect(s).to_coco(s.id, "", drone.class_ids)]
    assert score(drone, rows, tmp_path)["AP"] == 100
    with pytest.raises(UserError, match="no image 2"):
        score(drone, [rows[0] | {"image_id": 2}], tmp_path)


def test_problems_are_noted_only_by_whoever_loads_the_data(yolo_folder, tmp_path, capsys):
    folder = shutil.copytree(yolo_folder, tmp_path / "data")
    (folder / "labels/0001.txt").write_text("0 0.5 0.5 0 0.1")
    for data, notes in ((folder, 1), (load(folder), 0)):
        score(data, [], tmp_path)
        assert capsys.readouterr().err.count("Left out") == notes


def test_scoring_a_file_loads_no_framework(yolo_folder, tmp_path):
    (tmp_path / "detections.json").write_text(json.dumps(truth_as_results(load(yolo_folder))))
    code = (
        "import sys, lcbhd; assert lcbhd.evaluate(sys.argv[1], pred=sys.argv[2])['AP'] == 100;"
        "assert not {'torch', 'ultralytics', 'mmdet', 'scipy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code, yolo_folder, tmp_path], check=True)


def test_scores_stored_by_version_0_1_can_be_described():
    old = {"dataset": "d", "split": "val", "protocol": "coco", "cap": 100, "images": 3}
    assert describe(old | {"AP": 45.56, "APl": None}).endswith("and class\nAP 45.6  APl -")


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


def test_a_file_name_that_splits_share_means_the_scored_one(yolo_folder, tmp_path):
    for split in ("train", "val"):
        shutil.copytree(yolo_folder, tmp_path / "both" / split)
    rows = truth_as_results(load(yolo_folder))
    assert score(tmp_path / "both", rows, tmp_path)["AP"] == 100
    with pytest.raises(UserError, match="several images '0001.png'"):
        score(tmp_path / "both", rows, tmp_path, split="all")


def predicted(folder, samples, ids, names, tmp_path, **extra):
    """GroundTruth, in the form that `predict` writes."""
    rows = [
        row | extra
        for s in samples
        for row in perfect(s).to_coco(1, s.source.relative_to(folder).as_posix(), ids, names)
    ]
    (tmp_path / "found.json").write_text(json.dumps(rows))
    return tmp_path / "found.json"


def test_class_names_come_before_numbers(yolo_folder, tmp_path, capsys):
    samples = load(yolo_folder).samples
    pred = predicted(yolo_folder, samples, [2, 7, 0], ["car", "tank", "plane"], tmp_path)
    assert evaluate(yolo_folder, pred=pred)["AP"] == 100
    pred = predicted(yolo_folder, samples, [0, 1, 2], ["car", "boat", "plane"], tmp_path)
    classes = evaluate(yolo_folder, pred=pred)["classes"]
    assert [classes[name]["AP"] for name in ("car", "tank", "plane")] == [100, 0, 100]
    assert "lacks: 'boat'" in capsys.readouterr().err


def test_a_mask_in_the_datasets_folder_is_passed_over(yolo_folder, tmp_path):
    root = shutil.copytree(yolo_folder, tmp_path / "toy")
    pred = predicted(root, load(root).samples, [0, 1, 2], None, tmp_path)
    rows = json.loads(pred.read_text())
    pred.write_text(json.dumps([*rows, rows[0] | {"file_name": "masks/a.png"}]))
    with pytest.raises(UserError, match="no image 'masks/a.png'"):
        evaluate(root, pred=pred)
    (root / "masks").mkdir()
    shutil.copy(root / "images/0001.png", root / "masks/a.png")
    assert evaluate(root, pred=pred)["AP"] == 100


def test_results_for_another_split_are_not_scored_as_this_ones(yolo_folder, run, tmp_path):
    for split in ("train", "val", "test"):
        shutil.copytree(yolo_folder, tmp_path / "toy" / split)
    shutil.copy(yolo_folder / "classes.txt", tmp_path / "toy")
    out = predict(run.weights, tmp_path / "toy/test/images/0001.png", tmp_path / "out")
    with pytest.raises(UserError, match="Add --split test"):
        evaluate(tmp_path / "toy", pred=out)
    assert evaluate(tmp_path / "toy", pred=out, split="test")["images"] == 20


def test_ids_from_another_list_of_images_are_refused(real_data):
    with pytest.raises(UserError, match="up to 183, but VisDrone has 365"):
        evaluate(real_data / "visdrone-sample", pred=real_data / "evaluator/coco_results.json")


@every_protocol
def test_a_detection_that_is_inside_out_matches_nothing(protocol):
    sample = Sample("a", None, 64, 64, np.array([[10.0, 10, 20, 20]]), np.array([0]))
    found = Detections(np.array([[20.0, 10, 10, 20]]), np.array([0.9]), np.array([0]))
    assert metrics.score([sample], [found], ["a"], protocol)["AP"] == 0
