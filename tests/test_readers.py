"""Each layout is written here by plain string formatting, and read back."""

import json
import shutil

import numpy as np
import pytest
from layouts import (
    HEIGHT,
    LAYOUTS,
    NAMES,
    TRUTH,
    WIDTH,
    build,
    coco,
    rows_of,
    save_image,
    stems,
    task,
    text,
    write,
    xml,
)
from PIL import Image

from lcbhd import UserError, evaluate
from lcbhd.data import load


@pytest.fixture
def truth():
    return TRUTH


@pytest.mark.parametrize("layout", LAYOUTS)
def test_truth_comes_back_and_scores_100(tmp_path, truth, layout):
    dataset = load(build(tmp_path / "données 图", layout, truth))
    assert rows_of(dataset) == truth and dataset.format == LAYOUTS[layout][0]
    assert not dataset.problems and not dataset.suspects
    assert dataset.samples[0].image().shape == (HEIGHT, WIDTH, 3)
    ids = {"coco": (0, 5, 90), "yolo": (0, 1, 2)}.get(dataset.format, (1, 2, 3))
    results = [
        {"file_name": sample.name, "category_id": ids[c], "bbox": box, "score": 1}
        for sample, rows in zip(dataset.samples, truth.values(), strict=True)
        for c, *box in rows
    ]
    write(tmp_path / "results.json", json.dumps(results))
    assert evaluate(dataset, pred=tmp_path / "results.json")["AP"] == 100


def as_cells(separator, quote=""):
    def resave(content):
        rows = [line.replace(",", " ").split() for line in content.splitlines()]
        rows = [row + [""] * (9 - len(row)) for row in [*rows, []]]
        lines = (separator.join(quote + cell + quote for cell in row) for row in rows)
        return "\r\n".join(lines).encode("utf-8-sig")

    return resave


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if "," not in name])
@pytest.mark.parametrize(
    "resave, tables_only",
    [
        (lambda content: content.replace("\n", "\r\n").encode("utf-8-sig"), False),
        (lambda content: content.replace("\n", "\r").encode(), False),
        (lambda content: ("\n" + content.replace("\n", " \n\n")).encode(), False),
        (as_cells(","), True),
        (as_cells(";", '"'), True),
        (as_cells("\t"), True),
    ],
)
def test_files_as_windows_and_spreadsheets_save_them(tmp_path, truth, layout, resave, tables_only):
    build(tmp_path, layout, truth)
    for file in tmp_path.rglob("*.*"):
        if file.suffix in (".txt", ".csv") or (file.suffix != ".jpg" and not tables_only):
            file.write_bytes(resave(file.read_text()))
    dataset = load(tmp_path)
    assert rows_of(dataset) == truth and not dataset.problems and not dataset.suspects
    assert dataset.classes == NAMES or layout in ("visdrone", "widerperson")


@pytest.mark.parametrize(
    "layout", ["visdrone", "widerperson", "yolo", "coco", "csv", "dota", "labelme", "label-studio"]
)
def test_another_encoding_is_named(tmp_path, truth, layout):
    build(tmp_path, layout, truth)
    for file in [*tmp_path.rglob("*.txt"), *tmp_path.rglob("*.json"), *tmp_path.rglob("*.csv")]:
        file.write_bytes(file.read_text().encode("utf-16"))
    with pytest.raises(UserError, match="Save it again as UTF-8"):
        load(tmp_path)


