"""Training on some classes only, or on merged ones."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import lcbhd
from lcbhd import UserError
from lcbhd.cli import main
from lcbhd.data import Dataset, Sample
from lcbhd.data.classes import chosen, class_map, mapped
from lcbhd.data.training_record import record, trained_on
from lcbhd.runs import Run


def test_a_case_worked_by_hand():
    boxes = np.arange(3)[:, None] * 10 + np.array([0, 0, 8, 8], np.float32)
    sample = Sample("a", np.zeros((40, 40, 3), np.uint8), 40, 40, boxes, np.array([2, 1, 0]))
    sample = replace(sample, crowds=boxes[:2], crowd_labels=np.array([1, 2]), areas=np.r_[5, 6, 7])
    data = Dataset("d", "coco", ["Car", "dog", "bus"], [3, 5, 9], [sample], {"train": [sample]})
    some = mapped(data, class_map(data.classes, "bus, car", None))
    (kept,) = some.splits["train"]
    assert (some.classes, some.class_ids, kept.labels.tolist()) == (["Car", "bus"], [3, 9], [1, 0])
    assert (kept.boxes == boxes[[0, 2]]).all() and kept.areas.tolist() == [5, 7]
    assert (kept.crowds == boxes[1]).all() and kept.crowd_labels.tolist() == [1]
    one = mapped(data, names := class_map(data.classes, ["bus", 0], "dog"))
    assert (one.classes, one.samples[0].boxes.tolist()) == (["dog"], boxes[[0, 2]].tolist())
    assert len(mapped(one, names).samples[0].boxes) == 2 and len(sample.boxes) == 3


def test_a_name_with_a_comma_or_of_digits_is_a_name():
    assert chosen(["a,b", "0"], ["a", "b", "a,b", "0"]) == [2, 3]


def test_a_copy_is_known_whichever_classes_were_trained_on():
    data = lcbhd.data.scenes(12)
    some = mapped(data, class_map(data.classes, [0], None))
    copies = [replace(sample, source=sample.image()[::-1].copy()) for sample in data.samples]
    for copy in copies:
        copy.boxes = np.c_[
            copy.boxes[:, 0], 128 - copy.boxes[:, 3], copy.boxes[:, 2], 128 - copy.boxes[:, 1]
        ]
    assert all(trained_on(copies, record(some.samples)))


@pytest.mark.slow
def test_merged_weights_are_scored_and_reported_as_they_were_trained(learnt, tmp_path):
    first, second, _ = learnt.run.plan["classes"]
    options = {"classes": [first, second], "single_class": "=1+1"}
    settings = {"recipe": "scenes", "epochs": 2, "imgsz": 64, "init": learnt.run.weights}
    run = lcbhd.train(None, learnt.data, tmp_path / "run", **options, **settings)
    assert [*run.metrics["classes"]] == ["=1+1"] and run.metrics["AP"] > 0
    assert run.plan["splits"] == learnt.run.plan["splits"]
    found = lcbhd.predict(run.folder, learnt.data / "images", tmp_path / "found")
    for scores in (
        lcbhd.evaluate(learnt.data, run.folder),
        lcbhd.evaluate(learnt.data, pred=found, split="val", **options),
        lcbhd.report([run.folder, learnt.run.folder]).runs[0].scores,
    ):
        assert scores["AP"] == pytest.approx(run.metrics["AP"], abs=0.01)


def test_a_run_resumes_with_its_classes_from_a_moved_dataset(yolo_folder, tiny, tmp_path):
    def stop(history):
        if len(history) == 2:
            raise KeyboardInterrupt

    data, out = shutil.copytree(yolo_folder, tmp_path / "data"), tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        lcbhd.train("yolov8n", data, out, recipe="laptop", classes=[0, 1], on_epoch=stop, **tiny)
    words = ["train", "--data", str(data.rename(tmp_path / "moved")), "--out", str(out), "--resume"]
    assert main([*words, "--single-class"]) == 1
    assert main(words) == 0 and len(Run(out).metrics["classes"]) == 2
    shutil.rmtree(tmp_path / "moved")
    with pytest.raises(UserError, match="no longer at .*moved. Add --data"):
        lcbhd.report(out)
