"""Splits stay as they are, relatives stay together, and a trained image is never scored."""

import json
import random
import zlib
from dataclasses import replace

import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageEnhance
from scene_folders import as_yolo, save

import lcbhd
from lcbhd import Detector, UserError
from lcbhd.data import Dataset, load, scenes
from lcbhd.data.duplicates import leaks
from lcbhd.data.training_record import record, trained_on
from lcbhd.evaluation import describe

SCENES = scenes(260, size=64)
BOX = [[4, 4, 12, 12]]
EDITS = {
    "copy.png": lambda image: image,
    "saved.jpg": lambda image: image,
    "larger.png": lambda image: image.resize((100, 100)),
    "darker.bmp": lambda image: ImageEnhance.Brightness(image).enhance(0.8),
}


def homes(dataset):
    return {sample.name: split for split, part in dataset.splits.items() for sample in part}


def named(images):
    """A dataset of these arrays, by name."""
    dataset = Dataset.from_samples([(image, BOX, [0]) for image in images.values()], ["a"])
    for sample, name in zip(dataset.samples, images, strict=True):
        sample.name = name
    return dataset


def video(photograph, prefix, frames):
    """A camera that pans by a sixteenth of its view in each frame."""
    ground = np.hstack([photograph[200:264], photograph[100:164]])
    return {f"{prefix}{10 * n + 10:06}.png": ground[:, 4 * n : 4 * n + 64] for n in range(frames)}


@pytest.fixture
def scored(monkeypatch):
    """The samples that the last evaluation detected on."""
    seen, stream = [], Detector.stream_samples

    def spy(self, samples, *options):
        seen[:] = samples
        return stream(self, samples, *options)

    monkeypatch.setattr(Detector, "stream_samples", spy)
    return seen


def test_frames_numbered_in_tens_are_spread_and_stay():
    images = {f"{10 * n + 10:06}.png": s.image() for n, s in enumerate(SCENES.samples[:200])}
    before = homes(named(images))
    counts = [list(before.values()).count(split) for split in ("train", "tune", "val")]
    assert counts == pytest.approx([140, 20, 40], abs=15)
    images |= {f"photo{n}.png": s.image() for n, s in enumerate(SCENES.samples[200:220])}
    del images["000030.png"], before["000030.png"]
    assert before.items() <= homes(named(images)).items()


@pytest.mark.parametrize("seed", range(4))
def test_adding_deleting_renaming_and_copying_move_no_image(seed):
    rng, spare = (
        random.Random(seed),
        [s.image() for s in SCENES.samples[60 * seed : 60 * seed + 60]],
    )
    images, first = {f"{n}.png": spare.pop() for n in range(1 + 6 * seed)}, {}
    for step in range(30):
        name, action = rng.choice([*images]), rng.choice(["add", "delete", "rename", "copy"])
        image = spare.pop() if action == "add" else images[name]
        if action == "rename" or action == "delete" and len(images) > 1:
            del images[name]
        if action != "delete":
            images[f"{rng.choice(['', 'a', 'IMG_'])}{100 + step}.png"] = image
        for name, split in homes(named(images)).items():
            assert first.setdefault(images[name].tobytes(), split) == split


def test_variants_follow_their_original(tmp_path):
    root = as_yolo(scenes(30, size=64), tmp_path)
    before, turns = homes(load(root)), [*Image.Transpose]
    for n, sample in enumerate(SCENES.samples[:30]):
        image, stem = Image.fromarray(sample.image()), sample.name[:-4]
        for name, edit in (
            EDITS | {"turned.png": lambda i, n=n: i.transpose(turns[n % 7])}
        ).items():
            save(root, f"{stem} {name}", sample, edit(image))
        for name in (f"{stem}_png.rf.{n:032x}.jpg", f"{stem}_aug1.jpg"):  # known by name alone
            save(root, name, sample, image.rotate(30 + len(name)))
    dataset = load(root)
    assert all(split == before[f"{name[:4]}.png"] for name, split in homes(dataset).items())
    assert len(dataset.samples) == 30 * 8 and not leaks(dataset.splits)


