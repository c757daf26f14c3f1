import hashlib
import shutil
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from lcbhd import UserError
from lcbhd.data import Sample, images, load, scenes
from lcbhd.data.images import GREY, image_size, read_image, turn_boxes
from lcbhd.detections import centre_form


@pytest.fixture
def folder(yolo_folder, tmp_path):
    return shutil.copytree(yolo_folder, tmp_path / "toy")


@pytest.fixture
def nwpu(tmp_path):
    for name in ("positive image set", "ground truth"):
        (tmp_path / name).mkdir()
    Image.new("RGB", (400, 320)).save(tmp_path / "positive image set/001.jpg")
    (tmp_path / "ground truth/001.txt").write_bytes(b"( 72,30),(133,305),10 \r\n(1,2),(3,4),1\n\n")
    return tmp_path


def names(dataset):
    return {split: [sample.name for sample in part] for split, part in dataset.splits.items()}


def assert_same_labels(a, b):
    for one, other in zip(a.samples, b.samples, strict=True):
        np.testing.assert_allclose(one.boxes, other.boxes, atol=1e-4)
        np.testing.assert_array_equal(one.labels, other.labels)


def test_scenes_are_seeded_and_boxes_hug_their_objects():
    shown, again = scenes(12), scenes(30)
    hidden = scenes(12, contrast=0)
    assert not np.array_equal(shown.samples[0].image(), scenes(1, seed=1).samples[0].image())
    for sample, twin, blank in zip(shown.samples, again.samples, hidden.samples, strict=False):
        assert np.array_equal(sample.image(), twin.image())
        changed = (sample.image() != blank.image()).any(2)
        covered = np.zeros_like(changed)
        for box in sample.boxes:
            (x0, y0), (x1, y1) = np.floor(box[:2]).astype(int), np.ceil(box[2:]).astype(int)
            covered[y0:y1, x0:x1] = True
            rows, columns = changed[y0:y1, x0:x1].nonzero()
            assert np.ptp(rows) >= y1 - y0 - 3 and np.ptp(columns) >= x1 - x0 - 3
        assert not (changed & ~covered).any()


def test_label_noise_has_the_covariance_asked_for():
    covariance = np.array([[1, 0.6, 0, 0], [0.6, 1, 0, 0], [0, 0, 0.5, -0.2], [0, 0, -0.2, 0.3]])
    clean, noisy = scenes(300), scenes(300, label_noise=covariance)
    truth, labels = (centre_form(np.vstack([s.boxes for s in d.samples])) for d in (clean, noisy))
    np.testing.assert_allclose(np.cov((labels - truth).T), covariance, atol=0.1)
    assert np.array_equal(clean.samples[7].image(), noisy.samples[7].image())


def test_the_far_cue_sets_the_class():
    for sample in scenes(20, far_cue=True).samples:
        orange = (sample.image()[:8] == (235, 110, 30)).all(2).sum() >= 128
        assert set(sample.labels) == {0 if orange else 1} and sample.boxes[:, 1].min() >= 64


def test_yolo_round_trip(folder):
    dataset = load(folder)
    assert_same_labels(dataset, scenes(20, size=64))
    assert dataset.classes == ["car", "tank", "plane"] and not dataset.own_splits
    for split, samples in dataset.splits.items():  # the rule as data/README.md states it
        for sample in samples:
            n = int(hashlib.sha256(sample.source.read_bytes()).hexdigest()[:16], 16)
            assert split == ("val" if n % 5 == 0 else "tune" if n % 10 == 3 else "train")


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "  \n\n"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" ", ","),
        lambda text: text.replace(" ", ";") + ";;;;\n",
        lambda text: text.replace(" ", ";").replace(".", ","),
        str.rstrip,
    ],
)
def test_labels_as_people_save_them(folder, yolo_folder, resave):
    for file in list((folder / "labels").iterdir()):
        file.write_bytes(resave(file.read_text()).encode())
        file.rename(file.with_suffix(".TXT"))
    (folder / "labels").rename(folder / "Labels")
    (folder / "images/._0001.png").write_text("macOS metadata")
    assert_same_labels(load(folder), load(yolo_folder))


@pytest.mark.parametrize(
    "line, message",
    [
        ("0 0.5 0.5 0.1", "expected"),
        ("car 0.5 0.5 0.1 0.1", "expected"),
        ("0 nan 0.5 0.1 0.1", "expected"),
        ("0 0,5 0,5 0,1 0,1", "expected"),
        ("3 0.5 0.5 0.1 0.1", "class 3 is not one of 0 to 2"),
        ("0.5 0.5 0.5 0.1 0.1", "class 0.5"),
        ("0 30 30 10 10", "coordinates must be fractions"),
    ],
)
def test_a_malformed_line_is_named(folder, line, message):
    (folder / "labels/0004.txt").write_text(f"0 0.5 0.5 0.1 0.1\n\n{line}\n")
    with pytest.raises(UserError, match=f"0004.txt, line 3: {message}"):
        load(folder)