@pytest.mark.parametrize(
    "layout, content, message",
    [
        ("visdrone", "1,1,5,5,1,4,0,0\n\n1,1,5,5,1,4\n", "line 3: expected left,top"),
        ("visdrone", "1,1,5,5,1,12,0,0", "line 1: class 12 is not one of 0 to 11"),
        ("visdrone", "1,1,5,5,0.9,4,-1,-1", "line 1: .*Detections go to --pred"),
        ("visdrone", "1,1,5,1e99,1,4,0,0", "line 1: expected"),
        ("widerperson", "\n1\n0 1 1 5 5", "line 3: class 0 is not one of 1 to 5"),
        ("voc", xml([[0, 1, 1, 5, 5]] * 2)[:-20], "not XML.*line 3"),
        ("voc", "", "not XML"),
        ("voc", "<annotations/>", "no Pascal VOC file"),
        ("voc", xml([[0, 1, 1, 5, 5], [0, 2.5, 1, 5, 5]]).replace(".", ","), "line 3: expected"),
        ("polygons", "0 0.5 0.5 0.1 0.1 0.93", "line 1: .*If the last is a confidence"),
        ("polygons", "0 .1 .1 .5 .1 .5 .5 .1 .5 .93", "line 1: .*10 numbers"),
        ("polygons", "\n0 1 1 30 1 30 20 1 20", "line 2: coordinates must be fractions"),
        ("dota", "gsd:1\n1 1 5 1 5 5 1 ship 0", "line 2: expected 'x1 y1"),
        ("csv", "image,x1,y1,x2,y2,label\n\na.jpg,1,2,3,,ant", "line 3: expected the columns"),
        ("csv", 'image,x1,y1,x2,y2,label\na.jpg,1,2,"1,234",4,ant', "line 2: expected"),
        ("csv", "image,x1,y1,x2,y2,label\na.jpg,1,2,3,4,ant,red", "line 2: expected"),
        ("csv", "image,x1,y1,x2,y2,label\na.jpg,.1,.2,.3,.4,ant", "pixels, not fractions"),
        ("csv", "image,x1,y1,x2,y2,label,score\na.jpg,1,2,3,4,ant,.9", "line 2: .*a detection"),
        ("csv", "image,x,y,w,h,label\na.jpg,1,2,3,4,ant", "columns image, xmin, ymin"),
        ("csv", "image,x1,y1,x2,y2,species\na.jpg,1,2,3,4,ant", "xmax, ymax and label"),
        ("cvat", "<annotations><track/></annotations>", "Export it as 'CVAT for images'"),
        ("cvat", "<annotations><image name='a'>\n<box/></image></annotations>", "line 2: .*xtl"),
        ("labelme", '{"shapes": [{"label": "a", "points": [1, 2]}]}', "annotation 1: expected"),
        ("label-studio", json.dumps([task("a.jpg", {"x": 1, "height": 1})]), "annotation 1: exp"),
        ("coco", '{"images": []}', "not a COCO label file"),
        ("coco", '{"images": [],\n', "line 2: not JSON"),
        ("coco", json.dumps(coco({"1": [[0, 1, 1, 5]]})), "annotation 1: expected"),
        ("coco", json.dumps(coco({"1": [[0, 1, 1, 5, np.nan]]})), "annotation 1: .*not finite"),
        ("coco", json.dumps(coco({"1": [], "01": []})), "the same id"),
        ("coco", json.dumps(coco({"1": []})), "has no boxes"),
        (
            "coco",
            json.dumps(coco({"1": [[1, 1, 1, 5, 5]]})).replace('y_id": 5', 'y_id": 1'),
            "annotation 1: category_id 1 is not in",
        ),
    ],
)
def test_a_fault_is_named(tmp_path, truth, layout, content, message):
    write(build(tmp_path, layout, truth) / LAYOUTS[layout][2].format("000002"), content)
    with pytest.raises(UserError, match=message):
        load(tmp_path)


def test_visdrone_as_numpy_saves_it_and_under_a_title(tmp_path):
    np.savetxt(file := tmp_path / "a.txt", [[1, 2, 3, 4, 1, 4, 0, 0]] * 2)
    assert load(tmp_path).samples[0].boxes[0].tolist() == [1, 2, 4, 6]
    write(file, "My labels\n" + file.read_text())
    with pytest.raises(UserError, match="a.txt, line 1: expected left,top"):
        load(tmp_path)


def test_a_folder_with_no_labels_names_the_layouts(tmp_path):
    save_image(tmp_path / "images/1.jpg")
    write(tmp_path / "package.json", '{"name": "x"}')
    with pytest.raises(UserError, match="(?s)WiderPerson.*VisDrone.*YOLO.*COCO.*VOC"):
        load(tmp_path)


