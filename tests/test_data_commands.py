"""`lcbhd data show`, and `lcbhd data get` against a server of our own."""

import hashlib
import io
import json
import shutil
import socket
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from PIL import Image

import lcbhd
from lcbhd import UserError
from lcbhd.cli import main
from lcbhd.data import archives, downloads, get, scenes, show
from lcbhd.data.downloads import Download

BOXES = sum(len(sample.boxes) for sample in scenes(20, size=64).samples)


@pytest.fixture
def folder(yolo_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(yolo_folder, tmp_path / "a: toy")


def test_show_as_json_without_torch(folder):
    square = "1 0.5 0.5 0.25 0.25\n"
    for file in (folder / "labels").iterdir():
        file.write_text(square)
    (folder / "labels/0004.txt").write_text(square * 2 + "\n0 0.5 0.5 0.1 0\n")
    (folder / "labels/0005.txt").unlink()
    code = "import sys, lcbhd.cli; lcbhd.cli.main(); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", code, "data", "show", folder, "--json", "--out", "figures"]
    facts = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (facts["format"], facts["images"], facts["boxes"]) == ("yolo", 20, 20)
    assert facts["classes"] == ["car", "tank", "plane"] and facts["class_boxes"] == [0, 20, 0]
    val = [sample.name for sample in lcbhd.data.load(folder).split("val")]
    boxes = len(val) + ("0004.png" in val) - ("0005.png" in val)
    assert facts["splits"]["val"] == {"images": len(val), "boxes": boxes}
    assert facts["sizes"]["median"] == 16 and facts["sizes"]["16-32"] == 20
    problems = [(Path(p["file"]), p["line"], p["dropped"]) for p in facts["problems"]]
    assert problems == [
        (folder / "labels/0004.txt", 4, True),
        (folder / "labels/0004.txt", 2, False),
    ]
    assert [p["kind"] for p in facts["problems"]] == ["empty-box", "repeated-box"]
    assert Image.open("figures/samples.jpg").width > 1000 and not Path("runs").exists()


@pytest.mark.filterwarnings("error")
def test_show_keeps_names_as_text(folder, capsys):
    (folder / "classes.txt").write_text("$\\nonsense{$\n\x1b[31mred\n车\n", encoding="utf-8")
    assert main(["data", "show", str(folder)]) == 0
    text = capsys.readouterr().out
    assert "$\\nonsense{$" in text and "\\x1b[31mred" in text and "车" in text
    assert {file.name for file in Path("runs/show-a-toy").iterdir()} == {"sizes.png", "samples.jpg"}


def test_show_never_writes_into_the_dataset_or_over_a_file(folder, monkeypatch):
    before = sorted(folder.rglob("*"))
    with pytest.raises(UserError, match="not an empty folder"):
        show(folder).save(folder.parent)
    with pytest.raises(UserError, match="inside the dataset"):
        show(folder).save(folder / "figures")
    monkeypatch.chdir(folder)
    shutil.rmtree(show(".").save())
    assert sorted(folder.rglob("*")) == before


def test_show_in_a_notebook(monkeypatch, capsys):
    shown = []
    monkeypatch.setattr("IPython.display.display", lambda *images: shown.extend(images))
    show(scenes(3))._ipython_display_()
    assert [image.format for image in shown] == ["png", "jpeg"]
    assert "scenes: 3 images" in capsys.readouterr().out


def test_show_needs_no_images(tmp_path):
    (tmp_path / "a.txt").write_text("1,2,3,4,1,4,0,0\n1,2,3,4,0,11,0,0\n1,2,3,4,0,0,0,0\n")
    summary = show(tmp_path)
    counts = [summary.facts[key] for key in ("boxes", "others", "ignored_regions")]
    assert counts == [1, 1, 1] and list(summary.figures()) == ["sizes.png"]


