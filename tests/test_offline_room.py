"""The guide's steps for a room without internet. Making the wheels needs an index and 12 GB."""

import os
import shutil
import sys

import pytest
from test_install import call
from test_install import clone as clone
from test_install import scratch as scratch

pytestmark = pytest.mark.slow


def test_the_course_installs_and_runs_with_the_index_turned_off(scratch, clone):
    call(sys.executable, "-m", "venv", "venv", cwd=scratch)
    programs = scratch / "venv/bin"
    call(programs / "pip", "wheel", "-q", ".[all]", "--wheel-dir", scratch / "wheels", cwd=clone)
    shutil.rmtree(clone)
    room = {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": "",
        "PIP_NO_INDEX": "1",
        "HF_HUB_OFFLINE": "1",
        "LCBHD_OFFLINE": "1",
        "LCBHD_QUICK": "1",
    }
    offline = ("--no-index", "--no-cache-dir", "--find-links", "wheels")
    for program, *words in [
        ("pip", "install", "-q", "--no-compile", *offline, "lcbhd[all]"),
        ("lcbhd", "doctor"),
        ("lcbhd", "lab", "--copy-only", "--solutions"),
        ("jupyter", "execute", "lessons/00_start_here.ipynb"),
        ("lcbhd", "check", "lessons/assignments/A_the_scan.ipynb"),
    ]:
        call(programs / program, *words, cwd=scratch, **room)
    assert list(scratch.glob("lessons/runs/*/weights.safetensors"))