@pytest.mark.parametrize(
    "pattern", ["{:07}_{:05}_d_0000001", "clip{}_frame_{}", "{}_mp4-{}_jpg.rf.a0"]
)
def test_frames_that_are_named_as_such_stay_together(pattern):
    images = {pattern.format(*divmod(n, 5)) + ".jpg": SCENES.samples[n].image() for n in range(150)}
    found = homes(named(images))
    splits = np.reshape([found[name] for name in images], (30, 5))
    assert (splits == splits[:, :1]).all() and len(set(splits[:, 0])) >= 2


def test_a_moving_cameras_frames_stay_together_when_one_is_removed():
    photographs = [getattr(skimage.data, name)() for name in ("grass", "gravel", "camera", "moon")]
    clips = [video(photograph, f"{n}-", 20) for n, photograph in enumerate(photographs)]
    images = {name: image for clip in clips for name, image in clip.items()}
    before = homes(named(images))
    assert all(len({before[name] for name in clip}) == 1 for clip in clips)
    images = {name: image for name, image in images.items() if "000090" not in name}
    assert homes(named(images)).items() <= before.items()


def test_a_run_on_one_video_is_tested_on_its_end(capsys):
    dataset = named(video(skimage.data.gravel(), "", 100)).with_splits("own")
    assert [homes(dataset)[s.name] for s in dataset.samples] == ["train"] * 70 + ["tune"] * 10 + [
        "val"
    ] * 20
    assert "dealt out evenly" in capsys.readouterr().err
    assert {leak.split for leak in leaks(dataset.splits)} == {"tune"}


@pytest.mark.parametrize("frames", [4, 8, 17])
def test_cutting_one_video_keeps_each_frames_variants_together(frames):
    stems = [f"clip_mp4-{n}_jpg.rf.{copy}" for n in range(frames) for copy in "abc"]
    images = {f"{stem}.jpg": s.image() for stem, s in zip(stems, SCENES.samples, strict=False)}
    dataset = named(images)
    found = homes(dataset.with_splits("own"))
    splits = np.reshape([found[name] for name in images], (frames, 3))
    assert (splits == splits[:, :1]).all() and (splits[0, 0], splits[-1, 0]) == ("train", "val")
    assert lcbhd.data.show(dataset).facts["splits"]["val"]["images"] == (splits == "val").sum()


@pytest.mark.parametrize("count", range(2, 14))
def test_a_run_on_a_few_images_has_some_to_train_and_to_test_on(count):
    dataset = named({s.name: s.image() for s in SCENES.samples[count : 2 * count]}).with_splits(
        "own"
    )
    assert dataset.split("train") and dataset.split("val") and len(homes(dataset)) == count


@pytest.mark.parametrize("noise", [0, 3, 20])
def test_small_objects_on_a_plain_ground_are_not_copies(noise):
    images, rng = {}, np.random.default_rng(0)
    for n in range(25):
        images[f"{n}.png"] = image = rng.normal(90, noise, (96, 96)).clip(0).astype(np.uint8)
        image[10 + 3 * n : 16 + 3 * n, 5 + n * 7 % 31 :][:, :6] = 255
    dataset = named(images)
    found = leaks({"train": dataset.samples[::2], "val": dataset.samples[1::2]})
    # Without noise, image 21 is image 6 after a quarter turn and a shift of one pixel.
    turned = [] if noise else [("21.png", "6.png")]
    assert [(leak.image, leak.training_image) for leak in found] == turned


def test_leaks_in_a_users_own_splits_are_named_and_not_scored(tmp_path, tiny, capsys, scored):
    root = tmp_path / "data"
    for n, sample in enumerate(SCENES.samples[:16]):
        save(root, sample.name, sample, split="val" if n >= 12 else "train")
    train = load(root).split("train")
    save(root, "again.png", train[0], split="val")
    save(root, "other.jpg", train[1], split="val")
    summary = lcbhd.data.show(root)
    assert [
        [leak[key] for key in ("image", "training_image", "relation")]
        for leak in summary.facts["leaks"]
    ] == [
        ["again.png", train[0].name, "the same file"],
        ["other.jpg", train[1].name, "nearly the same image"],
    ]
    run = lcbhd.train("yolov8n", root, tmp_path / "run", recipe="scenes", **tiny)
    for text in (str(summary), capsys.readouterr().err):
        assert f"again.png in val and {train[0].name} in train are the same file" in text
    assert [s.name for s in scored] == [s.name for s in SCENES.samples[12:16]]
    assert run.metrics["images"] == 4 and "Left out 2 more images" in describe(run.metrics)


