"""What the classroom's tests share: the real lessons, a tiny one, and a running `lcbhd lab`."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from lcbhd import files

LESSONS = sorted(files.shipped("notebooks").glob("*.ipynb"))
GRADED = [path for path in LESSONS if not path.name.startswith("00")]
MACHINE_PATH = re.compile(r"(?<![\w.])/(home|Users|root|tmp|work|opt|usr|var)/|\b[A-Z]:\\\\Users")

DOUBLE = '''def double(x):
    """Twice x."""
    ### BEGIN SOLUTION
    return x + x
    ### END SOLUTION'''
DOUBLE_TEST = """course.check(double, [((2,), 4)], "Add x to itself.")
### BEGIN HIDDEN TESTS
course.check(double, [((21,), 42)], "Add x to itself.")
### END HIDDEN TESTS"""


def read(path):
    return nbformat.read(path, as_version=4)


def lesson(number):
    (path,) = (path for path in LESSONS if path.name.startswith(number))
    return path


def marked(notebook):
    """The cells that nbgrader knows, by their grade_id."""
    return {c.metadata.nbgrader.grade_id: c for c in notebook.cells if "nbgrader" in c.metadata}


def assert_opening(notebook, title):
    nbformat.validate(notebook)
    assert notebook.metadata.kernelspec.name == "python3"
    opening = notebook.cells[0].source
    assert opening.startswith(title)
    for part in ("**Question.**", "**Before you start.**", "**Time.**"):
        assert part in opening


def assert_clean_outputs(path):
    assert path.stat().st_size < 1.5e6
    code = [cell for cell in read(path).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    outputs = [output for cell in code for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    for output in outputs:
        assert output.output_type != "error" and output.get("name") != "stderr"
        texts = [v for kind, v in output.get("data", {}).items() if not kind.startswith("image/")]
        assert not MACHINE_PATH.search(json.dumps([output.get("text"), texts]))
    assert not any(MACHINE_PATH.search(cell.source) for cell in code)


def tiny_course(folder):
    """Two lessons. The second has an exercise worth 2 points and a written one worth 1."""

    def role(name, grade=False, solution=False, **points):
        flags = {"grade": grade, "solution": solution, "locked": not solution, "task": False}
        return {"nbgrader": {"schema_version": 3, "grade_id": name, **flags, **points}}

    def ran(source, text, **metadata):
        outputs = [new_output("stream", text=text)]
        return new_code_cell(source, outputs=outputs, execution_count=1, metadata=metadata)

    cells = [
        new_markdown_cell("# 01 · Doubling"),
        new_code_cell("import math"),
        ran('open("the_body_ran", "w").close()', "the body's output"),
        new_markdown_cell("## Exercises"),
        new_code_cell("from lcbhd import course", metadata=role("setup")),
        ran(DOUBLE, "secret", **role("double", solution=True)),
        ran(DOUBLE_TEST, "secret", **role("double_test", grade=True, points=2)),
        new_markdown_cell(
            "### BEGIN SOLUTION\nA secret.\n### END SOLUTION",
            metadata=role("written", grade=True, solution=True, points=1),
        ),
    ]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    folder.mkdir()
    nbformat.write(new_notebook(cells=cells[:3], metadata=kernel), folder / "00_start.ipynb")
    nbformat.write(new_notebook(cells=cells, metadata=kernel), folder / "01_double.ipynb")
    return folder


def tiny_assignments(folder):
    """In a tiny course: an assignment with a cell that trains, and a project with no marks."""
    notebook = read(folder / "01_double.ipynb")
    title, _, training, _, *exercises = notebook.cells
    training.metadata.tags = ["not-graded"]
    (folder / "assignments").mkdir()
    notebook.cells = [title, training]
    nbformat.write(notebook, folder / "assignments/project.ipynb")
    notebook.cells = [title, *exercises[:3], training, exercises[3]]
    text = nbformat.writes(notebook).replace("double", "twice")
    (folder / "assignments/A_twice.ipynb").write_text(text, encoding="utf-8")
    return folder


def nbgrader(folder, *arguments, status=0):
    command = [sys.executable, "-m", "nbgrader", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


@contextmanager
def running_lab(home, *options):
    """`lcbhd lab` for a user whose home is `home`: the process, and Jupyter's record of it."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    settings = {
        "BROWSER": "true",  # the command that does nothing
        "HOME": home,
        "JUPYTER_CONFIG_DIR": home / "config",
        "JUPYTER_DATA_DIR": home / "data",
        "JUPYTER_RUNTIME_DIR": home / "runtime",
        "JUPYTER_PORT": port,
        "LCBHD_QUICK": 1,
    }
    log = home / "lab.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "lcbhd", "lab", *options],
            cwd=home,
            env=os.environ | {name: str(value) for name, value in settings.items()},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + 180
        while "To access the server" not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield process, json.loads(next(home.glob("runtime/jpserver-*.json")).read_text())
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(60)
        finally:
            process.kill()
