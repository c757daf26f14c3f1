"""`lcbhd.compare`, and settings that are given to every row."""

import json
import shlex
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import lcbhd
from lcbhd import UserError, experiments, losses
from lcbhd.cli import main
from lcbhd.experiments import formats, running

pytestmark = pytest.mark.usefixtures("own_registry")
BRIEF = {"model": "yolov8n", "epochs": 2, "steps": 1, "batch": 2, "imgsz": 64, "device": "cpu"}
PLUGIN = "import lcbhd\nlcbhd.register_block('mine', lcbhd.nn.CBAM)\n"
RCNN = ["control-anchors", "--rows", "control-scale-4", "--seeds", "0", "--set", "imgsz=64"]
RCNN += ["steps=1", "proposals=10"]


@pytest.fixture
def epochs(monkeypatch):
    """The run of each epoch that is trained. The fourth one is interrupted."""
    seen, train = [], running.train

    def counted(job, *arguments, **options):
        def on_epoch(_):
            seen.append(job.id)
            if len(seen) == 4:
                raise KeyboardInterrupt

        train(job, *arguments, **options, on_epoch=on_epoch)

    monkeypatch.setattr(running, "train", counted)
    return seen


@pytest.mark.slow
def test_compare_resumes_and_reuses_only_runs_that_are_the_same(tmp_path, epochs):
    def compare(data, seeds=2):
        rows = {"baseline": {}, "=mine $": {"box_loss": "mine", "imgsz": 96}}
        before = len(epochs)
        return lcbhd.compare(rows, data, seeds, out=tmp_path, **BRIEF), len(epochs) - before

    data = lcbhd.data.scenes(10, 64)
    lcbhd.register_loss("mine", lambda a, b: losses.giou_loss(a, b))
    with pytest.raises(KeyboardInterrupt):
        compare(data)
    table, trained = compare(data)
    assert trained == 1 + 2 + 2 and compare(data)[1] == 0
    (section,) = table.sections
    for row, imgsz in (("baseline", 64), ("=mine $", 96)):
        assert [(r["seed"], r["recipe"]["imgsz"]) for r in section.runs[row]] == [
            (0, imgsz),
            (1, imgsz),
        ]
    assert section.runs["=mine $"][0]["extensions"]["box_loss"]["name"] == "mine"
    assert table.weights("baseline", 0).read_bytes() != table.weights("baseline", 1).read_bytes()
    assert str(table).count("measured, 2 seeds") == 2 and ",'=mine $," in formats.as_csv(table)
    assert {file.suffix for file in tmp_path.glob("tables/compare.*")} >= {".md", ".csv", ".png"}

    lcbhd.register_loss("mine", lambda a, b: losses.diou_loss(a, b))
    table, trained = compare(data, [1])
    assert trained == 2 and str(table).count("measured, 1 seed") == 2
    data.samples[0].source = np.flipud(data.samples[0].source).copy()
    assert compare(data, [1])[1] == 4


@pytest.mark.parametrize(
    "rows, options, message",
    [
        ({"a": {}, "b": {"box_loss": "giou"}}, {"box_loss": "giou"}, "a and b are the same run"),
        ({"a": {}, "b": {"box_los": "giou"}}, {}, "Unknown setting 'box_los'"),
        ({"a": {}, "b": {"context": "mine"}}, {}, "register_block"),
        ({"a": {}, "b": {"splits": "seen"}}, {}, "on the same images"),
        ({"a": {}, "b": {"init": "nowhere.safetensors"}}, {}, "do not exist"),
        ({"a": {"seed": 1}}, {}, "seed is"),
        ({"a": {}}, {"seeds": 0}, "seeds must be"),
        (["yolov8n"], {}, "Give rows such as"),
    ],
)
def test_mistakes_are_found_before_any_training(tmp_path, rows, options, message):
    with pytest.raises(UserError, match=message):
        lcbhd.compare(rows, lcbhd.data.scenes(10, 64), out=tmp_path, **BRIEF | options)
    assert not list(tmp_path.iterdir())


def test_a_larger_input_stays_larger_by_the_same_ratio():
    options = {"changes": {"imgsz": 512}, "seeds": [0]}
    lines = experiments.commands("control-resolution", **options)
    assert [[w for w in line.split() if "imgsz" in w] for line in lines] == [
        ["imgsz=512"], ["imgsz=768"], ["imgsz=512"]
    ]  # fmt: skip
    assert "control-input has imgsz=768" in str(experiments.table("best", changes={"imgsz": 544}))


@pytest.mark.parametrize(
    "name, changes",
    [
        ("lcb-table4", {"box_loss": "giou"}),
        ("lcb-table2", {"cbam": "on"}),  # the rows differ in it by their models' defaults
        ("lcb-table3", {"context": "mine"}),
        ("control-anchors", {"anchor_scale": 6}),
    ],
)
def test_a_setting_that_would_erase_a_difference_is_refused(name, changes):
    lcbhd.register_block("mine", lcbhd.nn.CBAM)
    with pytest.raises(UserError, match="differ in .* would erase that"):
        experiments.table(name, changes=changes)


@pytest.mark.parametrize("plugin", [True, False])
@pytest.mark.slow
def test_reproduce_trains_with_a_users_block(tmp_path, capsys, plugin):
    (file := tmp_path / "my ideas.py").write_text(PLUGIN)
    line = ["reproduce", *RCNN, "epochs=1", "context=mine", "--out", str(tmp_path / "out")]
    line += ["--plugin", str(file)] if plugin else []
    if not plugin:
        exec(PLUGIN)
    assert main([*line, "--dry-run"]) == (not plugin)
    assert (str(file) in shlex.split(capsys.readouterr().out)) == plugin
    assert main(line) == 0 and (tmp_path / "out/logs").exists() == plugin
    (result,) = tmp_path.glob("out/results/*.json")
    assert json.loads(result.read_text())["extensions"]["context"]["source"] == "CBAM"


@pytest.mark.slow
def test_killing_reproduce_ends_its_runs(tmp_path):
    line = [sys.executable, "-m", "lcbhd", "reproduce", *RCNN, "epochs=100000"]
    parent = psutil.Popen(line, cwd=tmp_path, stderr=subprocess.DEVNULL)
    while not list(tmp_path.glob("runs/reproduce/runs/*/run.json")):
        assert parent.poll() is None
        time.sleep(0.1)
    child = next(each for each in parent.children() if "train" in each.cmdline())
    parent.kill()
    try:
        for _ in range(600):
            if child.status() == psutil.STATUS_ZOMBIE:
                return
            time.sleep(0.1)
        child.kill()
        pytest.fail("the run went on")
    except psutil.NoSuchProcess:
        pass


def test_a_dry_run_quotes_for_windows(monkeypatch):
    monkeypatch.setattr("lcbhd.experiments.running.sys", type("sys", (), {"platform": "win32"}))
    words = ["lcbhd", "--data", r"C:\R&D\my data", "--out", r"runs\a", "box_loss=ciou+bdl"]
    assert (
        running.shell_line(words) == r'lcbhd --data "C:\R&D\my data" --out runs\a box_loss=ciou+bdl'
    )
