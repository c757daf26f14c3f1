"""`lcbhd reproduce` with real training: a few steps of it, but for one stored run."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import save_file
from test_readers import coco, save_image, text, write, xml
from torchvision.models import resnet50
from ultralytics.nn.tasks import DetectionModel

import lcbhd
from lcbhd import UserError, experiments
from lcbhd.cli import main
from lcbhd.experiments import EXPERIMENTS, store
from lcbhd.runs import Run
from lcbhd.runtime import machine

slow = pytest.mark.slow
BRIEF = {"epochs": 1, "batch": 2, "imgsz": 64, "workers": 0}
BOXES = [[0, 4, 4, 6, 6], [1, 20, 8, 12, 12], [2, 36, 2, 24, 24]]
SIX = [f"{number:06}" for number in range(1, 7)]


def miniatures(root):
    """Each paper's dataset in its makers' layout, with six images."""
    parts = {"train": SIX[:3], "val": SIX[3:5], "test": SIX[5:]}
    for split, stems in parts.items():
        write(root / f"widerperson/{split}.txt", "\n".join(stems))
        for stem in stems:
            drone = root / f"visdrone/VisDrone2019-DET-{split.replace('test', 'test-dev')}"
            for image, labels, content in [
                (f"{drone}/images/0{stem}_00000_d_0000001",
                 f"{drone}/annotations/0{stem}_00000_d_0000001.txt", text("visdrone", BOXES)),
                (f"widerperson/Images/{stem}", f"widerperson/Annotations/{stem}.jpg.txt",
                 split != "test" and text("widerperson", BOXES)),
                (f"nwpu-vhr-10/positive image set/{stem[3:]}",
                 f"nwpu-vhr-10/ground truth/{stem[3:]}.txt", "(4,4),(20,20),1 \n"),
                (f"coco128/images/train2017/{stem}", f"coco128/labels/train2017/{stem}.txt",
                 text("yolo", BOXES)),
                (f"dut-anti-uav/{split}/img/{stem}", f"dut-anti-uav/{split}/xml/{stem}.xml",
                 xml(BOXES[:1]).replace("ant<", "UAV<")),
            ]:  # fmt: skip
                save_image(root / f"{image}.jpg")
                if content:
                    write(root / labels, content)
    for split, stems in (parts | {"trainval": SIX[:5]}).items():
        content = json.dumps(coco(dict.fromkeys(stems, BOXES)))
        write(root / f"ai-tod/annotations/aitod_{split}_v1.json", content)
        for stem in stems:
            save_image(root / f"ai-tod/images/{split}/{stem}.jpg")
    return root


@pytest.mark.parametrize(
    "name, rule, sizes",
    [
        ("visdrone", "own", {"train": 2, "tune": 1, "val": 2, "test": 1}),
        ("visdrone", "full", {"train": 3, "tune": 0, "val": 2, "test": 1}),
        ("ai-tod", "trainval", {"train": 5, "tune": 0, "test": 1}),
        ("dut-anti-uav", "test", {"train": 3, "tune": 2, "test": 1}),
        ("coco128", "seen", {"train": 6, "tune": 0, "val": 6}),
    ],
)
def test_the_papers_splits(tmp_path, name, rule, sizes):
    dataset = lcbhd.data.load(miniatures(tmp_path) / name).with_splits(rule)
    assert {split: len(part) for split, part in dataset.splits.items()} == sizes
    assert bool({*dataset.split("train")} & {*dataset.split(dataset.reported)}) == (rule == "seen")
    with pytest.raises(UserError, match="splits=test needs"):
        lcbhd.data.scenes(5).with_splits("test")


def test_a_clusters_run_is_gathered_and_shared(tmp_path):
    options = {"out": tmp_path / "out", "changes": BRIEF | {"steps": 2}, "rows": ["baseline"]}
    options |= {"seeds": [4], "data_root": miniatures(tmp_path / "data")}
    (line,) = experiments.commands("lcb-table3", **options)
    threads = torch.get_num_threads()
    assert main(shlex.split(line)[1:]) == 0 and torch.get_num_threads() == threads
    (file,) = tmp_path.glob("out/runs/*/metrics.json")
    metrics = json.loads(file.read_text())
    metrics["protocols"]["ultralytics"]["R"] = 12.5  # two steps leave every score at zero
    file.write_text(json.dumps(metrics))
    table = lcbhd.reproduce("lcb-table3", **options)
    (record,) = table.sections[0].runs["baseline"]
    assert table.sections[0].values("baseline", "R") == [12.5]
    assert (record["steps"], record["seed"], record["recipe"]["threads"]) == (2, 4, 1)
    assert record["cost"]["gflops"] == pytest.approx(8.09 * (64 / 640) ** 2, rel=0.01)
    assert record["cost"]["params"] == 3.008 and "ultralytics" in record["versions"]
    assert "but with batch=2" in str(table) and str(tmp_path) not in json.dumps(record)
    assert not experiments.commands("lcb-table4", **options | {"rows": ["ciou"]})


def test_an_ablation_trains_its_baseline_first_and_goes_on_from_it(tmp_path, yolo_folder):
    shutil.copytree(yolo_folder, tmp_path / "data/hit-uav")
    options = {"out": tmp_path, "data_root": tmp_path / "data", "seeds": [5], "rows": ["mamba"]}
    options |= {"changes": BRIEF | {"steps": 2}}
    lines = experiments.commands("lcb-table3", "medium", **options)
    assert [line.split()[2] for line in lines] == ["yolov8n", "lcb-net-n"]
    assert [main(shlex.split(line)[1:]) for line in lines] == [0, 0]
    table = lcbhd.reproduce("lcb-table3", "medium", **options)
    (record,) = table.sections[0].runs["mamba"]
    plan = Run(table.weights("mamba", 5).parent).plan
    assert plan["init"] == str(tmp_path / "runs" / record["start"]) and plan["switches"]["rezero"]
    assert "from a trained baseline" in str(table) and str(tmp_path) not in json.dumps(record)
    (line,) = experiments.commands("lcb-table3", "medium", **options | {"rows": ["baseline"]})
    assert record["start"] in line


@slow
def test_jobs_run_at_once_survive_a_kill_and_end_as_unbroken_ones(tmp_path):
    line = [sys.executable, "-m", "lcbhd", "reproduce", "control-anchors", "--jobs", "2", "--seeds"]
    line += ["0", "--rows", "baseline-scale-8", "control-scale-4", "--set", "epochs=4", "steps=8"]
    line += ["imgsz=64", "proposals=10", "--out"]
    process = subprocess.Popen([*line, "killed"], cwd=tmp_path, start_new_session=True)
    while len(list(tmp_path.glob("killed/runs/*/checkpoint.pt"))) < 2:
        assert process.poll() is None
        time.sleep(0.02)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    for out in ("killed", "whole"):
        done = subprocess.run([*line, out], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0 and "2 to run, 2 at a time on cpu: about" in done.stderr
    assert all("Resuming after" in log.read_text() for log in tmp_path.glob("killed/logs/*"))
    killed, whole = (store.read(tmp_path / out / "results") for out in ("killed", "whole"))
    assert len(killed) == 2 and all(killed[k]["protocols"] == whole[k]["protocols"] for k in whole)


@slow
def test_a_failed_run_is_named_and_the_rest_is_kept(tmp_path):
    root = miniatures(tmp_path / "data")
    write(root / "nwpu-vhr-10/ground truth/002.txt", "oops")
    options = {"out": tmp_path, "data_root": root, "device": "cpu", "seeds": [0], "changes": BRIEF}
    (root / "widerperson").rename(root / "moved")
    with pytest.raises(UserError, match=r"(?s)data get widerperson.*failed: .*002.txt, line 1"):
        lcbhd.reproduce("lcb-table1", "full", rows=["baseline"], **options)
    assert "measured, 1 seed" in (tmp_path / "tables/lcb-table1-full-changed.md").read_text()


@slow
def test_a_stored_run_repeats(tmp_path):
    (stored,) = experiments.table("control-anchors").sections[0].runs["control-scale-4"][:1]
    here = machine.describe(torch.device("cpu"))
    if (here["hardware"], here["versions"]["torch"]) != (
        stored["hardware"],
        stored["versions"]["torch"],
    ):
        pytest.skip("another CPU or torch rounds differently")
    options = {"rows": ["control-scale-4"], "seeds": [0], "out": tmp_path, "fresh": True}
    (again,) = lcbhd.reproduce("control-anchors", **options).sections[0].records
    assert again["protocols"] == stored["protocols"] and again["checksum"] == stored["checksum"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Datasets, and untrained stand-ins for the two files that would be downloaded."""
    root = miniatures(tmp_path_factory.mktemp("cluster"))
    save_file(resnet50(zero_init_residual=True).state_dict(), root / "resnet")
    official = DetectionModel("yolov8s.yaml", nc=80, verbose=False).half()
    torch.save({"model": official, "train_args": {}}, root / "yolov8s.pt")
    return root