def test_visdrone_keeps_what_the_toolkit_sees(tmp_path):
    lines = ["1,2,3,4,1,10,0,0", "1,2,3,4,1,10,0,0", "60,2,9,4,1,1,0,0", "5,5,9,9,0,0,0,0"]
    lines += ["7,7,9,0,0,0,0,0", "8,8,2,2,0,11,0,0", "9,9,2,0,1,4,0,0", "3,3,2,2,0,4,0,0"]
    write(tmp_path / "annotations/a.txt", "\n".join(lines))
    for name in ("a.jpg", "unlabelled.jpg"):
        save_image(tmp_path / "images" / name)
    dataset = load(tmp_path)
    (sample,) = dataset.samples
    assert sample.boxes.tolist() == [[1, 2, 4, 6], [1, 2, 4, 6], [60, 2, 69, 6]]
    assert [dataset.classes[label] for label in sample.labels] == ["motor", "motor", "pedestrian"]
    assert sample.ignored.tolist() == [[5, 5, 14, 14], [7, 7, 16, 7]] and dataset.others == 1
    assert sample.crowds.tolist() == [[3, 3, 5, 5]] and sample.crowd_labels.tolist() == [3]
    assert "unlabelled.jpg" in str(dataset.problems[0]) and "line 7" in str(dataset.problems[1])
    assert {suspect.line: suspect.kind for suspect in dataset.suspects} == {
        2: "repeated-box",
        3: "box-beyond-image",
        5: "empty-region",
    }


def test_visdrone_splits_keep_sequences_whole(tmp_path):
    for part, numbers in (("train", (1, 2, 5, 13)), ("val", (23, 24, 25)), ("test-dev", (30,))):
        name = f"VisDrone2019-DET-{part}"
        folder = tmp_path / name / (name if part == "train" else "")  # as Windows unpacks it
        for stem in (f"{n:07}_0000{frame}_d_0000005" for n in numbers for frame in range(3)):
            write(folder / f"annotations/{stem}.txt", "1,1,5,5,1,4,0,0")
    save_image(tmp_path / "VisDrone2019-DET-test-challenge/images/0000099_00000_d_0000001.jpg")

    def sequences(folder):
        return {key: {int(stem[:7]) for stem in part} for key, part in stems(load(folder)).items()}

    whole = {"train": {1, 2, 5}, "tune": {13}, "val": {23, 24, 25}, "test": {30}}
    assert sequences(tmp_path) == whole and load(tmp_path).protocol == "visdrone"
    lone = {"train": {24}, "tune": {23}, "val": {25}}
    assert sequences(tmp_path / "VisDrone2019-DET-val") == lone
    with pytest.raises(UserError, match="0000001_00000_d_0000005.jpg is missing"):
        load(tmp_path).split("train")[0].image()


def test_widerperson(tmp_path, truth):
    build(tmp_path, "widerperson", truth)
    write(tmp_path / "Annotations/000001.jpg.txt", "3\n4 1 2 3 4\n5 5 6 7 8\n")
    (tmp_path / "Annotations/000006.jpg.txt").unlink()
    for split, numbers in (("train", (1, 2, 3)), ("val", (4, 5)), ("test", (6,))):
        write(tmp_path / f"{split}.txt", "".join(f"{n:06}\r\n" for n in numbers))
    dataset = load(tmp_path)
    assert dataset.samples[0].ignored.tolist() == [[1, 2, 3, 4], [5, 6, 7, 8]]
    assert [len(part) for part in dataset.splits.values()] == [2, 1, 2] and not dataset.problems
    assert "counts 3 boxes of 2" in str(dataset.suspects[0])


