"""A notebook as the site shows it: no answers, folded code, and real images if they can be had."""

import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from unittest import mock

import nbformat
from nbformat import NotebookNode

from lcbhd import course
from lcbhd.course.handout import blanked
from lcbhd.course.saving import NOT_STORED
from lcbhd.runtime.errors import UserError

RUNNER = Path(__file__).resolve().parents[2] / "benchmarks" / "lessons.py"
SECRET = re.compile(r"(BEGIN|END) (SOLUTION|HIDDEN TESTS)")
BANNER = (
    '<p class="banner"><a href="{deck}">Slides for this lesson</a> <span>To run the code and move '
    "the sliders, open the lesson with <code>lcbhd lab</code>.</span></p>"
)


def for_readers(path: Path, executed: Path | None) -> NotebookNode:
    notebook = blanked(path)
    for index, cell in enumerate(notebook.cells):
        if marker := SECRET.search(cell.source):
            raise UserError(
                f"Cell {index} of {path} would publish an answer: it still holds {marker[0]}. "
                "Give the cell nbgrader's metadata, and both markers."
            )
    if executed:
        fill_real_images(notebook, path, executed)
    figures = 0
    for cell in code_cells(notebook):
        hidden = cell.metadata.get("jupyter", {}).get("source_hidden")
        cell.metadata = {"tags": ["hide-input"] if hidden else []}
        cell.outputs = [_tidy(out) for out in cell.outputs if out.get("text", ".").strip()]
        if _has_image(cell):
            figures += 1
            cell.metadata["mystnb"] = {"image": {"alt": f"Figure {figures}"}}
    return notebook


def add_banner(lesson: NotebookNode, deck: str) -> None:
    title, _, rest = lesson.cells[0].source.partition("\n")
    lesson.cells[0].source = f"{title}\n\n{BANNER.format(deck=deck)}\n\n{rest}"


def code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def fill_real_images(notebook: NotebookNode, path: Path, executed: Path) -> None:
    """Give each stripped cell its outputs from an executed copy, which is made if need be."""
    cells = code_cells(notebook)
    stripped = [index for index, cell in enumerate(cells) if _is_stripped(cell)]
    if not stripped:
        return
    copy = executed / path.name
    if not _fits(copy, path, stripped):
        if not has_real_images():
            print(f"{path.name}: its real images are left out.")
            return
        print(f"{path.name}: running it for its real images.", flush=True)
        environment = os.environ | {"LCBHD_QUICK": "0", "LCBHD_OFFLINE": "1"}
        if data := environment.get("LCBHD_DATA"):  # the lesson runs in another folder
            environment["LCBHD_DATA"] = str(Path(data).expanduser().resolve())
        run = subprocess.run([sys.executable, RUNNER, "--whole", executed, path], env=environment)
        if run.returncode or not _fits(copy, path, stripped):
            raise UserError(f"{path} did not draw its real images. --no-real-images skips them.")
    whole = code_cells(nbformat.read(copy, as_version=4))
    for index in stripped:
        cells[index].outputs = whole[index].outputs


@cache
def has_real_images() -> bool:
    """Whether HIT-UAV is on this machine. Building the site never downloads it."""
    with mock.patch.dict(os.environ, LCBHD_OFFLINE="1"), mock.patch("sys.stdout"):
        return course.hit_uav() is not None


def _fits(copy: Path, path: Path, stripped: list[int]) -> bool:
    """Whether the copy ran the same code, and had the data. Its prose may differ."""
    if not copy.exists():
        return False
    theirs, ours = (code_cells(nbformat.read(each, as_version=4)) for each in (copy, path))
    return [cell.source for cell in theirs] == [cell.source for cell in ours] and all(
        any("data" in output for output in theirs[index].outputs)
        and not _is_stripped(theirs[index])
        for index in stripped
    )


def _is_stripped(cell: NotebookNode) -> bool:
    return any(out.get("data", {}).get("text/markdown") == NOT_STORED for out in cell.outputs)


def _has_image(cell: NotebookNode) -> bool:
    return any(kind.startswith("image/") for out in cell.outputs for kind in out.get("data", {}))


def _tidy(output: NotebookNode) -> NotebookNode:
    data = output.get("data", {})
    if data.get("text/html", "").startswith('<div class="highlight"'):
        # `show_source` fixes its colours for a white page. A fence takes the theme's.
        output.data = {"text/markdown": f"````python\n{data['text/plain']}\n````"}
    elif (text := data.get("text/markdown")) and not text.startswith("```"):
        # A section cannot begin inside a cell's output.
        data["text/markdown"] = re.sub(r"(?m)^#+ (.*)", r"**\1**\n", text)
    return output
