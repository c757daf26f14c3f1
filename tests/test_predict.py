"""`predict` loses nothing, and its file has a bounded size."""

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
from PIL import Image

import lcbhd
from lcbhd import Detector, UserError, metrics
from lcbhd.data import Sample
from lcbhd.detections import Detections
from lcbhd.detections.pruning import pruned
from lcbhd.files import read_json, write_atomically, write_json
from lcbhd.inference import prediction
from lcbhd.models.weights import Card

posix = pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")


def weak(path, classes=3, imgsz=64, name="yolov8n"):
    """Untrained, so that nearly every cell gives a faint box of every class."""
    model = lcbhd.yolo.build_model(name, classes, box_loss="bdl")
    model.start_small()
    names = [*lcbhd.data.scenes(5).classes, *map(str, range(3, classes))]
    card = Card(name, {"box_loss": "bdl"}, names, [*range(classes)], imgsz, 2.0, 1.5)
    return Detector(model, card).save(path)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return weak(tmp_path_factory.mktemp("weak"))


@pytest.fixture
def images(yolo_folder, tmp_path, monkeypatch):
    """Six images in the working folder."""
    (tmp_path / "in").mkdir()
    for source in sorted((yolo_folder / "images").iterdir())[:6]:
        shutil.copy(source, tmp_path / "in")
    monkeypatch.chdir(tmp_path / "in")
    return {f"000{number}.png" for number in range(1, 7)}


def names(out):
    return {row["file_name"] for row in read_json(Path(out) / "detections.json")}


def drawings(out):
    return [path for path in Path(out).rglob("*") if path.suffix.lower() in (".png", ".jpg")]


@pytest.fixture
def at_drawing(monkeypatch):
    """Arranges for `action` to run before the nth drawing, and returns the list of those begun."""
    annotate = prediction.annotate

    def arrange(number=0, action=None):
        def counted(*arguments):
            begun.append(1)
            if len(begun) == number:
                action()
            return annotate(*arguments)

        begun = []
        monkeypatch.setattr(prediction, "annotate", counted)
        return begun

    return arrange


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("out", [None, "found", "../found"])
@pytest.mark.parametrize("stop", [1, 4])
def test_an_interrupted_prediction_goes_on_where_it_stopped(file, images, at_drawing, out, stop):
    whole = read_json(lcbhd.predict(file, ".", "../whole") / "detections.json")
    at_drawing(stop, interrupt)
    with pytest.raises(KeyboardInterrupt):
        lcbhd.predict(file, ".", out)
    folder = Path(out or "runs/predictions")
    assert not (folder / "detections.json").exists()
    with (folder / ".unfinished").open("ab") as journal:
        journal.write(b'["0004.png",4')  # as a killed process leaves it
    begun = at_drawing()
    assert lcbhd.predict(file, ".", out) == folder and len(begun) == 7 - stop
    rows = read_json(folder / "detections.json")
    assert [row["file_name"] for row in rows] == [row["file_name"] for row in whole]
    assert [row["score"] for row in rows] == pytest.approx([row["score"] for row in whole])
    assert len(drawings(folder)) == 6 and not (folder / ".unfinished").exists()
    with pytest.raises(UserError, match="not an empty folder"):
        lcbhd.predict(file, ".", folder)
    assert lcbhd.predict(file, ".") != folder


def test_resuming_mixes_no_two_jobs_and_follows_changed_images(file, images, at_drawing, tmp_path):
    at_drawing(4, interrupt)
    with pytest.raises(KeyboardInterrupt):
        lcbhd.predict(file, ".", "../out")
    for weights, options in ((weak(tmp_path / "other", imgsz=96), {}), (file, {"slice": 32})):
        with pytest.raises(UserError, match="other weights, images or options"):
            lcbhd.predict(weights, ".", "../out", **options)
    Path("0001.png").unlink()
    Image.new("RGB", (640, 640)).save("0002.png")
    begun = at_drawing()
    rows = read_json(lcbhd.predict(file, ".", "../out") / "detections.json")
    assert len(begun) == 4 and names("../out") == images - {"0001.png"}
    assert {row["file_name"] for row in rows if row["bbox"][0] > 64} == {"0002.png"}


