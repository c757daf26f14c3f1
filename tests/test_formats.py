"""What is special to each labelling tool's format. Expected boxes are worked out by hand."""

import json

import cv2
import numpy as np
import pytest
from layouts import (
    ONE_FILE,
    TRUTH,
    build,
    coco,
    one_file,
    percent,
    rows_of,
    save_image,
    task,
    write,
    xml,
)

from lcbhd import UserError
from lcbhd.data import load
from lcbhd.data.readers import shapes


@pytest.fixture
def read(tmp_path):
    """Loads one label file beside the image 1.jpg, of 64 × 32 pixels."""

    def read(name, content):
        save_image(tmp_path / "1.jpg")
        write(tmp_path / name, content if isinstance(content, str) else json.dumps(content))
        return load(tmp_path)

    return read


def boxes(dataset):
    return dataset.samples[0].boxes.astype(float).round(3).tolist()


def kinds(dataset):
    return [problem.kind for problem in dataset.problems + dataset.suspects]


@pytest.mark.parametrize("seed", range(10))
def test_turned_shapes_agree_with_opencv(seed):
    x, y, w, h, degrees = np.random.default_rng(seed).integers(100, 360, 5).tolist()
    corners = cv2.boxPoints(((x, y), (w, h), degrees))
    found = shapes.rectangle((x - w / 2, y - h / 2, x + w / 2, y + h / 2), degrees)
    np.testing.assert_allclose(found, [*corners.min(0), *corners.max(0)], atol=1e-3)
    outline = cv2.ellipse2Poly((x, y), (w, h), degrees, 0, 360, 1)
    found = shapes.ellipse(x, y, w, h, degrees)
    np.testing.assert_allclose(found, [*outline.min(0), *outline.max(0)], atol=0.6)


def test_yolo_boxes_polygons_and_poses_in_one_file(read):
    rows = ["0 0.5 0.5 0.25 0.5", "0 0.25 0.25 0.5 0.25 0.375 0.75"]
    rows += ["0 0.5 0 0.75 0.5 0.5 1 0.25 0.5", "0 0.25 0.5 0.25 0.25 0.2 0.5 2 0 0 0"]
    expected = [[24, 8, 40, 24], [16, 8, 32, 24], [16, 0, 48, 32], [8, 12, 24, 20]]
    assert boxes(read("1.txt", "\n".join(rows))) == expected


@pytest.mark.parametrize("seed", range(20))
def test_poses_without_flags_are_never_read_as_polygons(read, tmp_path, seed):
    rng = np.random.default_rng(seed)
    centres, sides = rng.uniform(0.3, 0.7, (8, 2)), rng.uniform(0.05, 0.6, (8, 2))
    points = centres[:, None] + sides[:, None] * rng.uniform(-0.5, 0.5, (8, count := seed + 2, 2))
    table = np.hstack([np.zeros((8, 1)), centres, sides, points.reshape(8, -1)])
    with pytest.raises(UserError, match="line .*kpt_shape"):
        read("1.txt", "\n".join(" ".join(map(str, row)) for row in table))
    expected = np.hstack([centres - sides / 2, centres + sides / 2]) * [64, 32, 64, 32]
    assert len(read("a.yaml", "train: .\nkpt_shape: [0, 0]").samples[0].boxes) == 8
    dataset = read("a.yaml", f"train: .\nkpt_shape: [{count}, 2]")
    np.testing.assert_allclose(dataset.samples[0].boxes, expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_polygons_of_any_size_are_never_taken_for_poses(read, seed):
    rng = np.random.default_rng(seed)
    angles = np.sort(rng.uniform(0, 2 * np.pi, (4, seed + 3)))
    offsets = np.stack([np.cos(angles), np.sin(angles)], 2) * rng.uniform(0.02, 0.3, (4, 1, 2))
    points = rng.uniform(0.3, 0.7, (4, 1, 2)) + offsets
    dataset = read("1.txt", "\n".join(" ".join(map(str, [0, *row.flat])) for row in points))
    expected = np.hstack([points.min(1), points.max(1)]) * [64, 32, 64, 32]
    np.testing.assert_allclose(dataset.samples[0].boxes, expected, atol=1e-4)


@pytest.mark.parametrize(
    "table",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\n1.jpg,64,32,car,1.5,2,11,12",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "car,1.5,2,9.5,10,1.jpg,64,32",
        ",Image ID,Left (px),Top (px),Width,Height,Class\n0,1,1.5,2,9.5,10,car",
        "image,xmin,xmax,ymin,ymax,label\nC:\\Me\\1.JPG,1.5,11,2,12,car",
        "sep=;\nMy boxes\n\nfile;x1;y1;x2;y2;class\n1.jpg;1,5;2;11;12;car\n;;;;;",
        "1.jpg,1.5,2,11,12,car",
    ],
)
def test_csv_as_tools_write_it(read, table):
    dataset = read("a.csv", table)
    assert boxes(dataset) == [[1.5, 2, 11, 12]] and dataset.classes == ["car"]
    assert dataset.samples[0].has_image and not kinds(dataset)


