"""From whatever path a user gives to the right dataset and the right images, or to a message."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from layouts import LAYOUTS, ONE_FILE, TRUTH, build, one_file, rows_of, save_image, write

from lcbhd import UserError
from lcbhd.cli import main
from lcbhd.data import FORMATS, load, show
from lcbhd.data.readers.folders import split_of

PLAIN = [name for name in LAYOUTS if "," not in name and name != "darknet"]
SOME, REST = dict([*TRUTH.items()][:4]), dict([*TRUTH.items()][4:])
BOX = [[0, 1, 1, 5, 5]]


def scored(dataset):
    return dataset.own_splits and sorted(s.name[-10:-4] for s in dataset.split(dataset.reported))


def test_the_formats_are_listed_without_an_image_library():
    code = "import sys; from lcbhd.data import FORMATS; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_format_is_chosen_by_name(tmp_path, capsys):
    build(build(tmp_path, "yolo", TRUTH), "csv", SOME)
    assert load(tmp_path).format == "yolo" and "--format csv" in capsys.readouterr().err
    assert show(tmp_path, format="csv").facts["images"] == 4
    with pytest.raises(UserError, match="dota: DOTA") as error:
        load(tmp_path, "dota")
    assert "YOLO" not in str(error.value)
    with pytest.raises(UserError, match=", ".join(FORMATS)):
        load(tmp_path, "kitti")


@pytest.mark.parametrize("layout", PLAIN)
def test_a_zip_and_a_dataset_one_folder_down(tmp_path, monkeypatch, layout):
    monkeypatch.setattr("lcbhd.data.archives.cache_folder", lambda: tmp_path / "cache")
    build(tmp_path / "repo/BOATS", layout, TRUTH)
    write(tmp_path / "repo/scripts/notes.md", "")
    archive = shutil.make_archive(tmp_path / "my boats", "zip", tmp_path, "repo")
    for source in (tmp_path / "repo", archive, archive):
        assert rows_of(dataset := load(source)) == TRUTH and dataset.samples[0].has_image
    assert len(list(tmp_path.glob("cache/*/*/*"))) == 1


def test_several_datasets_and_other_archives_are_named(tmp_path):
    build(tmp_path / "a/one", "voc", TRUTH)
    save_image(tmp_path / "a/more photos/1.jpg")
    with pytest.raises(UserError, match=r"Give one of those in it:\s+\S+VOCdevkit|a.one"):
        load(tmp_path / "a")
    for name in ("x.tar.gz", "y.zip"):
        write(tmp_path / "b" / name, "")
    messages = {"b": "holds archives: x.tar.gz, y.zip", "b/x.tar.gz": "Unpack it"}
    for name, message in (messages | {"b/y.zip": "not a sound archive"}).items():
        with pytest.raises(UserError, match=message):
            load(tmp_path / name)


@pytest.mark.parametrize(
    "split, names",
    [
        ("val", "val Valid VALIDATION eval Evaluation dev val2017 ValSet dev_set validation-data"),
        ("test", "Test testing holdout Hold-Out held-out held_out HeldOut testset test-dev"),
        ("train", "Train trainset training_data obj_train_data train-eval"),
        (None, "images VOCdevkit latest devices value interval dataset set"),
    ],
)
def test_the_usual_names_of_splits(split, names):
    assert {name: split_of(name) for name in names.split()} == dict.fromkeys(names.split(), split)


@pytest.mark.parametrize(
    "layout",
    [
        *(name for name in PLAIN if name != "voc"),
        "voc, in labels",
        "yolo, flat",
        "voc, flat",
        "visdrone, flat",
        "coco, flat",
    ],
)
@pytest.mark.parametrize("train, name", [("train", "Held-Out"), ("Training", "dev"), ("", "EVAL")])
def test_a_test_set_in_its_own_folder_is_respected_in_every_format(tmp_path, layout, train, name):
    build(tmp_path / train, layout, SOME)
    build(tmp_path / name, layout, REST)
    dataset = load(tmp_path)
    assert scored(dataset) == [*REST] and len(dataset.samples) == 6 and not dataset.problems


@pytest.mark.parametrize("form", ONE_FILE)
@pytest.mark.parametrize("written", ["images/{}/{}.jpg", "D:\\work\\{}\\{}.jpg", "{1}.jpg"])
def test_one_label_file_over_split_folders(tmp_path, form, written):
    places = {stem: "train" if stem in SOME else "holdout" for stem in TRUTH}
    for stem, split in places.items():
        save_image(tmp_path / f"images/{split}/{stem}.jpg")
    images = {written.format(places[stem], stem): rows for stem, rows in TRUTH.items()}
    write(tmp_path / ONE_FILE[form], one_file(form, images))
    assert scored(dataset := load(tmp_path)) == [*REST] and rows_of(dataset) == TRUTH


@pytest.mark.parametrize("layout", ["csv", "cvat", "dota", "labelme", "widerperson", "yolo"])
def test_a_list_sets_a_test_set_apart(tmp_path, layout):
    for name, part in (("train", SOME), ("Held-Out", REST)):
        write(build(tmp_path, layout, TRUTH) / f"{name}.txt", "\n".join(part))
    assert scored(load(tmp_path)) == [*REST]


def test_a_folder_of_drawings_called_eval_is_no_test_set(tmp_path):
    save_image(build(tmp_path, "yolo", TRUTH) / "eval/images/000001.jpg")
    assert not load(tmp_path).own_splits


@pytest.mark.parametrize("form", ONE_FILE)
@pytest.mark.parametrize("seed", range(12))
def test_a_path_from_another_machine_never_gets_a_wrong_file(tmp_path, form, seed):
    rng = np.random.default_rng(seed)
    names = [f"{day}/{n}.jpg" for day in ("day1", "day2", "day3") for n in range(3)]
    there = {name: tmp_path / "images" / name for name in names if rng.random() < 0.6}
    for path in there.values():
        save_image(path)
    top = rng.choice(["/home/ann/set/", "C:\\Users\\Ann\\", "../../"])
    write(tmp_path / ONE_FILE[form], one_file(form, {top + name: BOX for name in names}))
    dataset = load(tmp_path)
    assert [s.source if s.has_image else None for s in dataset.samples] == [*map(there.get, names)]
    assert sum(suspect.kind == "missing-image" for suspect in dataset.suspects) == 9 - len(there)


@pytest.mark.parametrize("form", ONE_FILE)
@pytest.mark.parametrize(
    "written, files",
    [(["/a/1.jpg", "/b/1.jpg"], ["1.jpg"]), (["/a/1.jpg"], ["x/1.jpg", "y/1.jpg"])],
)
def test_a_path_that_may_mean_another_image_is_reported(tmp_path, form, written, files):
    for name in files:
        save_image(tmp_path / name)
    write(tmp_path / ONE_FILE[form], one_file(form, dict.fromkeys(written, BOX)))
    dataset = load(tmp_path)
    assert not any(sample.has_image for sample in dataset.samples)
    assert {suspect.kind for suspect in dataset.suspects} == {"ambiguous-image"}


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize(
    "config, suspect",
    [
        ("train: ../train/images\nval: ../valid/images", "two-places"),
        ("train: /content/a/train/images\nvalid: /content/a/valid/images", "moved-path"),
        ("path: D:\\a\ntrain: D:\\a\\train\\images\nval: [D:\\a\\valid\\images]", "moved-path"),
        ("train: train/images\nval: list.txt", None),
    ],
)
def test_yaml_paths_mean_the_export_itself(tmp_path, monkeypatch, config, suspect, relative):
    for split, part in (("train", SOME), ("valid", REST)):
        build(tmp_path / "v2" / split, "yolo", part)
        build(tmp_path / split, "yolo", {"000009": BOX})  # an older export
    write(tmp_path / "v2/list.txt", "".join(f"/content/a/valid/images/{s}.jpg\n" for s in REST))
    write(tmp_path / "v2/data.yaml", config)
    monkeypatch.chdir(tmp_path)
    dataset = load("v2" if relative else tmp_path / "v2/data.yaml")
    assert rows_of(dataset) == TRUTH and scored(dataset) == [*REST] and not dataset.problems
    assert {each.kind for each in dataset.suspects} == {suspect} - {None}


@pytest.mark.parametrize("train, val", [("/a/day1/", "/a/day2/"), ("", "/a/val/"), ("", "vall/")])
def test_a_yaml_path_never_falls_back_on_another_splits_folder(tmp_path, train, val):
    write(build(tmp_path, "yolo", TRUTH) / "a.yaml", f"train: {train}images\nval: {val}images")
    with pytest.raises(UserError, match="Edit its 'val:' line"):
        load(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
@pytest.mark.parametrize("layout", ["yolo", "voc", "visdrone", "dota", "labelme", "coco"])
def test_names_that_are_not_utf_8(tmp_path, capsys, layout):
    odd = os.fsdecode(b"caf\xe9")
    root = build(tmp_path / odd, layout, {odd: BOX * 2, f"{odd}2": BOX})
    assert main(["data", "show", str(root), "--out", str(tmp_path / "out")]) == 0
    assert "2 images, 3 boxes" in capsys.readouterr().out
    assert main(["data", "show", str(root), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["missing_pictures"] == 0


ODD_TEXT = [
    "",
    "-1",
    "1e999",
    "nan",
    "9" * 400,
    "0.5",
    "x",
    '"',
    ",",
    " ",
    "\n",
    "\0",
    "é",
    "²",
    "/",
]
ODD_TEXT += ["..", "<", "[", "{", ":", "*a"]
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1e308,
    float("nan"),
    10**400,
    "",
    "x",
    "\0",
    "x" * 300,
    [],
    {},
    [[]],
]


def spoil_text(content, rng):
    pieces = re.findall(r"[\w.]+|\W", content) or [""]
    for at in rng.integers(len(pieces), size=rng.integers(1, 4)):
        pieces[at] = rng.choice([*ODD_TEXT, *rng.choice(pieces, 5)])
    return "".join(pieces[: rng.integers(len(pieces) + 1) if rng.random() < 0.1 else None])


def spoil_value(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.12:
        return ODD_VALUES[rng.integers(len(ODD_VALUES))]
    key = [*(value if isinstance(value, dict) else range(len(value)))][rng.integers(len(value))]
    value[key] = spoil_value(value[key], rng)
    if rng.random() < 0.1:
        del value[key]
    return value


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("layout", [*PLAIN, "yaml", "nwpu"])
def test_spoilt_labels_give_a_dataset_or_a_message(tmp_path, layout):
    if layout == "nwpu":
        save_image(tmp_path / "positive image set/1.jpg")
        write(tmp_path / "ground truth/1.txt", "(1,2),(3,4),1\n(5,6),(17,18),10\n")
    else:
        build(tmp_path, layout.replace("yaml", "yolo"), REST)
    if layout == "yaml":
        write(tmp_path / "val.txt", "images/000005.jpg\n/a/000006.jpg")
        write(tmp_path / "a.yaml", "path: .\ntrain: [images]\nval: val.txt\nkpt_shape: [1, 2]\n"
              "names: {0: a, 1: b, 2: c}")  # fmt: skip
    files = sorted(file for file in tmp_path.rglob("*.*") if file.suffix != ".jpg")
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(200):
        content = (file := files[rng.integers(len(files))]).read_text()
        if file.suffix == ".json" and rng.random() < 0.8:
            write(file, json.dumps(spoil_value(json.loads(content), rng)))
        else:
            write(file, spoil_text(content, rng))
        try:
            summary = show(tmp_path)
            json.dumps([summary.facts, str(summary)], allow_nan=False)
            for sample in summary.dataset.samples:
                assert (sample.boxes[:, 2:] > sample.boxes[:, :2]).all()
            outcomes.add("read")
        except UserError:
            outcomes.add("refused")
        write(file, content)
    assert outcomes == {"read", "refused"}
