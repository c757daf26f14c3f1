"""The three assignments: their form, their tests, and their marks under real nbgrader."""

import ast
import re
import runpy
from pathlib import Path

import pytest
from course_kit import assert_clean_outputs, assert_opening, marked, nbgrader, read
from nbgrader.nbgraderformat import MetadataValidator
from test_grading import gradebook, lab_blank, submit
from test_lessons import attempt, exercises, over

from lcbhd import files
from lcbhd.course.classroom import classroom

ASSIGNMENTS = sorted(files.shipped("notebooks").glob("assignments/[ABC]_*.ipynb"))

every_step = pytest.mark.parametrize(
    ("path", "name"),
    [pytest.param(p, name, id=f"{p.name[0]}-{name}") for p in ASSIGNMENTS for name in exercises(p)],
)


def wrong_answers(path):
    return Path(__file__).parent / "wrong_answers" / f"assignment{path.name[0]}.py"


def text_before(notebook, cell):
    return notebook.cells[notebook.cells.index(cell) - 1].source


def test_there_are_three():
    assert [path.name[0] for path in ASSIGNMENTS] == ["A", "B", "C"]


@over(ASSIGNMENTS)
def test_opening_and_links(path):
    notebook = read(path)
    assert_opening(notebook, f"# Assignment {path.name[0]} · ")
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert "## Exercises" not in prose  # the grader would drop all that comes before it
    for link in re.findall(r"\]\(([^):#]+\.(?:ipynb|md))", prose):
        assert (path.parent / link).is_file()


@over(ASSIGNMENTS)
def test_a_code_cell_is_either_graded_or_tagged(path):
    setup, *others = (cell for cell in read(path).cells if cell.cell_type == "code")
    assert setup.metadata.nbgrader.grade_id == "setup" and setup.metadata.nbgrader.locked
    for cell in others:
        tagged = "not-graded" in cell.metadata.get("tags", [])
        assert tagged != ("nbgrader" in cell.metadata), cell.source


@over(ASSIGNMENTS)
def test_steps_and_questions_add_up_to_100_points(path):
    notebook, names = read(path), exercises(path)
    MetadataValidator().validate_nb(notebook)
    cells = marked(notebook)
    written = set(cells) - {"setup", *names, *(f"{name}_test" for name in names)}
    assert written in ({"written"}, {"written", "written_2"})
    assert sum(cell.metadata.nbgrader.get("points", 0) for cell in cells.values()) == 100
    for number, name in enumerate(names, 1):
        assert [node.name for node in ast.parse(cells[name].source).body] == [name]
        test = cells[f"{name}_test"]
        points = test.metadata.nbgrader.points
        assert test.metadata.nbgrader.grade and points > 0
        assert re.search(r"(?s)course\.check.*BEGIN HIDDEN.*check.*END HIDDEN", test.source)
        heading = rf"^### Step {number} · .+ \({points:g} points\)$"
        assert re.search(heading, text_before(notebook, cells[name]), re.MULTILINE)
    for name in written:
        question, points = text_before(notebook, cells[name]), cells[name].metadata.nbgrader.points
        rubric = [int(row) for row in re.findall(r"\| *(\d+) *\|", question)]
        assert len(rubric) >= 2 and sum(rubric) == points and f"{points:g} points" in question


@over(ASSIGNMENTS)
def test_committed_outputs(path):
    assert_clean_outputs(path)


@over(ASSIGNMENTS)
def test_the_students_copy_has_no_answers_or_outputs(path):
    notebook = lab_blank(path)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    assert not any(re.search("(BEGIN|END) (SOLUTION|HIDDEN)", c.source) for c in notebook.cells)
    for cell in marked(notebook).values():
        if cell.metadata.nbgrader.solution and cell.cell_type == "markdown":
            assert cell.source.strip() == "YOUR ANSWER HERE"


@every_step
def test_the_solution_passes_alone(path, name):
    attempt(marked(read(path)), name)


@every_step
@pytest.mark.parametrize("kind", ["blank", "wrong"])
def test_the_visible_tests_reject_with_the_input_and_a_hint(path, name, kind):
    answer = runpy.run_path(str(wrong_answers(path)))[name] if kind == "wrong" else None
    with pytest.raises(AssertionError, match=r"(?s)\w\(.*\).*\nHint: \S") as caught:
        attempt(marked(lab_blank(path)), name, answer)
    assert ("still blank" in str(caught.value)) == (kind == "blank")


@pytest.mark.parametrize(
    ("name", "shortcut"),
    [
        ("recurrence", "package_recurrence"),
        ("updates", "package_updates"),
        (
            "input_gradients",
            "lambda *x: by_autograd(package_updates, x[:4], (0 * x[4], x[4]))[::3]",
        ),
        ("decay_gradients", "lambda *x: by_autograd(package_updates, x[:4], x[4:])[1:3]"),
        ("chunked_recurrence", "lambda scan, a, b, h0, size: scan(a, b, h0)"),
    ],
)
def test_a_shortcut_to_the_right_values_fails_assignment_a(name, shortcut):
    cells = marked(lab_blank(ASSIGNMENTS[0]))
    cells[name].source = f"{name} = {shortcut}"
    with pytest.raises(AssertionError, match="must be done without|Call `scan` once"):
        attempt(cells, name)


@pytest.mark.slow
@over(ASSIGNMENTS)
def test_nbgrader_takes_off_the_marks_of_wrong_steps_only(path, tmp_path):
    classroom(tmp_path)
    nbgrader(tmp_path, "generate_assignment", path.stem)
    model, names = marked(read(path)), exercises(path)
    mistakes = {"solved": [], "odd": names[::2], "even": names[1::2]}
    submit(tmp_path, "blank", path.stem, lab_blank(path))
    for student, wrong in mistakes.items():
        notebook = lab_blank(path)
        for name, cell in marked(notebook).items():
            if name in wrong:
                answers = f"runpy.run_path({str(wrong_answers(path))!r})"
                cell.source = f"import runpy\n{name} = {answers}[{name!r}]"
            elif cell.metadata.nbgrader.solution:
                cell.source = model[name].source
        submit(tmp_path, student, path.stem, notebook)
    nbgrader(tmp_path, "autograde", path.stem)

    with gradebook(tmp_path) as book:
        empty = book.find_submission(path.stem, "blank")
        assert empty.score == 0 and not empty.needs_manual_grade
        for student, wrong in mistakes.items():
            for name in names:
                grade = book.find_grade(f"{name}_test", path.stem, path.stem, student)
                assert grade.auto_score == (0 if name in wrong else grade.max_score), name
            assert book.find_submission(path.stem, student).needs_manual_grade  # written answers