def test_csv_with_numbered_classes_splits_and_an_unlabelled_image(read, tmp_path):
    for name in ("2.jpg", "3.jpg"):
        save_image(tmp_path / name)
    dataset = read(
        "a.csv", "file,x1,y1,x2,y2,class,split\n1,1,1,5,5,10,train\n2,1,1,5,5,2,Hold-out"
    )
    assert (dataset.classes, dataset.class_ids) == (["2", "10"], [2, 10])
    assert dataset.split("test")[0].name == "2.jpg" and kinds(dataset) == ["unlabelled"]


def test_a_table_split_by_rows_keeps_an_image_whole_and_never_trains_on_it(read, tmp_path):
    save_image(tmp_path / "2.jpg")
    write(tmp_path / "train.csv", "1.jpg,1,1,5,5,a\n2.jpg,1,1,5,5,a")
    dataset = read("val.csv", "1.jpg,7,7,9,9,a")
    assert [len(s.boxes) for s in dataset.split("val")] == [2]
    assert [s.name for s in dataset.split("train")] == ["2.jpg"]
    with pytest.raises(UserError, match="1.jpg is labelled twice.*val.csv"):
        read("val2.csv", "1.jpg,7,7,9,10,a")


def test_cvat_shapes_and_subsets(read, tmp_path):
    for subset in ("Train", "Validation"):
        save_image(tmp_path / f"images/{subset}/frame_0.PNG")
    content = """<annotations><meta><task><labels><label><name>z</name></label>
    <label><name>a</name></label></labels></task></meta>
    <image name="frame_0" subset="Validation" width="64" height="32">
    <box label="a" xtl="10" ytl="14" xbr="30" ybr="18" rotation="90.0"/>
    <polygon label="z" points="1.5,9;7,2;9,12"/>
    <mask label="a" left="3" top="4" width="5" height="6"/>
    <ellipse label="a" cx="40" cy="16" rx="9" ry="2" rotation="270"/>
    <points label="a" points="1,1"/><tag label="a"/></image>
    <image name="frame_0" subset="Train"/></annotations>"""
    dataset = read("annotations.xml", content)
    assert boxes(dataset) == [[18, 6, 22, 26], [1.5, 2, 9, 12], [3, 4, 8, 10], [38, 7, 42, 25]]
    assert dataset.classes == ["z", "a"] and dataset.samples[0].labels.tolist() == [1, 0, 1, 1]
    assert [s.source.parent.name for s in dataset.split("val")] == ["Validation"]
    assert [(problem.kind, problem.line) for problem in dataset.problems] == [("not-a-box", 8)]


@pytest.mark.parametrize("form", ONE_FILE)
@pytest.mark.parametrize("place", ["{}", "{}/labels"])
def test_a_splits_empty_label_file_is_not_passed_over(tmp_path, form, place):
    suffix = ONE_FILE[form][1:]
    for split in ("train", "val"):
        save_image(tmp_path / split / f"{split}1.jpg")
    write(
        tmp_path / (place.format("val") + suffix), one_file(form, {"val1.jpg": [(0, 1, 1, 9, 9)]})
    )
    write(tmp_path / (place.format("train") + suffix), "")
    with pytest.raises(UserError, match=f"train.*{suffix} is (empty|not XML)"):
        load(tmp_path)


def test_labelme_shapes(read):
    listed = [
        {"label": "a", "shape_type": "Circle ", "points": [[20, 10], [23, 14]]},
        {"label": "a", "group_id": 0, "points": [[1, 1], [5, 2], [3, 4]]},
        {"label": "a", "group_id": 0, "points": [[7, 7], [9, 7], [8, 9]]},
        {"label": "__ignore__", "shape_type": "rectangle", "points": [[40, 0], [50, 9]]},
        {"label": "b", "shape_type": "point", "points": [[4, 4]]},
    ]
    dataset = read("1.json", {"shapes": listed, "imagePath": "its old name.jpg"})
    assert boxes(dataset) == [[15, 5, 25, 15], [1, 1, 9, 9]] and dataset.classes == ["a"]
    assert dataset.samples[0].ignored.tolist() == [[40, 0, 50, 9]] and kinds(dataset) == [
        "not-a-box"
    ]


