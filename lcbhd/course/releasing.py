"""Our steps in `nbgrader generate_assignment`, so that it may be run again after grading."""

from pathlib import Path
from typing import Any

import nbformat
from nbgrader.api import Comment, Grade, MissingEntry
from nbgrader.coursedir import CourseDirectory
from nbgrader.preprocessors import NbGraderPreprocessor, SaveCells

from lcbhd import files
from lcbhd.course.submissions import Ungradable, read

SPARE = ".last-release"  # with --force, nbgrader deletes release/NAME before it tries to make it


def released(course: Any, assignment: str, notebook: str) -> Any:
    """The notebook as it was last handed out."""
    for step in (course.release_directory, SPARE):
        path = Path(course.format_path(step, ".", assignment), f"{notebook}.ipynb")
        if path.is_file():
            return read(path)
    raise Ungradable(f"There is no release. Run  nbgrader generate_assignment {assignment}")


class KeepRelease(NbGraderPreprocessor):
    """Keeps a spare copy, so that a slip in the next edit of the source does not stop grading."""

    def preprocess(self, nb: Any, resources: Any) -> tuple[Any, Any]:
        names = resources["nbgrader"]
        folder = Path(CourseDirectory(parent=self).format_path(SPARE, ".", names["assignment"]))
        folder.mkdir(parents=True, exist_ok=True)
        files.write_atomically(folder / f"{names['notebook']}.ipynb", nbformat.writes(nb).encode())
        return nb, resources


class SaveChangedCells(SaveCells):
    """nbgrader refuses to add or remove a cell once anyone is graded. This does it, marks kept."""

    def _create_notebook(self, nb: Any) -> None:
        try:
            notebook = self.gradebook.find_notebook(self.notebook_id, self.assignment_id)
        except MissingEntry:
            notebook = None
        if notebook and notebook.submissions:
            self._change_cells(notebook)
        super()._create_notebook(nb)

    def _change_cells(self, notebook: Any) -> None:
        book = self.gradebook
        kinds = [
            (notebook.grade_cells, self.new_grade_cells, book.add_grade_cell, [Grade]),
            (notebook.solution_cells, self.new_solution_cells, book.add_solution_cell, [Comment]),
            (notebook.task_cells, self.new_task_cells, book.add_task_cell, [Grade, Comment]),
            (list(notebook.source_cells), self.new_source_cells, book.add_source_cell, []),
        ]
        gone = [cell for old, new, *_ in kinds for cell in old if cell.name not in new]
        if marked := sorted({cell.name for cell in gone if any(map(_by_hand, _records(cell)))}):
            raise RuntimeError(
                f"Removing {', '.join(marked)} would delete marks or comments that were given by "
                "hand. Put that cell back, with the same ID. Grading still uses the last release."
            )
        for old, new, add, tables in kinds:
            for name in [name for name in new if name not in {cell.name for cell in old}]:
                cell = add(name, self.notebook_id, self.assignment_id, **new[name])
                for work in list(notebook.submissions):
                    book.db.add_all([table(cell_id=cell.id, notebook=work) for table in tables])
        for row in [record for cell in gone for record in _records(cell)] + gone:
            book.db.delete(row)
        book.db.commit()


def _records(cell: Any) -> list[Any]:
    return [row for kind in ("grades", "comments") for row in getattr(cell, kind, None) or ()]


def _by_hand(record: Any) -> bool:
    if isinstance(record, Comment):
        return bool(record.manual_comment)
    return record.manual_score is not None or bool(record.extra_credit)