def test_a_coco_file_alone_keeps_ids_areas_and_crowds(tmp_path):
    content = coco({"3": [[2, 1.5, 2, 3, 4], [1, 0, 0, 9, 9], [0, 1, 1, 0, 5]], "2": []})
    content["annotations"][0]["area"] = 7.5
    content["annotations"][1]["iscrowd"] = 1
    content["annotations"].append({"image_id": 99, "category_id": 5, "bbox": [1, 1, 2, 2]})
    write(tmp_path / "a.json", json.dumps(content))
    dataset = load(tmp_path / "a.json")
    empty, sample = dataset.samples
    assert (empty.id, sample.id, sample.width, dataset.class_ids) == (14, 21, WIDTH, [0, 5, 90])
    assert sample.boxes.tolist() == [[1.5, 2, 4.5, 6]] and sample.areas.tolist() == [7.5]
    assert sample.crowds.tolist() == [[0, 0, 9, 9]] and sample.crowd_labels.tolist() == [1]
    assert "annotation 3" in str(dataset.problems[0]) and "annotation 4" in str(dataset.problems[1])
    with pytest.raises(UserError, match="3.jpg is missing"):
        sample.image()


@pytest.mark.parametrize("where", ["images/{}", "{}", "{}/images"])
@pytest.mark.parametrize("absent", ["", "train"])
def test_ai_tod_counts_each_image_once(tmp_path, truth, where, absent):
    keys = list(truth)
    parts = {"train": keys[:3], "val": keys[3:5], "trainval": keys[:5], "test": keys[5:]}
    for split, part in parts.items():
        for stem in part:
            save_image(tmp_path / where.format(split) / f"{stem}.jpg")
        old, new = {stem: [[0, 1, 1, 2, 2]] for stem in part}, {stem: truth[stem] for stem in part}
        if split != absent:
            write(tmp_path / f"annotations/aitod_{split}_v1.json", json.dumps(coco(old)))
            write(tmp_path / f"annotations/aitodv2_{split}.json", json.dumps(coco(new)))
    dataset = load(tmp_path)
    assert stems(dataset) == {
        "train": keys[:2],
        "tune": keys[2:3],
        "val": keys[3:5],
        "test": keys[5:],
    }
    assert rows_of(dataset) == truth and len(dataset.samples) == 6 and not dataset.suspects
    assert (dataset.name, dataset.protocol) == ("AI-TOD-v2", "aitod")
    assert dataset.splits["val"][0].source.parent == tmp_path / where.format("val")


def test_coco_as_its_makers_ship_it(tmp_path, truth):
    for split in ("train2017", "val2017"):  # with the same file names, as many exports have
        for stem in truth:
            save_image(tmp_path / split / f"{stem}.jpg")
        for kind in ("instances", "captions", "person_keypoints"):
            write(tmp_path / f"annotations/{kind}_{split}.json", json.dumps(coco(truth)))
    write(tmp_path / "annotations/test.json", json.dumps(coco({"9": []})))
    dataset = load(tmp_path)
    assert [len(part) for part in dataset.splits.values()] == [5, 1, 6]
    assert stems(dataset)["val"][0] == "val2017/000001"
    alone = load(tmp_path / "annotations/instances_val2017.json")
    assert alone.samples[0].source == tmp_path / "val2017/000001.jpg"
    write(tmp_path / "annotations/instances_val2017.json", json.dumps(coco(truth, (1, 2, 3))))
    with pytest.raises(UserError, match="differ in their categories"):
        load(tmp_path)
    shutil.copy(tmp_path / "annotations/test.json", tmp_path / "annotations/val2014.json")
    with pytest.raises(UserError, match="same split.*val2014"):
        load(tmp_path)


@pytest.mark.parametrize(
    "images, labels",
    [("{}/img", "{}/xml"), ("{}", "{}"), ("images/{}", "annotations/{}")],  # DUT Anti-UAV's first
)
def test_voc_in_split_folders(tmp_path, truth, images, labels):
    for split in ("train", "val", "test"):
        for stem, rows in truth.items():
            save_image(tmp_path / images.format(split) / f"{stem}.jpg")
            write(tmp_path / labels.format(split) / f"{stem}.xml", xml(rows * (split != "test")))
    dataset = load(tmp_path)
    assert {k: len(part) for k, part in dataset.splits.items()} == {"train": 5, "tune": 1, "val": 6}
    assert len({s.name for s in dataset.samples}) == 12 and "test images" in str(
        dataset.problems[0]
    )