def test_what_is_left_out_is_reported(folder):
    (folder / "labels/0004.txt").write_text("0 0.5 0.5 0.1 0\n")
    (folder / "labels/0006.txt").rename(folder / "labels/stray.txt")
    dataset = load(folder)
    assert len(dataset.samples) == 20 and dataset.samples[5].boxes.shape == (0, 4)
    assert "0004.txt, line 1" in str(dataset.problems[0]) and "stray.txt" in str(
        dataset.problems[1]
    )


def test_yaml_splits_never_overlap(folder):
    (folder / "val.txt").write_text("./images/0001.png\r\nimages\\0002.png\n\n")
    (folder / "data.yaml").write_text("train: images\nval: val.txt\ntest:\nnames: [no, 007, c]\n")
    dataset = load(folder)
    assert dataset.own_splits and dataset.classes == ["no", "007", "c"]
    assert names(dataset)["val"] == ["0001.png", "0002.png"]
    assert sorted(sum(names(dataset).values(), [])) == [s.name for s in dataset.samples]


def test_a_yaml_that_validates_on_its_training_images_gets_fixed_splits(folder, yolo_folder):
    config = folder.parent / "toy.yaml"
    config.write_text("path: toy\ntrain: images\nval: images\nnames: {0: a, 2: c, 1: b}\n")
    assert names(load(config)) == names(load(yolo_folder))
    assert load(config).classes == ["a", "b", "c"]


def test_split_folders_with_repeated_file_names(yolo_folder, tmp_path):
    for split in ("train", "valid"):
        shutil.copytree(yolo_folder, tmp_path / split)
    splits = names(load(tmp_path))
    assert [len(part) for part in splits.values()] == [18, 2, 20]
    assert splits["val"][0] == "valid/images/0001.png"


