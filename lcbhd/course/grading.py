"""Our steps in `nbgrader autograde`, and the configuration that puts all our parts in place."""

from functools import partial
from pathlib import Path
from typing import Any

from nbconvert.exporters import NotebookExporter
from nbgrader.converters import Autograde, GenerateAssignment
from nbgrader.coursedir import CourseDirectory
from nbgrader.preprocessors import (
    CheckCellMetadata,
    Execute,
    NbGraderPreprocessor,
    OverwriteCells,
    SaveAutoGrades,
    SaveCells,
)

from lcbhd.course import submissions
from lcbhd.course.marks import MarksExport
from lcbhd.course.releasing import KeepRelease, SaveChangedCells, released


def configure(config: Any) -> None:
    """For `nbgrader_config.py`. A setting made after this call overrides ours."""
    ours = {Execute: PatientExecute, SaveAutoGrades: SaveSureGrades, SaveCells: SaveChangedCells}
    generate = [ours.get(step, step) for step in GenerateAssignment.preprocessors.default()]
    grade = [ours.get(step, step) for step in Autograde.autograde_preprocessors.default()]
    config.GenerateAssignment.preprocessors = [*generate, KeepRelease]
    config.Autograde.exporter_class = TolerantReader
    config.Autograde.sanitize_preprocessors = [ExercisesOnly, OverwriteCells, CheckCellMetadata]
    config.Autograde.autograde_preprocessors = grade
    config.ExportApp.plugin_class = MarksExport
    # Without this, a right answer that prints a warning scores nothing.
    config.IgnorePattern.enabled = True
    config.IgnorePattern.pattern = ".*"


class TolerantReader(NotebookExporter):
    """Reads what Windows editors save, and says what is wrong with a file that it cannot read."""

    def from_file(self, file_stream: Any, resources: Any = None, **options: Any) -> Any:
        notebook = submissions.read(Path(file_stream.name))
        return self.from_notebook_node(notebook, resources=resources, **options)


class ExercisesOnly(NbGraderPreprocessor):
    """Rebuilds a submission from its release, with the student's answers and added cells."""

    def preprocess(self, nb: Any, resources: Any) -> tuple[Any, Any]:
        names = resources["nbgrader"]
        release = released(CourseDirectory(parent=self), names["assignment"], names["notebook"])
        return submissions.rebuild(release, nb), resources


class PatientExecute(Execute):
    """Gives the set-up cells more time than an answer."""

    def preprocess(self, nb: Any, resources: Any = None, km: Any = None) -> Any:
        self.timeout_func = partial(submissions.seconds_for, timeout=self.timeout)
        return super().preprocess(nb, resources, km)


class SaveSureGrades(SaveAutoGrades):
    """Leaves a failed test to the marker, if the answer may be right after all."""

    def preprocess(self, nb: Any, resources: Any) -> tuple[Any, Any]:
        nb, resources = super().preprocess(nb, resources)
        with self.gradebook as book:
            for cell in nb.cells:
                if reason := submissions.doubt(nb, cell):
                    name = cell.metadata.nbgrader.grade_id
                    self.log.warning("%s is left to the marker: %s", name, reason)
                    where = self.notebook_id, self.assignment_id, self.student_id
                    grade = book.find_grade(name, *where)
                    grade.auto_score, grade.needs_manual_grade = None, True
            book.db.commit()
        return nb, resources