@pytest.mark.parametrize(
    "address",
    [
        "/data/upload/3/8f3a1b2c-1.jpg",
        "/data/local-files/?d=my%20photos%5C1.jpg",
        "s3://bucket/1.jpg?signature=a/b.png",
    ],
)
def test_label_studio_shapes_and_tasks(read, address):
    turned = percent(0, 20, 4, 10, 6) | {"rotation": 90}  # about its top left corner
    polygon = {"points": [[25, 25], [50, 50], [25, 75]], "polygonlabels": ["bee"]}
    circle = {"x": 50, "y": 50, "radiusX": 12.5, "radiusY": 25, "ellipselabels": ["bee"]}
    done = task(address, turned, polygon, circle, {"x": 1, "y": 1, "keypointlabels": ["eye"]})
    done["annotations"].append({"was_cancelled": True, "result": []})
    predicted = {"data": {"image": "2.jpg"}, "predictions": done["annotations"], "annotations": []}
    dataset = read("a.json", [done, predicted])
    assert boxes(dataset) == [[14, 4, 20, 14], [16, 8, 32, 24], [24, 8, 40, 24]]
    assert dataset.samples[0].has_image and kinds(dataset) == ["not-a-box", "unfinished-task"]


def test_label_studio_json_min(read):
    region = percent(1, 20, 4, 10, 6) | {"original_width": 64, "original_height": 32}
    dataset = read("a.json", [{"image": "/data/upload/1/1.jpg", "label": [region], "id": 1}])
    assert boxes(dataset) == [[20, 4, 30, 10]] and dataset.classes == ["bee"]


def test_dota_editions_difficulty_and_roboflows_yaml(tmp_path):
    build(tmp_path, "dota", TRUTH)
    write(tmp_path / "labelTxt/000001.txt", "1 1 5 1 5 5 1 5 ant 1")
    write(tmp_path / "labelTxt-v1.5/000001.txt", "1 1 5 1 5 5 1 5 newer 0")
    write(tmp_path / "data.yaml", "train: images")
    dataset = load(tmp_path)
    assert rows_of(dataset) == TRUTH and dataset.overhead and kinds(dataset) == ["superseded"]
    assert dataset.samples[0].crowds.tolist() == [[1, 1, 5, 5]]


def test_coco_flags_areas_and_rotation(read):
    rows = [
        [0, 10, 14, 20, 4],
        [0, 1, 1, 5, 5],
        [0, 0, 0, 60, 30],
        [0, 9, 9, 4, 4],
        [0, 0, 0, 30, 30],
    ]
    content = coco({"1": rows})
    extras = [{"attributes": {"rotation": 90}}, {"ignore": 1}, {"area": 1}, {"area": 2048}]
    for entry, extra in zip(content["annotations"], [*extras, {"area": 40}], strict=True):
        entry |= extra
    dataset = read("a.json", content)
    assert boxes(dataset)[0] == [18, 6, 22, 26] and len(dataset.samples[0].crowds) == 1
    assert dataset.samples[0].areas.tolist() == [80, 1800, 16, 40]  # the last is a thin diagonal
    assert [suspect.annotation for suspect in dataset.suspects] == [3, 4]


def test_cvats_rotation_in_pascal_voc(read):
    turn = (
        "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    )
    assert boxes(read("1.xml", xml([[0, 10, 14, 20, 4]], extra=turn))) == [[18, 6, 22, 26]]


def test_hit_uavs_spellings_and_dont_care(read):
    content = coco({"1": [[0, 1, 1, 5, 5], [2, 9, 9, 4, 4]]}, (0, 1, 2), ["DontCare", "a", "b"])
    text = json.dumps(content).replace('"annotations"', '"annotation"').replace("e_n", "en")
    dataset = read("a.json", text)
    (sample,) = dataset.samples
    assert (dataset.classes, dataset.class_ids, sample.labels.tolist()) == (["a", "b"], [1, 2], [1])
    assert sample.has_image and sample.ignored.tolist() == [[1, 1, 6, 6]]


def test_real_hit_uav(real_data):
    dataset = load(real_data / "hit-uav-upstream")
    counts = np.sum([(1, len(s.boxes) + len(s.ignored)) for s in dataset.samples], axis=0)
    assert counts.tolist() == [2898, 24_899] and not kinds(dataset)  # as its paper counts them
    assert dataset.classes == ["Person", "Car", "Bicycle", "OtherVehicle"]
    assert [len(dataset.split(name)) for name in ("val", "test")] == [290, 579]
