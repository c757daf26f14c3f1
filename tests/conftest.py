import importlib
import importlib.util
import os
import re
import sys
import types
from pathlib import Path
from unittest import mock

import pytest
import torch
from scene_folders import as_yolo

import lcbhd
from lcbhd.runs import Run

pytest.register_assert_rewrite("course_kit")
os.environ["LCBHD_OFFLINE"] = "1"  # no lesson that a test runs may download its images
lcbhd.yolo  # noqa: B018  (puts Ultralytics offline before any test imports it)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    if "LCBHD_DATA" not in os.environ:
        pytest.skip("set LCBHD_DATA to a folder that holds nwpu-vhr-10 and coco128")
    return Path(os.environ["LCBHD_DATA"])


@pytest.fixture(scope="session")
def mamba_ssm():
    """mamba-ssm's own Python code, which runs on a CPU once its CUDA imports are set aside."""
    spec = importlib.util.find_spec("mamba_ssm")
    if spec is None:
        pytest.skip("`make test` installs mamba-ssm's reference code")
    stubs = {"mamba_ssm": importlib.util.module_from_spec(spec)}
    if importlib.util.find_spec("selective_scan_cuda") is None:
        stubs["selective_scan_cuda"] = types.ModuleType("selective_scan_cuda")
    sys.modules.update(stubs)
    try:
        interface = importlib.import_module("mamba_ssm.ops.selective_scan_interface")
        block = importlib.import_module("mamba_ssm.modules.mamba_simple")
    except ImportError as error:
        if sys.platform == "linux":
            raise
        pytest.skip(f"mamba-ssm's Python code needs Triton, which is for Linux: {error}")
    finally:
        for name in [n for n in sys.modules if n in stubs or n.startswith("mamba_ssm.")]:
            del sys.modules[name]
    with mock.patch.object(block, "selective_scan_fn", interface.selective_scan_ref):
        yield types.SimpleNamespace(scan=interface.selective_scan_ref, Mamba=block.Mamba)


TINY = {"epochs": 2, "steps": 2, "batch": 4, "imgsz": 64, "tune_every": 1}


@pytest.fixture(scope="session")
def tiny():
    """Settings for a run of a few steps."""
    return dict(TINY)


@pytest.fixture(scope="session")
def yolo_folder(tmp_path_factory):
    """Twenty generated scenes as a YOLO folder. Copy it before changing it."""
    return as_yolo(lcbhd.data.scenes(20, size=64), tmp_path_factory.mktemp("données 图") / "toy")


@pytest.fixture(scope="session")
def run(yolo_folder, tmp_path_factory):
    """LCB-Net after a few steps: it has learnt nothing, but every file is real."""
    out = tmp_path_factory.mktemp("run")
    return lcbhd.train("lcb-net-n", yolo_folder, out, recipe="laptop", device="cpu", **TINY)


@pytest.fixture(scope="session")
def example():
    """Runs the example of a page in docs/ that holds some word, and returns its variables."""

    def run_it(page, word, **names):
        text = (Path(__file__).parents[1] / "docs" / page).read_text(encoding="utf-8")
        (code,) = (c for c in re.findall(r"```python\n(.*?)```", text, re.DOTALL) if word in c)
        exec(code, names := {"lcbhd": lcbhd} | names)
        return names

    return run_it


@pytest.fixture
def own_registry():
    """Registrations end with the test. Calling this forgets them, as a new process would."""
    from lcbhd.models import extensions

    def forget():
        for registry in (*extensions._registered.values(), extensions._plugins):
            registry.clear()

    yield forget
    forget()


@pytest.fixture(scope="session")
def learnt(tmp_path_factory):
    """A run that really learns, in about ten seconds: its YOLO folder, and its comparison table."""
    root = tmp_path_factory.mktemp("learnt")
    folder = as_yolo(lcbhd.data.scenes(200, size=64), root / "scenes")
    settings = {"recipe": "scenes", "epochs": 4, "imgsz": 64, "lr0": 0.006, "device": "cpu"}
    table = lcbhd.compare({"lcbhd": {}}, folder, seeds=1, out=root / "out", **settings)
    return types.SimpleNamespace(data=folder, table=table, run=Run(table.weights("lcbhd").parent))
