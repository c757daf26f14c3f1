"""The `auto` recipe's rules, and the clock that sets a run's length."""

import itertools
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import lcbhd
from lcbhd import UserError, models
from lcbhd.data import Dataset, Sample, crops
from lcbhd.evaluation import describe
from lcbhd.models import weights
from lcbhd.recipes import RECIPES
from lcbhd.training import defaults, fitting
from lcbhd.training.clock import epochs_within

CPU, GPU = torch.device("cpu"), torch.device("cuda")


def labelled(sizes, sides, aspects=(1,), classes=1):
    """Labels alone: an image for each of `sides`, with objects of the size that goes with it."""
    samples = []
    for n, (size, side) in enumerate(zip(*np.broadcast_arrays(sizes, sides), strict=True)):
        boxes = np.array([[0, 0, size * a**0.5, size / a**0.5] for a in aspects] * classes)
        labels = np.arange(classes).repeat(len(aspects))
        samples.append(Sample(f"{n}", None, int(side), int(side) // 2, boxes, labels))
    names = [f"{n}" for n in range(classes)]
    return Dataset("any", "samples", names, [*range(classes)], samples, {"train": samples})


def chosen(data, device=CPU, model="lcbhd-n", init=None, minutes=5, **own):
    settings, lines = defaults.settings(model, data, device, minutes, init, own)
    assert all(f"{key}={value}" in " ".join(lines) for key, value in settings.items())
    return SimpleNamespace(**vars(models.configure(model, "auto", settings | own)[1]) | settings)


def test_cases_worked_by_hand():
    same_view = chosen(labelled([60, 120], [1280, 2560]))  # one scene from two cameras
    assert (same_view.zoom, same_view.imgsz) == (0, 960)
    same_ground = chosen(labelled(60, [1280, 2560]))  # two cuts from one map
    assert (same_ground.zoom, same_ground.crop, same_ground.batch) == (0.5, 96, 16)
    assert chosen(labelled([7.5], 320)).imgsz == 640  # four times too small, so twice as large
    assert chosen(labelled([30], 10_000)).zoom == 1  # no `imgsz` is that large


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("device", [CPU, GPU], ids=str)
def test_any_sizes_give_a_valid_recipe_that_keeps_objects_visible(seed, device):
    rng = np.random.default_rng(seed)
    size, count = np.exp(rng.uniform(np.log(4), np.log(400))), rng.integers(1, 30)
    sides = size * np.exp(rng.uniform(1, 5)) * rng.uniform(1, 3, count)
    recipe = chosen(labelled(size * rng.uniform(0.8, 1.25, count), sides), device)
    seen = size * (recipe.zoom or recipe.imgsz / np.median(sides))
    assert 7 <= seen <= 60 and seen < recipe.crop
    assert recipe.batch * recipe.crop**2 <= 2**18 * (1 if device == CPU else 8)


@pytest.mark.parametrize(
    ("aspects", "classes", "turned"),
    [((0.5, 2), 3, True), ((1,), 1, True), ((0.4, 0.5), 1, False), ((1,), 3, False)],
    ids=["ships", "blobs", "people", "road signs"],
)
def test_images_are_turned_only_where_the_boxes_allow_it(aspects, classes, turned):
    recipe = chosen(labelled([30], 640, aspects, classes))
    assert recipe.flipud == recipe.transpose == 0.5 * turned and not hasattr(recipe, "views")
    long = partial(chosen, labelled([30], 640, aspects, classes), minutes=30)
    assert [long().views, long(flipud=0).views, long(fliplr=0).views] == [2 + 2 * turned, 2, 1]
    assert not hasattr(long(model="faster-rcnn"), "views")


@pytest.mark.parametrize(
    ("sizes", "strides"),
    [([30], "8-16"), ([8, 30, 30], "4-16"), ([30, 30, 300], "8-32"), ([8, 30, 300], "4-32")],
)
def test_a_level_is_there_only_for_objects_of_its_size(sizes, strides):
    data = labelled(sizes, 640)
    assert chosen(data).strides == strides and chosen(data, hdpm="on").strides[0] == "4"
    assert not hasattr(chosen(data, model="lcb-net-n"), "strides")


def test_a_large_test_set_is_sampled_and_the_scores_say_so(tmp_path, monkeypatch):
    monkeypatch.setattr(defaults, "MOST_TEST", 3)
    data, brief = lcbhd.data.scenes(30, size=64), {"epochs": 2, "steps": 1, "batch": 2, "imgsz": 64}
    run = lcbhd.train(data=data, out=tmp_path / "run", init="scratch", device="cpu", **brief)
    whole = lcbhd.evaluate(data, run.weights)
    assert (run.metrics["images"], run.metrics["sampled_from"], whole["images"]) == (3, 6, 6)
    assert "random sample of 6" in describe(run.metrics) and "sample" not in describe(whole)


def test_a_sample_that_would_hold_no_object_is_not_taken():
    one = labelled([30], 640)
    empty = replace(one.samples[0], boxes=np.zeros((0, 4)), labels=np.zeros(0, int))
    for place in range(10):
        test = [empty] * place + one.samples + [empty] * 5000
        data, facts = defaults.scored_images(replace(one, splits={"tune": [], "val": test}))
        assert one.samples[0] in data.splits["val"]
        assert bool(facts) == (len(data.splits["val"]) < len(test))


def test_a_users_setting_stands_and_the_other_choices_follow_it():
    data = labelled(60, [1280, 2560])
    larger = chosen(data, imgsz="2560")
    assert (larger.zoom, larger.imgsz, larger.crop) == (0, 2560, 160)
    assert (chosen(data, crop=0).zoom, chosen(data, zoom=1).imgsz) == (0, 1920)
    assert chosen(data, crop=256).batch == 4 and chosen(data).backbone == "resnet18.a1_in1k"
    for other in ({"init": "scratch"}, {"model": "lcb-net-n"}, {"model": "faster-rcnn"}):
        assert not hasattr(chosen(data, **other), "backbone")


def test_which_recipe_is_the_default():
    data = labelled([30], 640)
    assert [defaults.recipe(data, each) for each in (CPU, GPU)] == ["auto", "paper"]
    assert defaults.recipe(lcbhd.data.scenes(1), CPU) == "scenes"


@pytest.mark.parametrize("seed", range(30))
def test_the_clock_ends_on_time_and_changes_no_past_rate(seed):
    rng, recipe, seconds, rates = np.random.default_rng(seed), RECIPES["auto"], [], []
    usual = 300 / rng.uniform(10, 200)
    while len(seconds) < recipe.epochs:
        rates.append(recipe.rate(len(seconds)))
        seconds.append(usual * rng.uniform(0.9, 1.1) * (1 if seconds else 2))
        recipe = replace(recipe, epochs=epochs_within(5, recipe, seconds))
    assert rates == [recipe.rate(epoch) for epoch in range(recipe.epochs)]
    assert sum(seconds) == pytest.approx(300, rel=0.1) and rates[-1] < 0.25


@pytest.mark.parametrize(
    ("model", "own"),
    [
        ("lcbhd-n", {}),
        pytest.param(
            "faster-rcnn",
            {"depth": 18, "width": 16, "rois": 8, "proposals": 16},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_timed_run_resumes_and_repeats_from_its_plan(model, own, tmp_path, monkeypatch):
    """Every epoch takes ten seconds by this clock, and no image stays in the cache."""
    ticks = itertools.count(step=10)
    monkeypatch.setattr(fitting, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    monkeypatch.setattr(crops, "CACHE_BYTES", 1)
    data, options = lcbhd.data.scenes(8, size=64), {"init": "scratch", "device": "cpu"}

    def interrupt(history):
        if len(history) == 3:
            raise KeyboardInterrupt

    own = own | {"steps": 2, "batch": 2, "imgsz": 64}
    with pytest.raises(KeyboardInterrupt):
        lcbhd.train(model, data, tmp_path / "a", minutes=0.8, on_epoch=interrupt, **own, **options)
    timed = lcbhd.train(data=data, out=tmp_path / "a", resume=True, device="cpu")
    plan = timed.plan
    assert plan["recipe"]["epochs"] == len(timed.metrics["history"]) == 5
    settings = plan["switches"] | plan["recipe"] | options
    again = lcbhd.train(model, data, tmp_path / "b", recipe="auto", **settings)
    torch.testing.assert_close(
        *(weights.read(r.weights)[1] for r in (timed, again)), rtol=0, atol=0
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minutes": 0}, "above 0"),
        ({"minutes": float("nan")}, "above 0"),
        ({"minutes": 1, "epochs": 3}, "minutes and epochs"),
        ({"minutes": 1, "recipe": "laptop"}, "minutes and the laptop recipe"),
        ({"minutes": 1, "decay": 0}, "needs a decay"),
        ({"zoom": 2, "crop": 0}, "zoom needs crops"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        lcbhd.train(data=lcbhd.data.scenes(8, size=64), out=tmp_path / "run", **options)


def test_a_comparison_gives_all_rows_the_same_choices_and_steps(yolo_folder, tmp_path):
    rows = {"ours": {}, "stock": {"model": "yolov8n"}}
    options = {"out": tmp_path, "device": "cpu", "steps": 1, "batch": 2, "imgsz": 64}
    table = lcbhd.compare(rows, yolo_folder, seeds=1, epochs=2, **options)
    ours, stock = (lcbhd.runs.Run(table.weights(row).parent).plan for row in rows)
    assert ours["recipe"] == stock["recipe"] and ours["recipe_name"] == "auto"
    assert ours["init"] is stock["init"] is ours["minutes"] is None
    with pytest.raises(UserError, match="equal steps"):
        lcbhd.compare(rows, yolo_folder, minutes=1, **options)
