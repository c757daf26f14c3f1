"""Other tools' result files, and damaged ones."""

import json
from collections import defaultdict
from contextlib import suppress

import numpy as np
import pytest
import torch
from ultralytics.data.converter import coco80_to_coco91_class
from ultralytics.models.yolo.detect import DetectionValidator

from lcbhd import UserError, evaluate
from lcbhd.data import Dataset, Sample
from lcbhd.detections import Detections

NAMES = ["boat", "buoy", "crane", "gull"]


def harbour(ids=range(4), names=NAMES, present=range(4), images=3):
    """Twelve objects an image, of each class in `present` in turn."""
    boxes = np.arange(12)[:, None] * [20.0, 0, 20, 0] + [0, 0, 15, 15]
    labels = np.resize([*present], 12)
    samples = [Sample(f"p{i}.jpg", None, 250, 50, boxes, labels, id=i) for i in range(images)]
    return Dataset("harbour", "coco", [*names], [*ids], samples, {})


def plain(dataset, numbers, **extra):
    return [
        {"image_id": s.id, "category_id": numbers[label], "bbox": [x, y, 15, 15], "score": 0.9}
        | {key: names[label] for key, names in extra.items()}
        for s in dataset.samples
        for (x, y, *_), label in zip(s.boxes.tolist(), s.labels, strict=True)
    ]


def by_ultralytics(dataset, class_map):
    """Written by Ultralytics' own code."""
    validator = DetectionValidator.__new__(DetectionValidator)
    validator.jdict, validator.class_map = [], class_map
    for s in dataset.samples:
        found = {"bboxes": torch.tensor(s.boxes), "cls": torch.tensor(s.labels)}
        found["conf"] = torch.rand(len(s.boxes))
        validator.pred_to_json(found, {"im_file": s.name})
    return validator.jdict


@pytest.fixture
def scored(tmp_path):
    def call(dataset, rows):
        (tmp_path / "result.json").write_text(json.dumps(rows))
        return evaluate(dataset, pred=tmp_path / "result.json")

    return call


@pytest.mark.parametrize("names", [NAMES, [f" {name.upper()}" for name in NAMES]])
@pytest.mark.parametrize("numbers", [[0, 1, 2, 3], [3, 1, 0, 2], [1, 2, 3, 4]])
def test_sahis_class_names_come_before_its_numbers(scored, names, numbers):
    dataset = harbour(range(5), ["project", *NAMES], range(1, 5))
    rows = plain(dataset, [None, *numbers], category_name=[None, *names])
    assert scored(dataset, rows)["AP"] == 100


def test_sahis_synonyms_do_not_spoil_the_labels_own_numbers(scored, capsys):
    rows = plain(harbour(), range(4), category_name=["ship", *NAMES[1:]])
    assert (
        scored(harbour(), rows)["AP"] == 100 and "no class named 'ship'" in capsys.readouterr().err
    )


@pytest.mark.parametrize("ids", [range(4), range(1, 5), [2, 3, 7, 9]])
@pytest.mark.parametrize("present", [range(4), range(3), [0], [1]])
def test_ultralytics_numbers_classes_from_1(scored, ids, present):
    dataset = harbour(ids, present=present)
    assert scored(dataset, by_ultralytics(dataset, range(1, 5)))["AP"] == 100
    assert scored(dataset, by_ultralytics(dataset, ids))["AP"] == 100  # as its old versions did


def test_ultralytics_numbers_cocos_classes_as_coco_does(scored):
    dataset = harbour(range(80), map(str, range(80)), [0, 2, 15, 56])
    assert scored(dataset, by_ultralytics(dataset, coco80_to_coco91_class()))["AP"] == 100


@pytest.mark.parametrize("ids, numbers", [(range(1, 5), range(4)), ([2, 3, 7, 9], range(1, 5))])
def test_the_only_numbering_that_fits_is_used(scored, capsys, ids, numbers):
    assert scored(harbour(ids), plain(harbour(), numbers))["AP"] == 100
    assert f"its class {numbers[0]} is 'boat'" in capsys.readouterr().err


