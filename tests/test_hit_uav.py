"""`data get hit-uav`, against a local server that has the makers' paths."""

import hashlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from lcbhd import UserError, course
from lcbhd.cli import main
from lcbhd.data import get, hit_uav, load


@pytest.fixture
def server(monkeypatch, tmp_path):
    """`files` are served. `trouble` lists the statuses that a path answers with first."""
    state = SimpleNamespace(files={}, trouble={}, asked=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(path := self.path.removeprefix("/normal_json/"))
            trouble = state.trouble.get(path)
            self.send_response(trouble.pop() if trouble else 200)
            self.send_header("Retry-After", "1")
            self.end_headers()
            self.wfile.write(state.files[path])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(hit_uav, "SOURCE", f"http://127.0.0.1:{httpd.server_port}/normal_json")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield state
        httpd.shutdown()


@pytest.fixture
def toy(server, monkeypatch):
    """One image in each of the makers' splits. Only their training image is of a test day."""
    images = {}
    for number, (split, day) in enumerate({"train": 14, "val": 15, "test": 16}.items()):
        image = {"filename": f"{split}.png", "id": 7, "width": 32, "height": 24}
        box = {"id": number, "image_id": 7, "category_id": number, "bbox": [1, 2, 8, 9], "area": 72}
        labels = {"images": [image | {"date_captured": f"202101{day}"}], "annotation": [box]}
        server.files[f"annotations/{split}.json"] = json.dumps(labels).encode()
        pixels = np.random.default_rng(number).integers(255, size=(24, 32), dtype=np.uint8)
        images[f"{split}/{split}.png"] = cv2.imencode(".png", pixels)[1].tobytes()
    server.files |= images
    sums = {path: hashlib.sha256(content).hexdigest() for path, content in server.files.items()}
    monkeypatch.setattr(hit_uav, "checksums", lambda _: sums)
    return server


def test_a_rate_limit_is_waited_out_and_days_make_the_splits(toy, tmp_path):
    toy.trouble = {"val/val.png": [429], "test/test.png": [403]}
    assert main(["data", "get", "HIT-UAV"]) == 0 and len(toy.asked) == 8
    dataset = load("data/hit-uav")
    (sample,) = dataset.split("val")
    assert sample.name.endswith("train.png") and dataset.classes[sample.labels[0]] == "Person"
    assert sample.boxes.tolist() == [[1, 2, 9, 11]] and len(dataset.samples) == 3
    assert not list(tmp_path.glob("data/*.partial"))


@pytest.mark.parametrize("fault", ["Cannot download", "SHA-256"])
def test_a_failure_leaves_no_dataset_and_the_next_try_resumes(toy, tmp_path, fault):
    whole = toy.files[path := "test/test.png"]
    toy.trouble, toy.files[path] = {path: [404] * (fault != "SHA-256")}, whole[:-1]
    with pytest.raises(UserError, match=fault):
        get("hit-uav")
    assert not (tmp_path / "data/hit-uav").exists()
    toy.files[path], toy.asked[:] = whole, []
    assert len(load(get("hit-uav")).samples) == 3 and toy.asked == [path]


def test_a_class_that_shares_a_folder_downloads_once(toy):
    with ThreadPoolExecutor(4) as pool:
        assert len({*pool.map(get, ["hit-uav-sample"] * 4)}) == 1
    assert sorted(toy.asked) == sorted(toy.files)


def test_lessons_fetch_the_sample_once_or_say_how_to_get_it(toy, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("LCBHD_DATA", str(tmp_path / "offline"))
    assert course.hit_uav() is None and not toy.asked
    monkeypatch.delenv("LCBHD_OFFLINE")
    toy.trouble = {"test/test.png": [404]}
    assert course.hit_uav() is None and course.hit_uav() is None
    assert toy.asked.count("test/test.png") == 1
    assert capsys.readouterr().out.count("lcbhd data get hit-uav-sample") == 3
    monkeypatch.setenv("LCBHD_DATA", str(tmp_path / "class"))
    assert len(course.hit_uav().samples) == 3 and (tmp_path / "class/hit-uav-sample").is_dir()


@pytest.mark.parametrize("name", [hit_uav.SAMPLE, pytest.param("hit-uav", marks=pytest.mark.slow)])
def test_the_real_files_give_the_set_that_our_runs_used(server, real_data, name):
    ours = load(real_data / "hit-uav")
    images = {sample.source.name: sample for sample in ours.samples}
    for path in hit_uav.checksums(name):
        file = path.partition("/")[2]
        source = images[file].source if file in images else real_data / "hit-uav-upstream" / file
        server.files[path] = source.read_bytes()
    fetched = load(get(name))
    for sample in fetched.samples:
        np.testing.assert_array_equal(sample.boxes, images[sample.source.name].boxes)
        np.testing.assert_array_equal(sample.labels, images[sample.source.name].labels)
    assert fetched.classes == ours.classes
    if name == hit_uav.SAMPLE:
        assert sum(map(len, server.files.values())) < 20e6 and len(fetched.samples) == 211
        ours = course.hit_uav()  # cut from the whole set
    for split, samples in ours.splits.items():
        assert [s.name for s in fetched.splits[split]] == [s.name for s in samples]
