"""What nbgrader runs of a submission: the exercises as released, with the student's code."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell
from nbgrader.coursedir import CourseDirectory
from nbgrader.preprocessors import NbGraderPreprocessor
from nbgrader.utils import is_solution


class ExercisesOnly(NbGraderPreprocessor):
    """Rebuilds a submission from its release, with the student's answers and added cells.

    So a test cell that was edited, moved, deleted or tagged to be skipped runs as released.
    """

    def preprocess(self, nb: Any, resources: Any) -> tuple[Any, Any]:
        course, names = CourseDirectory(parent=self), resources["nbgrader"]
        folder = Path(course.format_path(course.release_directory, ".", names["assignment"]))
        release = nbformat.read(folder / f"{names['notebook']}.ipynb", as_version=4)
        release.cells = _merge(release.cells, nb.cells)
        return release, resources


def _merge(released: list[Any], submitted: list[Any]) -> list[Any]:
    start = next((i for i, cell in enumerate(released) if _opens(cell)), len(released))
    body, exercises = released[:start], released[start:]
    body_ids = {cell.get("id") for cell in body} - {None}
    places = {key: i for i, cell in enumerate(exercises) for key in _keys(cell)}

    answers: dict[int, Any] = {}
    added: dict[int, list[Any]] = defaultdict(list)  # the student's cells, by the cell they follow
    last = None
    for cell in submitted:
        place = next((places[key] for key in _keys(cell) if key in places), None)
        if place is not None and not (is_solution(exercises[place]) and place in answers):
            last, answers[place] = place, cell
        elif last is not None and cell.get("id") not in body_ids:
            new = new_code_cell if cell.cell_type == "code" else new_markdown_cell
            added[last].append(new(cell.source))

    # An answer may lean on the lesson's imports, which are its first code cell.
    cells = [cell for cell in body if cell.cell_type == "code"][:1]
    for place, cell in enumerate(exercises):
        if is_solution(cell) and place in answers:
            cell.source = answers[place].source
            if cell.cell_type == "markdown" and "attachments" in answers[place]:
                cell.attachments = answers[place].attachments  # images in a written answer
        elif is_solution(cell) and cell.cell_type == "code":
            cell.source = "# Not submitted."  # the blank would replace an answer in an added cell
        cells += [cell, *added[place]]
    return cells


def _opens(cell: Any) -> bool:
    return "nbgrader" in cell.metadata or cell.source.startswith("## Exercises")


def _keys(cell: Any) -> list[tuple[str, str]]:
    """Ways to know a cell again, the surest first: an editor may drop metadata or renew ids."""
    grade_id = cell.metadata.get("nbgrader", {}).get("grade_id")
    keys = {"grade_id": grade_id, "id": cell.get("id"), "source": cell.source}
    return [(kind, value) for kind, value in keys.items() if value]