def zipped(folder, extra=()):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, file.relative_to(folder.parent))
        for name in extra:
            archive.writestr(name, "text")
    return content.getvalue()


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """Serves files on this machine, and makes them the only dataset that `get` knows."""
    served = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content, missing = served[self.path]
            if content is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", len(content) + missing)
            self.end_headers()
            self.wfile.write(content)

    def offer(files, sha256="", boxes=BOXES, missing=0):
        served.update({f"/{name}": (content, missing) for name, content in files.items()})
        address = f"http://127.0.0.1:{server.server_port}"
        places = {name.removesuffix(".zip"): f"{address}/{name}" for name in files}
        download = Download(places, {"all": (20, boxes)}, "Free to use.", sha256)
        monkeypatch.setattr(downloads, "DOWNLOADS", {"toy": download})

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield offer
        server.shutdown()


def test_get_checks_unpacks_and_never_replaces(offer, yolo_folder, capsys):
    content = zipped(yolo_folder, ["__MACOSX/._toy"])
    offer({".zip": content}, hashlib.sha256(content).hexdigest())
    assert main(["data", "get", "Toy"]) == 0 and "SHA-256" in capsys.readouterr().err
    assert list(Path("data").iterdir()) == [Path("data/toy")]
    Path("data/toy/classes.txt").write_text("my\nown\nnames")
    offer({".zip": None})
    assert (get("toy") / "classes.txt").read_text() == "my\nown\nnames"
    Path("data/toy/images/0001.png").unlink()
    with pytest.raises(UserError, match="exists, but is not the whole dataset"):
        get("toy")


def test_get_joins_several_files_and_admits_to_no_checksum(offer, yolo_folder, capsys):
    zips = {f"{name}.zip": zipped(yolo_folder / name) for name in ("images", "labels")}
    offer(zips | {"classes.txt": b"a\nb\nc"})
    assert show(get("toy")).facts["classes"] == ["a", "b", "c"]
    assert "no published checksum" in capsys.readouterr().err


@pytest.mark.parametrize(
    "spoil, options, message",
    [
        (lambda content: None, {}, "404"),
        (lambda content: content, {"missing": 9}, "IncompleteRead"),
        (lambda content: content, {"missing": 2**40}, "over 8 GiB"),
        (lambda content: content, {"sha256": "0" * 64}, "does not match its SHA-256"),
        (lambda content: content, {"boxes": BOXES + 1}, "not the whole dataset"),
        (lambda content: content.replace(b"tank", b"tonk"), {}, "Bad CRC"),
        (lambda content: b"<html>Sign in</html>", {}, "not a sound archive"),
    ],
)
def test_a_bad_download_leaves_nothing(offer, yolo_folder, spoil, options, message):
    offer({".zip": spoil(zipped(yolo_folder))}, **options)
    with pytest.raises(UserError, match=message):
        get("toy")
    assert not any(Path("data").iterdir())


@pytest.mark.parametrize(
    "name", ["../../../out.txt", "{}/out.txt", "toy\\..\\..\\out.txt", "C:out"]
)
def test_an_archive_cannot_write_outside_its_folder(offer, yolo_folder, tmp_path, name):
    offer({".zip": zipped(yolo_folder, [name.format(tmp_path)])})
    with pytest.raises(UserError, match="outside its folder"):
        get("toy")
    assert list(tmp_path.rglob("*")) == [tmp_path / "data"]


def test_an_archive_cannot_fill_the_disk(offer, monkeypatch):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(10**6))
    offer({".zip": content.getvalue()})
    monkeypatch.setattr(archives, "MAX_BYTES", 10**5)
    with pytest.raises(UserError, match="unpacks to more"):
        get("toy")


def test_with_no_network_the_way_on_is_given(tmp_path, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # the port is ours, and refuses connections
        address = f"http://127.0.0.1:{deaf.getsockname()[1]}/toy.zip"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(downloads, "DOWNLOADS", {"toy": Download({"": address}, {}, "")})
        with pytest.raises(UserError, match=f"(?s)Cannot download {address}.*by hand"):
            get("toy", tmp_path)
    assert not any(tmp_path.iterdir())