@slow
@pytest.mark.parametrize(
    "names",  # those that share runs go together
    [
        [name for name, each in EXPERIMENTS.items() if each.full and name not in some]
        for some in [("hd-table1", "hd-table2", "hd-table4", "hd-table5", "control-anchors")]
    ]
    + [["hd-table1", "hd-table4", "hd-table5", "control-anchors"], ["hd-table2"]],
    ids=["yolos", "ai-tod", "visdrone"],
)
def test_every_full_scale_run_takes_a_few_steps(names, cluster, tmp_path, monkeypatch):
    """In this process, by the commands that `reproduce` would start."""
    monkeypatch.setattr("lcbhd.yolo.model.cache_folder", lambda: cluster)
    monkeypatch.setattr("lcbhd.models.hub.imagenet_file", lambda *_: cluster / "resnet")
    changes = BRIEF | ({"rois": 8, "proposals": 10} if names[0].startswith("hd") else {})
    options = {"out": tmp_path, "data_root": cluster, "device": "cpu", "seeds": [0]}
    for name in names:
        for line in experiments.commands(name, "full", changes=changes, **options):
            assert main(shlex.split(line)[1:]) == 0
            for file in tmp_path.glob("runs/*/weights.safetensors"):
                file.unlink()  # DetectoRS's are 0.5 GB each
        table = lcbhd.reproduce(name, "full", changes=changes, **options)
        for section in table.sections:
            assert all(len(section.values(row)) == 1 for row in section.runs)
        assert "not measured" not in str(table)
        assert f"Protocol {EXPERIMENTS[name].protocol}" in str(table)