def test_vocdevkit_lists_difficult_objects_and_parts(tmp_path, truth):
    year = build(tmp_path, "voc", truth) / "VOCdevkit/VOC2007"
    part = "<difficult>1</difficult><part><name>leg</name><bndbox><xmin>9</xmin></bndbox></part>"
    write(year / "Annotations/000001.xml", xml([[2, 1, 2, 3, 4]], extra=part))
    lists = {
        "train": (1, 2, 3),
        "val": (4,),
        "trainval": (1, 2, 3, 4),
        "test": (5,),
        "cat_val": (6,),
    }
    for split, numbers in lists.items():
        write(year / f"ImageSets/Main/{split}.txt", "".join(f"{n:06}\n" for n in numbers))
    dataset = load(tmp_path)
    assert [len(part) for part in dataset.splits.values()] == [2, 1, 1, 1]
    assert dataset.classes == NAMES and "000006.xml: no split lists it" in str(dataset.problems[0])
    first = dataset.samples[0]
    assert (first.crowds.tolist(), first.crowd_labels.tolist()) == ([[1, 2, 4, 6]], [2])


def test_a_list_of_classes_orders_vocs_and_closes_it(tmp_path, truth):
    build(tmp_path, "voc, flat", truth)
    (tmp_path / "000001.XML").unlink()  # labelImg saves nothing for an image with no objects
    write(tmp_path / "classes.txt", "cat\nbee\nant\ndog\n")
    turned = {stem: [[2 - c, *box] for c, *box in rows] for stem, rows in truth.items()}
    assert rows_of(load(tmp_path)) == turned
    write(tmp_path / "classes.txt", "cat\nbee\n")
    with pytest.raises(UserError, match=r"line \d: 'ant' is not in the list"):
        load(tmp_path)


@pytest.mark.parametrize("recorded, box", [((32, 64), [1, 2, 4, 6]), ((64, 32), [26, 1, 30, 4])])
def test_labels_drawn_before_an_image_was_turned_turn_with_it(tmp_path, recorded, box):
    (exif := Image.Exif())[0x0112] = 6
    save_image(tmp_path / "a.jpg", exif=exif)
    write(tmp_path / "a.xml", xml([[0, 1, 2, 3, 4]], recorded))
    dataset = load(tmp_path)
    assert dataset.samples[0].boxes.tolist() == [box] and dataset.samples[0].width == 32
    assert len(dataset.suspects) == (recorded == (64, 32))


def test_real_visdrone(real_data):
    sample = load(real_data / "visdrone-sample")
    assert (len(sample.samples), sum(len(s.boxes) for s in sample.samples)) == (365, 25_492)
    assert (len(val := sample.split("val")), sum(len(s.boxes) for s in val)) == (83, 6_923)
    whole = load(real_data / "visdrone-sample/val-annotations")
    counts = np.sum([(1, len(s.boxes), len(s.ignored)) for s in whole.samples], axis=0)
    assert [*counts, whole.others] == [548, 38_759, 1_378, 32]


def test_real_visdrone_quirks(real_data):
    quirks = load(real_data / "visdrone-sample/quirks")
    assert len(quirks.samples) == 9 and max(len(s.boxes) for s in quirks.samples) == 902
    (problem,) = quirks.problems
    assert "9999985_00000_d_0000020.txt, line 12" in str(problem)
    assert (
        sum(note.kind == "repeated-box" for note in quirks.suspects) == 3
        and len(quirks.suspects) == 5
    )


def test_real_truth_is_the_same_in_two_formats(real_data):
    native, converted = (load(real_data / "evaluator" / name) for name in ("", "coco_truth.json"))
    assert native.classes == converted.classes and native.class_ids == converted.class_ids
    for a, b in zip(native.samples, converted.samples, strict=True):
        assert (a.name, a.width, a.height) == (b.name, b.width, b.height)
        assert np.array_equal(a.boxes, b.boxes) and np.array_equal(a.labels, b.labels)