@pytest.mark.parametrize(
    "text, message",
    [
        ("train: [", "not valid YAML"),
        ("names: [a]", "needs a 'train:'"),
        ("train: elsewhere", "elsewhere does not exist"),
        ("train: images\nnames: {1: a, 2: b, 3: c}", "'names' must"),
    ],
)
def test_bad_yaml(folder, text, message):
    (folder / "data.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load(folder)


def test_nwpu_by_hand(nwpu):
    (sample,) = load(nwpu).samples
    assert sample.boxes.tolist() == [[72, 30, 133, 305], [1, 2, 3, 4]]
    assert [load(nwpu).classes[label] for label in sample.labels] == ["vehicle", "airplane"]
    (nwpu / "ground truth/001.txt").unlink()
    with pytest.raises(UserError, match="001.jpg has no label file"):
        load(nwpu)


def test_images_are_turned_upright(tmp_path):
    image, exif = Image.new("RGB", (40, 20)), Image.Exif()
    image.paste("white", (0, 0, 10, 10))
    exif[0x0112] = 6  # to be shown turned clockwise
    image.save(tmp_path / "a.jpg", exif=exif)
    assert image_size(tmp_path / "a.jpg") == (20, 40)
    assert read_image(tmp_path / "a.jpg")[:8, -8:].min() > 200


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "I;16"])
def test_any_image_mode_gives_rgb_bytes(tmp_path, mode):
    grey = np.array([[0, 51, 255]], np.uint8)
    deep = Image.fromarray(grey.astype(np.uint16) * 16)
    (deep if mode == "I;16" else Image.fromarray(grey).convert(mode)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png").tolist() == [[[0] * 3, [51] * 3, [255] * 3]]


def test_real_nwpu(real_data):
    dataset = load(real_data / "nwpu-vhr-10")
    counts = np.bincount(np.concatenate([sample.labels for sample in dataset.samples]))
    assert counts.tolist() == [757, 302, 655, 390, 524, 159, 163, 224, 124, 598]
    assert names(dataset)["val"] == [f"{number:03}.jpg" for number in range(5, 651, 5)]
    assert len(dataset.split("train")) == 455 and not dataset.problems


def test_real_coco128(real_data):
    dataset = load(real_data / "coco128")
    assert len(dataset.samples) == 128 and sum(len(s.boxes) for s in dataset.samples) == 929
    assert dataset.classes[::79] == ["person", "toothbrush"] and len(dataset.problems) == 2


def test_sirst_by_hand(tmp_path):
    mask = np.zeros((20, 40), np.uint8)
    mask[2, 4] = mask[3, 5] = mask[10:14, 20:22] = 255  # touching at a corner is one target
    for name in ("images", "masks"):
        (tmp_path / name).mkdir()
    Image.new("L", (20, 10)).save(tmp_path / "images/Misc_1.png")
    Image.fromarray(mask).save(tmp_path / "masks/Misc_1_pixels0.png")
    assert load(tmp_path).samples[0].boxes.tolist() == [[2, 1, 3, 2], [10, 5, 11, 7]]


def test_real_sirst(real_data):
    dataset = load(real_data / "sirst")
    assert {k: len(v) for k, v in dataset.splits.items()} == {"train": 256, "tune": 85, "test": 86}
    assert sum(len(s.boxes) for s in dataset.samples) == 533 and dataset.reported == "test"


def test_a_linked_validation_folder_is_held_out(folder, yolo_folder):
    for kind in ("images", "labels"):
        (folder / kind / "Validation").symlink_to(yolo_folder / kind)
    (folder / "images/loop").symlink_to(folder / "images")
    assert [len(part) for part in load(folder).splits.values()] == [18, 2, 20]


def test_a_test_set_stays_held_out_when_val_repeats_train(folder):
    (folder / "test.txt").write_text("images/0001.png")
    (folder / "data.yaml").write_text("train: images\nval: images\ntest: test.txt\n")
    dataset = load(folder)
    assert names(dataset)[dataset.reported] == ["0001.png"]
    assert "0001.png" not in names(dataset)["train"]


@pytest.mark.parametrize("entry, problems", [("~", 0), ("../test/images", 1)])
def test_an_absent_test_set_does_not_stop_training(folder, entry, problems):
    (folder / "data.yaml").write_text(f"train: images\nval: images\ntest: {entry}\n")
    assert len(load(folder).problems) == problems


@pytest.mark.parametrize("values, grey", [([np.nan, 1, 2, 6], [0, 0, 51, 255]), ([7, 7], [0, 0])])
def test_float_images_with_gaps_or_no_contrast(tmp_path, values, grey):
    Image.fromarray(np.array([values], np.float32)).save(tmp_path / "a.tif")
    assert read_image(tmp_path / "a.tif")[0, :, 0].tolist() == grey


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("tag", range(1, 9))
def test_every_rotation_tag(tmp_path, monkeypatch, suffix, tag):
    monkeypatch.setattr(images, "STRIP", 100)
    pixels = np.zeros((16, 48, 3), np.uint8)
    pixels[:8, 8:24] = 255
    stored, file = Image.fromarray(pixels), tmp_path / f"é 图.{suffix}"
    stored.getexif()[0x0112] = tag
    stored.save(file, exif=stored.getexif(), lossless=True)
    upright = ImageOps.exif_transpose(stored)
    assert np.array_equal(read_image(file) > 127, np.array(upright) > 127)
    monkeypatch.setattr(ImageFile.ImageFile, "load", None)
    assert image_size(file) == upright.size
    box = turn_boxes(np.array([[8, 0, 24, 8]]), upright.size, tag)
    assert box.tolist() == [list(upright.getbbox())]


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"comment": "x" * 2000}])
def test_sizes_of_jpegs_with_no_tag(tmp_path, mode, options):
    Image.new(mode, (300, 17)).save(tmp_path / "a.jpg", **options)
    assert image_size(tmp_path / "a.jpg") == (300, 17)
    assert read_image(tmp_path / "a.jpg").shape == (17, 300, 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("height", [25_000, 25_001, 60_000])
def test_the_limit_on_pixels_is_read_from_the_header(tmp_path, suffix, height):
    Image.new("L", (8, 8)).save(file := tmp_path / f"a.{suffix}")
    content = bytearray(file.read_bytes())
    if suffix == "png":
        struct.pack_into(">II", content, 16, 20_000, height)
        struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    else:
        struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, height, 20_000)
    file.write_bytes(content)
    if height == 25_000:
        assert image_size(file) == (20_000, height)
    for read in (image_size, read_image) if height > 25_000 else ():
        with pytest.raises(UserError, match="over 500 megapixels"):
            read(file)


def test_an_image_cut_short_is_named(tmp_path):
    Image.fromarray(scenes(1).samples[0].image()).save(file := tmp_path / "a.jpg")
    file.write_bytes(file.read_bytes()[:900])
    with pytest.raises(UserError, match="a.jpg.*truncated"):
        read_image(file)


def test_training_sees_grey_in_ignored_places_but_every_labelled_object():
    image, box = np.zeros((10, 20, 3), np.uint8), np.array([[2.5, 2, 4, 4]])
    regions = {"ignored": np.array([[-3, -3, 6, 6]]), "crowds": np.array([[15, 5, 25, 8]])}
    expected = np.zeros((10, 20), np.uint8)
    expected[:6, :6] = expected[5:8, 15:] = GREY
    expected[2:4, 2:4] = 0
    painted = Sample("a", image, 20, 10, box, np.array([0]), **regions).training_image()
    assert (painted == expected[..., None]).all() and not image.any()
