"""One run that really learns, so that its scores are far from zero on every way to them."""

import json

import pytest

import lcbhd
from lcbhd.cli import main


def test_it_learns_and_its_regions_are_calibrated(learnt):
    scores = learnt.run.metrics
    assert scores["AP50"] > 90 and scores["AP"] > 60
    assert scores["coverage"]["calibrated"]["90"]["percent"] == pytest.approx(90, abs=10)


def test_train_eval_and_predict_give_the_same_scores(learnt, tmp_path, capsys):
    def printed(*words):
        assert main([*map(str, words)]) == 0
        return capsys.readouterr().out

    printed("predict", learnt.run.weights, learnt.data / "images", "--out", tmp_path)
    both = ("--pred", tmp_path, "--split", "val"), ("--weights", learnt.run.folder)
    from_file, from_weights = (
        json.loads(printed("eval", "--data", learnt.data, *way, "--json")) for way in both
    )
    assert from_file == from_weights and from_weights.items() <= learnt.run.metrics.items()


def test_its_stored_result_has_each_protocols_own_scores(learnt):
    (section,) = learnt.table.sections
    (record,) = section.records
    assert section.values("lcbhd") == [learnt.run.metrics["AP"]]
    assert len({scores["AP"] for scores in record["protocols"].values()}) >= 3
    for protocol, stored in record["protocols"].items():
        scores = lcbhd.evaluate(learnt.data, learnt.run.weights, protocol=protocol)
        assert [stored[key] for key in ("AP", "P", "R")] == [
            scores[key] for key in ("AP", "P", "R")
        ]
