"""`lcbhd check`: the grader's run of a student's own file, with the visible tests."""

import re
from functools import partial
from pathlib import Path
from subprocess import DEVNULL
from tempfile import TemporaryDirectory
from textwrap import indent
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import DeadKernelError
from nbformat.v4 import new_output

from lcbhd.course import handout, submissions
from lcbhd.course.submissions import Ungradable, errors, is_answer, is_test, role
from lcbhd.runtime.errors import UserError

TIMED_OUT = {"ename": "CellTimeoutError", "evalue": "The cell was stopped.", "traceback": []}


def check_file(
    file: str | Path, against: str | Path | None = None, timeout: int = 30
) -> tuple[str, bool]:
    """A report of each exercise's marks, and whether the code earns them all.

    `against` is the blank that a lecturer handed out. By default it is the installed course's.
    """
    if timeout < 1:
        raise UserError(f"--timeout must be 1 second or more; got {timeout}.")
    path = _existing(file)
    own = submissions.read(path)
    original = _existing(against) if against else _original(path, own)
    release = submissions.read(original) if against else handout.blanked(original)
    notebook = submissions.rebuild(release, own)
    tests = [cell for cell in notebook.cells if is_test(cell)]
    if not tests:
        raise UserError(f"{original.name} has no exercises to check.")
    _run(notebook, timeout)

    lines = [f"{path.name}, by the visible tests of {original.stem}:"]
    blanks = {role(cell)["grade_id"]: cell.source for cell in release.cells if is_answer(cell)}
    for cell in notebook.cells:
        name, points = role(cell).get("grade_id", ""), role(cell).get("points", 0)
        if is_test(cell):
            sign, earned = ("✗", 0) if errors(cell) else ("✓", points)
            lines.append(f"  {sign} {name.removesuffix('_test')}: {earned:g} of {points:g}")
            lines += [indent(_message(error), " " * 6) for error in errors(cell)[:1]]
            if reason := submissions.doubt(notebook, cell):
                lines.append(f"      It cannot be graded automatically: {reason}.")
        elif is_answer(cell) and role(cell).get("grade"):
            state = "not answered" if cell.source == blanks[name] else "for your marker"
            lines.append(f"  · {name}: {state}, up to {points:g}")
        elif is_answer(cell) and errors(cell):
            lines.append(f"  ! The cell of {name} stops. {_message(errors(cell)[0])}")
    total = sum(role(cell)["points"] for cell in tests)
    lost = sum(role(cell)["points"] for cell in tests if errors(cell))
    lines.append(f"Code: {total - lost:g} of {total:g} points. Grading also runs hidden tests.")
    known = {role(cell)["grade_id"] for cell in tests}
    if unknown := sorted({role(c).get("grade_id", "") for c in own.cells if is_test(c)} - known):
        lines.append(
            f"Not checked: {', '.join(unknown)}. Add  --against FILE  with the blank notebook "
            "that your lecturer handed out."
        )
    if not against and path.name != original.name:
        lines.append(f"Hand it in under the name {original.name}.")
    return "\n".join(lines), not any(map(errors, tests))


def _existing(file: str | Path) -> Path:
    if not (path := Path(file).expanduser()).is_file():
        raise UserError(f"{path} is not a file. Name a notebook, such as 02_discretisation.ipynb.")
    return path


def _original(path: Path, own: Any) -> Path:
    """The shipped notebook with the most of these exercises, whatever the file is called."""
    shared = {
        source: sum(submissions.tests_in(handout.blanked(source), own).values())
        for source in [*handout.lessons(), *handout.assignments()]
    }
    best = max(shared, key=lambda source: (shared[source], source.name == path.name))
    if not shared[best]:
        raise Ungradable(f"{path.name} has none of the course's exercises.")
    if path.name != best.name and path.name in {source.name for source in shared}:
        raise Ungradable(f"{path.name} holds the exercises of {best.name}. Rename it.")
    return best


def _run(notebook: Any, timeout: int) -> None:
    """In this Python, and in an empty folder, since the grader has none of the student's files."""
    running: list[Any] = []

    def record(cell: Any, execute_reply: Any, **_: Any) -> None:
        if execute_reply["content"].get("ename") == TIMED_OUT["ename"]:
            cell.outputs.insert(0, new_output("error", **TIMED_OUT))

    kernels = KernelSpecManager(kernel_dirs=[])
    client = NotebookClient(
        notebook,
        km=AsyncKernelManager(kernel_name="python3", kernel_spec_manager=kernels),
        allow_errors=True,
        timeout_func=partial(submissions.seconds_for, timeout=timeout),
        interrupt_on_timeout=True,
        error_on_timeout=TIMED_OUT,
        on_cell_execute=lambda cell, **_: running.append(cell),
        on_cell_executed=record,
    )
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            client.execute(cwd=folder, cleanup_kc=True, stderr=DEVNULL)  # the kernel's own log
        except DeadKernelError:
            raise Ungradable(
                "Python crashed or ran out of memory, so this file cannot be graded. It was "
                f"running this cell:\n{indent(running[-1].source[:400], '    ')}"
            ) from None


def _message(error: Any) -> str:
    text = error.evalue if error.ename == "WrongAnswer" else f"{error.ename}: {error.evalue}"
    return re.sub(r"\n\s*\n", "\n", text.strip())