@posix
def test_a_killed_prediction_can_be_repeated(file, images):
    code = f"""import os, lcbhd
from lcbhd.inference import journal
add = journal.Journal.add
journal.Journal.add = lambda j, *a: os.kill(os.getpid(), 9) if len(j.starts) == 2 else add(j, *a)
lcbhd.predict({str(file)!r}, ".", "out")"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    assert names(lcbhd.predict(file, ".", "out")) == images and len(drawings("out")) == 6


@pytest.mark.parametrize("moment", [1, 3])
def test_a_second_prediction_never_writes_in_the_firsts_folder(file, images, at_drawing, moment):
    def second():
        with pytest.raises(UserError, match="(?i)another .* (running|predicting)"):
            lcbhd.predict(file, ".", "runs/predictions")
        assert lcbhd.predict(file, ".") == Path("runs/predictions-2")

    at_drawing(moment, second)
    assert names(lcbhd.predict(file, ".")) == names("runs/predictions-2") == images


def test_two_writers_of_one_file_leave_one_whole_file(tmp_path):
    both, path = Barrier(2), tmp_path / ("n" * 255)

    def parts(letter):
        for _ in range(3):
            yield letter * 10**5
            both.wait(10)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda letter: write_atomically(path, parts(letter)), [b"a", b"b"]))
    with pytest.raises(KeyboardInterrupt):
        write_atomically(path, (interrupt() for _ in "a"))
    assert path.read_bytes() in (b"a" * 300_000, b"b" * 300_000) and [*tmp_path.iterdir()] == [path]


def test_earlier_output_is_not_detected_on(file, images, yolo_folder, capsys):
    lcbhd.data.show(yolo_folder).save()
    for out in (None, None, "deep/found"):
        assert names(lcbhd.predict(file, ".", out)) == images
    assert f"Left out {Path('runs/predictions')}" in capsys.readouterr().err
    Path("runs/monday").mkdir()  # the user's own, with a copy of its results beside the image
    shutil.copy("0001.png", "runs/monday/a.png")
    shutil.copy(lcbhd.predict(file, "runs/monday") / "detections.json", "runs/monday")
    assert names(lcbhd.predict(file, ".")) == images | {"runs/monday/a.png"}
    assert names(lcbhd.predict(file, "deep/found")) == images  # asked for by name


@posix
def test_awkward_names_keep_their_results_and_drawings(file, images):
    odd = {"a.bmp", "a.bmp.jpg", "A.bmp.JPG", "b.bmp", "b.bmp.jpg/c.png", "detections.json/d.png"}
    odd |= {"图" * 83 + end for end in ("1.tiff", "2.tiff")} | {os.fsdecode(b"caf\xe9.png")}
    for name in odd:
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy("0001.png", name)
    out = lcbhd.predict(file, ".", os.fsdecode(b"../\xff"))
    assert names(out) == images | odd
    assert len({str(path).lower() for path in drawings(out) if path.is_file()}) == len(images | odd)
    write_json(out / "names.json", [*odd])
    assert {*read_json(out / "names.json")} == odd


def test_a_drawing_that_cannot_be_written_costs_no_result(file, images, at_drawing):
    at_drawing(2, Path("out/0002.png").mkdir)
    with pytest.raises(UserError, match=r"(?s)Cannot write .*0002.png.*for all 6 images"):
        lcbhd.predict(file, ".", "out")
    assert names("out") == images


def noisy(rng, objects, classes, noise, lowest=0.3):
    """A detection on each object, among faint ones on objects and elsewhere."""
    low = np.c_[np.arange(objects) % 90, np.arange(objects) // 90] * 8.0
    sample = Sample("", None, 768, 768, np.c_[low, low + 6], rng.integers(classes, size=objects))
    low = np.vstack([low, rng.random((noise, 2)) * 760]) + rng.random((objects + noise, 2))
    scores = np.r_[rng.uniform(lowest, 1, objects), rng.uniform(0.001, 0.01, noise)]
    labels = np.r_[sample.labels, rng.integers(classes, size=noise)]
    return sample, Detections(np.c_[low, low + 6], scores, labels)[np.argsort(-scores)]


@pytest.mark.parametrize("objects, classes", [(50, 1), (400, 10), (5000, 2)])
def test_pruning_changes_no_protocols_figures(objects, classes):
    sample, found = noisy(np.random.default_rng(0), objects, classes, 60_000, lowest=0.001)
    kept, names = pruned(found, 768**2), [*map(str, range(classes))]
    assert len(kept) <= 15_000 and len(kept.above(0.1)) == len(found.above(0.1))
    for protocol in metrics.PROTOCOLS:
        before, after = (metrics.score([sample], [d], names, protocol) for d in (found, kept))
        assert all(before[key] == after[key] for key in before.keys() - {"over_cap", "lost_AP"})


def test_pruning_bounds_any_model_but_leaves_room_in_a_large_image():
    _, found = noisy(np.random.default_rng(0), 100_000, 80, 0)
    assert len(pruned(found, 768**2)) <= 30_000 and len(pruned(found, 6000**2)) == 100_000
    found.labels[-100:] = 80
    assert (pruned(found, 768**2).labels == 80).sum() == 100


def test_a_weak_models_file_is_small_and_scores_as_its_weights_do(tmp_path):
    file, dataset = weak(tmp_path, imgsz=256, name="yolov8n-p2"), lcbhd.data.scenes(5, 256)
    sample = dataset.samples[0]
    dataset.splits = {**dataset.splits, "val": [sample]}
    Image.fromarray(sample.image()).save(tmp_path / sample.name)
    for side in (128, None):
        out = lcbhd.predict(file, tmp_path / sample.name, tmp_path / str(side), slice=side)
        assert len(read_json(out / "detections.json")) <= 4500
        assert (out / "detections.json").stat().st_size < 2e6
    for protocol in (None, *metrics.PROTOCOLS):
        options = {"split": "val", "protocol": protocol}
        assert lcbhd.evaluate(dataset, pred=out, **options) == lcbhd.evaluate(
            dataset, file, **options
        )


@pytest.mark.parametrize("seed", range(3))
def test_only_faint_covariances_are_rounded_and_stay_positive_definite(seed):
    rng = np.random.default_rng(seed)
    root = np.tril(rng.normal(size=(500, 4, 4))) * 10 ** rng.uniform(-2, 2, (500, 4, 1))
    covariance = root @ root.swapaxes(1, 2) + 1e-9 * np.eye(4)
    found = Detections(np.ones((500, 4)), rng.random(500), np.zeros(500, int), covariance)
    stored = np.array([row["covariance"] for row in found.to_coco(1, "", [0])])
    faint, spread = found.scores < 0.25, np.sqrt(np.einsum("nii->ni", covariance))
    assert (
        np.array_equal(stored[~faint], covariance[~faint]) and np.linalg.eigvalsh(stored).min() > 0
    )
    assert abs((stored - covariance) / spread[:, None] / spread[..., None]).max() < 1e-4
    assert len(json.dumps(stored[faint].tolist())) < 0.8 * len(
        json.dumps(covariance[faint].tolist())
    )
