"""The trained models that come with the package, and half-precision files."""

from pathlib import Path

import pytest
import torch

import lcbhd
from lcbhd.figures import panels
from lcbhd.models import weights

NAME = "hd-bsnet-yolo11n"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_loads_by_name_and_saving_under_that_name_leaves_it_alone():
    file, detector = weights.locate(NAME), lcbhd.Detector.load(NAME, "cpu")
    assert detector.card.classes[:2] == ["Person", "Car"]
    assert detector.save(NAME) == weights.locate(NAME) == Path(NAME)
    torch.testing.assert_close(weights.read(NAME)[1], weights.read(file)[1], rtol=0, atol=0)


def test_they_take_15_mb_at_most():
    assert sum(weights.locate(name).stat().st_size for name in weights.SHIPPED) < 15e6


def test_the_figures_take_their_names():
    image = lcbhd.data.scenes(1, 64).samples[0].image()
    assert lcbhd.explain(NAME, image, ["p2"])["p2"].shape == (64, 64)
    assert [*panels.named(weights.SHIPPED)] == [*weights.SHIPPED]


def test_a_run_can_start_from_it(yolo_folder, tiny):
    run = lcbhd.train(data=yolo_folder, init=NAME, recipe="scenes", lr0=0, device="cpu", **tiny)
    key = "model.0.conv.weight"
    assert run.plan["model"] == run.plan["init"] == NAME
    torch.testing.assert_close(weights.read(run.weights)[1][key], weights.read(NAME)[1][key])


def test_half_precision_is_refused_for_values_that_it_cannot_hold():
    card, tensors = weights.read(NAME)
    with pytest.raises(lcbhd.UserError, match="too large for half"):
        weights.write(Path("a"), card, tensors | {"large": torch.tensor(7e4)}, half=True)


@pytest.mark.parametrize("name", weights.SHIPPED)
@pytest.mark.parametrize(
    ("every", "least"), [(15, 35), pytest.param(1, 60, marks=pytest.mark.slow)], ids=["some", "all"]
)
def test_each_finds_people_and_cars_of_other_flights(real_data, name, every, least):
    dataset = lcbhd.data.load(real_data / "hit-uav")
    samples = dataset.split("val")[::every]
    found = lcbhd.Detector.load(name, "cpu").on_samples(samples)
    classes = lcbhd.metrics.score(samples, found, dataset.classes)["classes"]
    assert min(classes[kind]["AP50"] for kind in ("Person", "Car")) > least
