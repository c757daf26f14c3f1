"""The real lessons through real nbgrader, in a folder that `classroom` built."""

import nbformat
import pytest
from course_kit import GRADED, marked, nbgrader, read
from nbgrader.api import Gradebook

from lcbhd.course.classroom import classroom
from lcbhd.course.handout import blank

pytestmark = pytest.mark.slow


def submit(folder, student, name, notebook):
    path = folder / "submitted" / student / name / f"{name}.ipynb"
    path.parent.mkdir(parents=True)
    nbformat.write(notebook, path)


def gradebook(folder):
    return Gradebook(f"sqlite:///{folder / 'gradebook.db'}", "lcbhd")


def lab_blank(lesson):
    return nbformat.reads(blank(lesson).decode(), as_version=4)


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    """Every real lesson, graded for a student who solved it and one who did nothing."""
    folder = tmp_path_factory.mktemp("class")
    classroom(folder)
    nbgrader(folder, "generate_assignment", "*")
    for lesson in GRADED:
        solved = lab_blank(lesson)
        submit(folder, "blank", lesson.stem, solved)
        for name, cell in marked(read(lesson)).items():
            if cell.metadata.nbgrader.solution:
                marked(solved)[name].source = cell.source
        submit(folder, "solved", lesson.stem, solved)
    nbgrader(folder, "autograde", "*")
    return folder


@pytest.mark.parametrize("lesson", GRADED, ids=lambda path: path.stem)
def test_a_solved_copy_gets_full_marks_and_a_blank_none(graded, lesson):
    with gradebook(graded) as book:
        solved, empty = (book.find_submission(lesson.stem, who) for who in ("solved", "blank"))
        assert solved.code_score == solved.max_code_score > 0
        assert solved.needs_manual_grade  # the written answer
        assert empty.score == 0 and not empty.needs_manual_grade


@pytest.mark.parametrize("lesson", GRADED, ids=lambda path: path.stem)
def test_a_lab_blank_reads_as_nbgraders_release(graded, lesson):
    release = read(graded / "release" / lesson.stem / lesson.name)
    assert [c.source for c in lab_blank(lesson).cells] == [c.source for c in release.cells]
