"""The lessons as they are handed out: blanked or whole, and never over a student's work."""

import re
from collections.abc import Container
from pathlib import Path

import nbformat

from lcbhd import files
from lcbhd.runtime.errors import INSTALL_ALL, UserError

# nbgrader's own markers and stubs, so that it grades these blanks as it does its releases.
SOLUTION = re.compile(r"^([ \t]*).*BEGIN SOLUTION(?s:.*?)END SOLUTION.*", re.MULTILINE)
HIDDEN_TESTS = re.compile(r"\n?.*BEGIN HIDDEN TESTS(?s:.*?)END HIDDEN TESTS.*")
CODE_STUB = r"\1# YOUR CODE HERE\n\1raise NotImplementedError()"
TEXT_STUB = r"\1YOUR ANSWER HERE"
# An error in any other cell makes the kernel drop its whole queue. After a second Run All, that
# queue holds every cell of the lesson, and JupyterLab has already cleared their outputs.
GO_ON = "raises-exception"


def lessons() -> list[Path]:
    """The shipped notebooks, in the course's order."""
    folder = files.shipped("notebooks")
    if found := sorted(folder.glob("[0-9]*.ipynb")):
        return found
    raise UserError(f"There are no lessons in {folder}. To restore them, {INSTALL_ALL}.")


def assignments() -> list[Path]:
    """The assignments A, B and C, then the project's starter and its worked example."""
    found = files.shipped("notebooks").glob("assignments/*.ipynb")
    return sorted(found, key=lambda path: path.stem)


def blank(lesson: Path) -> bytes:
    """The file of `blanked`."""
    return f"{nbformat.writes(blanked(lesson))}\n".encode()


def blanked(lesson: Path) -> nbformat.NotebookNode:
    """The student's copy: no answers, no hidden tests, and no outputs among the exercises."""
    notebook = nbformat.read(lesson, as_version=4)
    in_exercises = False
    is_lesson = lesson.name[0].isdigit()
    for cell in notebook.cells:
        if role := cell.metadata.get("nbgrader"):
            in_exercises = True
            stub = CODE_STUB if cell.cell_type == "code" else TEXT_STUB
            cell.source = HIDDEN_TESTS.sub("", SOLUTION.sub(stub, cell.source))
            cell.metadata.update(deletable=False, editable=role["solution"])
            if is_lesson and role["grade"] and not role["solution"]:
                cell.metadata.tags = [*cell.metadata.get("tags", []), GO_ON]
        if in_exercises and cell.cell_type == "code":
            cell.update(outputs=[], execution_count=None)
    return notebook


def hand_out(folder: Path, contents: dict[str, bytes], outdated: Container[str] = ()) -> None:
    """Write the files that `folder` lacks and the `outdated` ones, and say what became of each."""
    report = [f"In {folder}:"]
    for name, content in contents.items():
        path = folder / name
        try:
            if name in outdated or not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                files.write_atomically(path, content)  # a new file: the install's mode stays behind
                report.append(f"  {'updated' if name in outdated else 'copied '} {name}")
            elif path.read_bytes() == content:
                report.append(f"  kept    {name}")
            else:
                report.append(f"  kept    {name} (changed; rename it to get a fresh copy)")
        except OSError as error:
            raise UserError(
                f"Cannot copy to {path}: {error.strerror}. Name a folder that you can write to."
            ) from None
    print("\n".join(report))