def test_classes_that_differ_only_in_case_are_suspect(tmp_path, truth):
    build(tmp_path, "yolo", truth)
    names = [NAMES[0], NAMES[0].upper(), *NAMES[2:]]
    for file in [*tmp_path.glob("*.yaml"), *tmp_path.rglob("classes.txt")]:
        file.unlink()
    (tmp_path / "classes.txt").write_text("\n".join(names))
    dataset = load(tmp_path)
    assert dataset.classes == names and len(dataset.suspects) == 1
    assert dataset.suspects[0].reason.endswith("differ only in case")


def place(root, truth, images, labels, numbers=range(1, 7)):
    """`images` is a folder; `labels` is a folder and a suffix, such as "labels/val.txt"."""
    folder, suffix = labels.rsplit(".", 1)
    for stem in (f"{n:06}" for n in numbers):
        save_image(root / images / f"{stem}.jpg")
        content = xml(truth[stem]) if suffix == "xml" else text("yolo", truth[stem])
        write(root / folder / f"{stem}.{suffix}", content)


def held_out(dataset):
    return dataset.own_splits and [int(s.name[-10:-4]) for s in dataset.split(dataset.reported)]


@pytest.mark.parametrize(
    "images, labels, train, val",
    [
        ("obj_{}_data", "obj_{}_data.txt", "Train", "Validation"),
        ("images/{}", "labels/{}.txt", "train_set", "val_set"),
        ("images/{}", "labels/{}.txt", "train", "test-dev"),
        ("{}/images", "{}/labels.txt", "training", "val_data"),
        ("{}_images", "{}_annotations.xml", "train", "val"),
        ("{}_photos", "annotations/{}.xml", "train", "val"),
    ],
)
def test_split_folders_of_any_name_are_held_out(tmp_path, truth, images, labels, train, val):
    root = tmp_path / "val/my_test_data"
    place(root, truth, images.format(train), labels.format(train))
    place(root, truth, images.format(val), labels.format(val), (2, 4))
    write(root / "train.txt", "\n".join(truth))  # the names repeat, so only folders can tell
    dataset = load(root.parent)
    assert held_out(dataset) == [2, 4] and len(dataset.samples) == 8 and not dataset.problems
    assert all(val in str(s.source.relative_to(root)) for s in dataset.split(dataset.reported))


@pytest.mark.parametrize(
    "folder, lists", [("", ""), ("obj_train_data", ""), ("my_test", "my_test")]
)
def test_yolo_split_lists(tmp_path, truth, folder, lists):
    place(tmp_path, truth, folder, f"{folder}.txt")
    assert not load(tmp_path).own_splits
    for split, numbers in (("Train", (1, 3, 5, 9)), ("valid", (2, 4))):
        write(tmp_path / lists / f"{split}.txt", "".join(f"data/{n:06}.jpg\n" for n in numbers))
    dataset = load(tmp_path)
    assert held_out(dataset) == [2, 4] and len(dataset.samples) == 5
    assert "000009: it is listed" in str(dataset.problems[0]) and "000006.jpg" in str(
        dataset.problems[1]
    )


def test_an_image_called_test_makes_no_split(tmp_path, truth):
    place(tmp_path, truth, "", ".txt")
    for suffix in (".jpg", ".txt"):
        (tmp_path / f"000002{suffix}").rename(tmp_path / f"test{suffix}")
    dataset = load(tmp_path)
    assert len(dataset.samples) == 6 and not dataset.own_splits and not dataset.problems