@pytest.mark.parametrize("seed", range(6))
def test_no_change_to_a_folder_gets_a_trained_image_scored(run, tmp_path, scored, seed):
    rng, sources, trained = random.Random(seed), {}, set(run.plan["splits"]["train"])
    for n, sample in enumerate(rng.choices(SCENES.samples[:40], k=60)):
        name, edit = rng.choice([*EDITS.items()])
        split = rng.choice(["train", "val"]) if seed % 2 else ""
        save(tmp_path, name := f"{n} {name}", sample, edit(Image.fromarray(sample.image())), split)
        sources[name] = sample.name
    (tmp_path / "classes.txt").write_text("\n".join(SCENES.classes))
    scores = lcbhd.evaluate(tmp_path, run.weights)
    test_set = [s.name for s in load(tmp_path).with_splits("own").split("val")]
    expected = [name for name in test_set if sources[name] not in trained]
    assert [s.name for s in scored] == expected and scores["images"] == len(expected)
    assert scores.get("left_out_as_trained", 0) == len(test_set) - len(expected)


def test_fine_tuned_weights_remember_their_first_training_too(run, tiny, tmp_path, scored):
    first = [s for s in SCENES.samples if s.name in run.plan["splits"]["train"]]
    samples = [*first, *SCENES.samples[50:60]]
    data = Dataset.from_samples(samples, SCENES.classes, {"val": range(len(first) + 2)})
    options = tiny | {"recipe": "scenes", "init": run.weights, "epochs": 1}
    tuned = lcbhd.train("lcb-net-n", data, tmp_path, **options)
    assert tuned.metrics["images"] == lcbhd.evaluate(data, tuned.weights)["images"] == 2
    assert "so this is no test score" in describe(lcbhd.evaluate(data, tuned.weights, split="all"))


def test_after_trainval_the_test_split_is_scored(tiny, tmp_path):
    splits = {"val": range(4), "test": range(4, 7)}
    data = Dataset.from_samples(SCENES.samples[:16], SCENES.classes, splits)
    run = lcbhd.train("yolov8n", data, tmp_path, recipe="scenes", splits="trainval", **tiny)
    assert len(run.plan["splits"]["train"]) == 13
    assert lcbhd.evaluate(data, run.weights)["split"] == "test"
    with pytest.raises(UserError, match="Each of the 4 images in 'val' is a training image"):
        lcbhd.evaluate(data, run.weights, split="val")


def test_a_fixed_cameras_other_frames_are_scored(run, scored):
    trained = next(s for s in SCENES.samples if s.name in run.plan["splits"]["train"])
    image = trained.image().copy()
    image[30:32, 30:32] = 255
    later = replace(
        trained, name="later.png", source=image, boxes=trained.boxes[1:], labels=trained.labels[1:]
    )
    data = Dataset.from_samples([later, SCENES.samples[99]], SCENES.classes, {"val": [0]})
    assert lcbhd.evaluate(data, run.weights)["images"] == 1


def test_the_benchmarks_splits_are_those_of_the_stored_runs(real_data):
    from lcbhd.experiments import store
    from lcbhd.runtime import devices
    from lcbhd.training.planning import make_plan

    cpu = devices.choose("cpu")
    for name in ("nwpu-vhr-10", "sirst", "visdrone-sample"):
        stored = next(r for r in store.ours().values() if r["dataset"] == name)
        plan, _, dataset = make_plan("yolov8n", load(real_data / name), "short", None, {}, cpu)
        assert zlib.crc32(json.dumps(plan["splits"]).encode(), plan["labels"]) == stored["checksum"]
        assert not any(trained_on(dataset.split(dataset.reported), record(dataset.split("train"))))