@pytest.mark.parametrize(
    "numbers, present",
    [([1, 2, 3], range(3)), ([3, 2, 0, 1], range(4)), ([1, 0, 2, 3], range(4)), ([1], [0])],
)
def test_numbers_that_contradict_the_ground_truth_are_refused(scored, tmp_path, numbers, present):
    dataset = harbour(present=present, images=4)
    with pytest.raises(UserError, match=r"would be '\w+', but those .* class 'boat'|'buoy'\. "):
        scored(dataset, plain(dataset, numbers))
    for row in plain(dataset, numbers):
        with (tmp_path / f"p{row['image_id']}.txt").open("a") as file:
            print(*row["bbox"], 0.9, row["category_id"], -1, -1, sep=",", file=file)
    with pytest.raises(UserError, match="does not number the classes as harbour does"):
        evaluate(dataset, pred=tmp_path)


@pytest.mark.parametrize("seed", range(10))
def test_a_poor_model_with_the_labels_numbers_scores_as_with_names(scored, seed):
    rng, dataset = np.random.default_rng(seed), harbour(images=6)
    rows = plain(dataset, range(4))
    for row in rows:
        row["category_id"] = int(rng.choice([row["category_id"], *range(4)]))
    named = [row | {"category": NAMES[row["category_id"]]} for row in rows]
    assert scored(dataset, rows) == scored(dataset, named)


ODD = [None, True, -1, 2, 0.5, 1e308, 10**400, float("nan"), "", "1234", "a\0", "x" * 300, "\udcff"]
ODD += [[], [1, 2], [[1]] * 4, [0, 0, 0, 0], ["1", "2", "3", "4"], {}, {"a": 1}, [1e-320] * 2]
ODD += [np.ones((4, 4)).tolist(), np.triu(np.ones((4, 4))).tolist(), (1e99 * np.eye(4)).tolist()]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(4))
def test_fuzzed_coco_results_give_scores_or_a_message(yolo_folder, tmp_path, seed):
    from lcbhd.data import load
    from lcbhd.detections import results
    from lcbhd.evaluation import report

    rng, dataset, outcomes = np.random.default_rng(seed), load(yolo_folder), defaultdict(int)
    sample, file = dataset.samples[0], tmp_path / "a.json"
    n = len(sample.boxes)
    found = Detections(
        sample.boxes + 0.1,
        np.ones(n),
        sample.labels,
        np.tile(np.eye(4), (n, 1, 1)),
        np.ones((n, 2)),
    )
    for _ in range(150):
        rows = found.to_coco(1, sample.name, [0, 1, 2], [dataset.classes, None][rng.integers(2)])
        key, value = rng.choice([*rows[0], "folder", "category_name"]), ODD[rng.integers(len(ODD))]
        for row in rows[: rng.choice([1, n])]:
            row.pop(key, None) if rng.random() < 0.2 else row.update({key: value})
        text = json.dumps(rng.choice([0, 1], p=[0.95, 0.05]) and [value] or rows)
        file.write_text(text[: rng.integers(len(text))] if rng.random() < 0.05 else text)
        try:
            samples = dataset.samples[:1]
            read = results.read(file, dataset, samples, yolo_folder)
            one = Dataset("d", "yolo", dataset.classes, [0, 1, 2], samples, {})
            outcomes[0 <= report(one, "all", read)["AP"] <= 100] += 1
        except UserError:
            outcomes["message"] += 1
    assert outcomes.keys() == {True, "message"}


@pytest.mark.parametrize("text", ["[" * 10**5, f"[{'9' * 5000}]"], ids=["deep", "long"])
def test_json_that_python_cannot_hold_gets_a_message(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(UserError, match="a.json"):
        evaluate(harbour(), pred=tmp_path / "a.json")


@pytest.mark.parametrize("seed", range(4))
def test_fuzzed_visdrone_results_give_scores_or_a_message(tmp_path, seed):
    rng, scores = np.random.default_rng(seed), []
    pieces = [b"", b",", b"\n", b"\r", b"-", b"e9", b"nan", b"\xff", b"\0", b" ", b".", b"9" * 30]
    for _ in range(100):
        text = bytearray(b"0,0,15,15,0.9,0,-1,-1\n20,0,15,15,0.8,1,-1,-1\n")
        for at in rng.integers(len(text), size=rng.integers(1, 3)):
            text[at : at + rng.integers(3)] = pieces[rng.integers(len(pieces))]
        (tmp_path / "p0.txt").write_bytes(text)
        with suppress(UserError):
            scores.append(evaluate(harbour(images=1), pred=tmp_path)["AP"])
    assert 0 < len(scores) < 100 and 0 <= min(scores) <= max(scores) <= 100