@pytest.mark.parametrize("suffix", ["txt", "xml"])
def test_misplaced_labels_are_reported_or_stop_the_command(tmp_path, truth, suffix):
    place(tmp_path, truth, "images/train", f"labels/train.{suffix}", (1, 2, 3))
    place(tmp_path, truth, "images/train/day2", f"labels/day2.{suffix}", (4,))
    save_image(tmp_path / "images/test/9.jpg")
    write(tmp_path / "README.txt", "6 images of 3 classes")
    dataset = load(tmp_path)
    assert rows_of(dataset) == {stem: truth[stem] for stem in list(truth)[:3]}
    label, image, _ = map(str, dataset.problems)
    assert f"000004.{suffix}: " in label and "000004.jpg: " in image
    place(tmp_path, truth, "images/val", f"labels/valid.{suffix}", (5, 6))
    with pytest.raises(UserError, match=f"No 'val' image.*valid.000005.{suffix}"):
        load(tmp_path)


def test_a_yaml_file_alone_notices_misplaced_labels(tmp_path, truth):
    place(tmp_path, truth, "images/train", "labels/train.txt", (1, 2, 3))
    place(tmp_path, truth, "images/val", "labels/valid.txt", (5, 6))
    write(tmp_path / "a.yaml", "train: images/train\nval: images/val\n")
    with pytest.raises(UserError, match="No 'val' image"):
        load(tmp_path / "a.yaml")


def test_a_flat_voc_folder_has_its_subfolders_read(tmp_path, truth):
    place(tmp_path, truth, "", ".xml", (1, 2, 3))
    place(tmp_path, truth, "more", "more.xml", (4, 5, 6))
    place(tmp_path, truth, "more/deeper", "more/deeper.xml", (2,))
    dataset = load(tmp_path)
    assert rows_of(dataset) == truth and len(dataset.problems) == 1
    assert "deeper" in str(dataset.problems[0])


@pytest.mark.parametrize("most, few, form", [(".xml", ".txt", "voc"), (".txt", ".xml", "yolo")])
def test_the_commoner_format_is_read_and_the_other_reported(tmp_path, truth, most, few, form):
    place(tmp_path, truth, "", most, range(1, 6))
    place(tmp_path, truth, "", few, (5, 6))
    write(tmp_path / "classes.txt", "\n".join(NAMES))
    dataset = load(tmp_path)
    assert dataset.format == form and rows_of(dataset) == dict(list(truth.items())[:5])
    files = [problem.file[-10:] for problem in dataset.problems]
    assert files == [f"000005{few}", f"000006{few}", "000006.jpg"]


def test_cvat_exports(tmp_path, truth):
    place(tmp_path, truth, "images/train", "labels/train.txt")
    write(tmp_path / "train.txt", "".join(f"data/images/train/{stem}.jpg\n" for stem in truth))
    write(tmp_path / "data.yaml", "path: .\ntrain: train.txt\n")
    assert rows_of(load(tmp_path)) == truth


def test_roboflow_exports_name_their_classes(tmp_path, truth):
    place(tmp_path, truth, "train", "train.txt")
    write(tmp_path / "train/_darknet.labels", "\n".join(NAMES))
    assert load(tmp_path).classes == NAMES
    for label, names in ((1, ["ant (0)", "ant", "bee"]), (0, ["ant (0)", "ant (1)", "bee"])):
        content = coco({"1": [[label, 1, 1, 5, 5]]}, (0, 1, 2), ["ant", "ant", "bee"])
        write(tmp_path / "a.json", json.dumps(content))
        assert load(tmp_path / "a.json").classes == names


def test_voc_images_are_found_by_name_if_only_one_fits(tmp_path, truth):
    place(tmp_path, truth, "photos", "annotations.xml")
    for name in ("SegmentationClass/000002.png", "photos/9.jpg"):
        save_image(tmp_path / name)
    dataset = load(tmp_path)
    assert [s.source for s in dataset.samples] == [tmp_path / f"photos/{s}.jpg" for s in truth]
    assert list(map(str, dataset.problems)) == [
        f"{tmp_path / 'photos/9.jpg'}: it has no label file"
    ]
    save_image(tmp_path / "thumbnails/000002.jpg")
    with pytest.raises(UserError, match="000002.xml may label.*called images"):
        load(tmp_path)
