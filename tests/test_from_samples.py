"""`Dataset.from_samples`: a user's own arrays, tensors and lists."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import lcbhd
from lcbhd import UserError
from lcbhd.data import Dataset, Sample, load, scenes, show

SCENES = scenes(20, size=64)
IMAGE, BOX = np.zeros((20, 30, 3), np.uint8), [[1, 2, 10, 12]]


def names(dataset):
    return {split: [sample.name for sample in part] for split, part in dataset.splits.items()}


def as_tensors(s):
    boxes = torch.tensor(s.boxes, requires_grad=True)
    return torch.tensor(s.image()).permute(2, 0, 1), boxes, torch.tensor(s.labels)


@pytest.mark.parametrize(
    "form",
    [
        lambda s: s,
        lambda s: (s.image(), s.boxes, s.labels),
        lambda s: [Image.fromarray(s.image()), s.boxes.tolist(), list(torch.tensor(s.labels))],
        lambda s: (np.dstack([s.image(), s.image()[..., 0]]), s.boxes, s.labels[:, None] * 1.0),
        lambda s: (s.image(), s.boxes, [SCENES.classes[label] for label in s.labels]),
        as_tensors,
    ],
)
def test_every_form_gives_the_same_dataset(form):
    dataset = Dataset.from_samples(map(form, SCENES.samples), SCENES.classes)
    assert names(dataset) == names(Dataset.from_samples(SCENES.samples, SCENES.classes))
    assert all(names(dataset).values()) and not dataset.own_splits and not dataset.problems
    for new, old in zip(dataset.samples, SCENES.samples, strict=True):
        assert new is not old and np.array_equal(new.image(), old.image())
        assert (
            new.boxes.tobytes() + new.labels.tobytes() == old.boxes.tobytes() + old.labels.tobytes()
        )


def test_paths_give_what_the_reader_gives(yolo_folder):
    read = load(yolo_folder)
    items = [(str(s.source), s.boxes, s.labels) for s in read.samples]
    dataset = Dataset.from_samples(items, dict(enumerate(read.classes)), name="mine")
    assert names(dataset) == names(read) and dataset.name == "mine"
    assert [(s.source, s.width) for s in dataset.samples] == [(s.source, 64) for s in read.samples]


def test_deep_grey_arrays_read_as_their_files_do(tmp_path):
    grey = np.random.default_rng(0).integers(300, 900, (20, 30)).astype(np.uint16)
    Image.fromarray(grey).save(tmp_path / "a.png")
    items = [(grey, BOX, [0]), (tmp_path / "a.png", [], [])]
    array, file = Dataset.from_samples(items, ["a"]).samples
    assert np.array_equal(array.image(), file.image()) and np.ptp(array.image()) == 255


def test_labels_are_checked_and_regions_are_kept():
    boxes = np.array([*BOX, *BOX, [5, 5, 5, 9], [20, 5, 40, 9]])
    regions = np.array([[0, 0, 4, 4]]), np.array([[4, 4, 8, 8]]), np.array([1])
    given = Sample("a", IMAGE, 0, 0, boxes, np.zeros(4, int), *regions, np.arange(4.0), id=7)
    dataset = Dataset.from_samples([given], ["a", "b"])
    problems = [(p["kind"], p["annotation"], p["dropped"]) for p in show(dataset).facts["problems"]]
    assert problems == [
        ("empty-box", 3, True),
        ("box-beyond-image", 4, False),
        ("repeated-box", 2, False),
    ]
    assert (
        str(dataset.problems[0]) == "samples[0], annotation 3: the box has no area inside the image"
    )
    (sample,) = dataset.samples
    assert (sample.width, sample.id, sample.areas.tolist()) == (30, 7, [0, 1, 3])
    assert all(map(np.array_equal, (sample.ignored, sample.crowds, sample.crowd_labels), regions))


@pytest.mark.parametrize(
    "splits",
    [
        {"val": range(16, 20), "tune": ["0001.png", "0002.png"]},
        {"train": torch.arange(2, 16), "tune": SCENES.samples[:2], "val": np.arange(16, 20)},
        ["tune"] * 2 + ["train"] * 14 + ["val"] * 4,
    ],
)
def test_own_splits(splits):
    dataset = Dataset.from_samples(SCENES.samples, SCENES.classes, splits)
    numbers = {key: sorted(int(name[:4]) for name in part) for key, part in names(dataset).items()}
    assert numbers == {"train": [*range(3, 17)], "tune": [1, 2], "val": [17, 18, 19, 20]}
    assert dataset.own_splits


@pytest.mark.parametrize(
    "samples, options, message",
    [
        ([], {}, "samples is empty"),
        (5, {}, "must be a list"),
        ((IMAGE, BOX, [0]), {}, r"samples\[0\]: expected a Sample or"),
        ([(IMAGE, BOX, [0]), (IMAGE, BOX, [2])], {}, r"samples\[1\]: the label 2 is neither"),
        ([(IMAGE, BOX, [-1])], {}, "label -1"),
        ([(IMAGE, BOX, [0.5])], {}, "label 0.5"),
        ([(IMAGE, BOX, ["c"])], {}, "label 'c'.*a, b"),
        ([(IMAGE, BOX, [0, 1])], {}, "1 boxes but 2 labels"),
        ([(IMAGE, [[1, 2, 3, 4, 5]], [0])], {}, r"shape \(1, 5\)"),
        ([(IMAGE, [[1, 2, 3, 4], [1]], [0, 0])], {}, "boxes cannot be read"),
        ([(IMAGE, [[1, 2, 3, np.nan]], [0])], {}, "finite"),
        ([(IMAGE, [[10, 10, 4, 4]], [0])], {}, "left, top, right, bottom"),
        ([(IMAGE, [[0.5, 0.5, 0.1, 0.1]], [0])], {}, "left, top, right, bottom"),
        ([(IMAGE, [[0.1, 0.1, 0.5, 0.5]], [0])], {}, "pixels, not fractions"),
        ([(IMAGE[None], BOX, [0])], {}, r"shape \(1, 20, 30, 3\)"),
        ([(np.zeros((20, 30, 8)), BOX, [0])], {}, "Choose one band"),
        ([(None, BOX, [0])], {}, "must be an array"),
        ([("nowhere.png", BOX, [0])], {}, "nowhere.png is missing"),
        ([(IMAGE, [], [])], {}, "has no boxes"),
        (SCENES.samples[:1] * 2, {"classes": SCENES.classes}, "both 0001.png"),
        ([(IMAGE, BOX, [0])], {"classes": "ab"}, "classes must"),
        ([(IMAGE, BOX, [0])], {"classes": ["a", "a"]}, "classes must"),
        ([(IMAGE, BOX, [0])], {"splits": {"dev": [0]}}, "Unknown split 'dev'"),
        ([(IMAGE, BOX, [0])], {"splits": {"val": [1]}}, "index from 0 to 0"),
        ([(IMAGE, BOX, [0])], {"splits": {"val": 0.2}}, "splits must"),
        ([(IMAGE, BOX, [0])], {"splits": {"val": [0], "train": [0]}}, "in 'val' and 'train'"),
    ],
)
def test_a_mistake_is_named(samples, options, message):
    with pytest.raises(UserError, match=message):
        Dataset.from_samples(samples, **{"classes": ["a", "b"]} | options)


def test_it_trains_and_is_scored(tmp_path, tiny):
    dataset = Dataset.from_samples(map(as_tensors, SCENES.samples), SCENES.classes)
    lcbhd.train("yolov8n", dataset, tmp_path / "run", recipe="laptop", device="cpu", **tiny)
    assert lcbhd.evaluate(dataset, weights=tmp_path / "run")["images"] == len(dataset.split("val"))
    results = [
        {"file_name": s.name, "category_id": c + 1, "bbox": [x, y, r - x, b - y], "score": 1}
        for s in SCENES.samples
        for (x, y, r, b), c in zip(s.boxes.tolist(), s.labels.tolist(), strict=True)
    ]
    (tmp_path / "results.json").write_text(json.dumps(results))
    assert lcbhd.evaluate(dataset, pred=tmp_path / "results.json")["AP"] == 100
