"""The lessons: their shape, their exercises, and that they notice a broken package."""

import os
import re
import runpy
import shutil
from pathlib import Path

import nbformat
import pytest
from course_kit import GRADED, LESSONS, assert_clean_outputs, assert_opening, lesson, marked, read
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbformat.v4 import new_code_cell, new_notebook
from nbgrader.nbgraderformat import MetadataValidator

import lcbhd
from lcbhd.course.handout import blank


def exercises(path):
    cells = marked(read(path)).items()
    return [name for name, c in cells if c.cell_type == "code" and c.metadata.nbgrader.solution]


def over(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


every_exercise = pytest.mark.parametrize(
    ("path", "name"),
    [pytest.param(p, name, id=f"{p.name[:2]}-{name}") for p in GRADED for name in exercises(p)],
)


def test_the_course_has_no_gaps():
    assert [int(path.name[:2]) for path in LESSONS] == list(range(max(len(LESSONS), 14)))


@over(LESSONS)
def test_opening_and_takeaways(path):
    notebook = read(path)
    assert_opening(notebook, f"# {path.name[:2]} · ")
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    ending = ["## Takeaways", "## Exercises"] if path in GRADED else ["## Takeaways"]
    assert re.findall(r"^## .*", prose, re.MULTILINE)[-len(ending) :] == ending
    for link in re.findall(r"\]\(([^):#]+\.ipynb)", prose):
        assert (path.parent / link).is_file()


@over(LESSONS)
def test_committed_outputs(path):
    assert_clean_outputs(path)
    code = [cell for cell in read(path).cells if cell.cell_type == "code"]
    assert sum("nbval-check-output" in cell.metadata.get("tags", []) for cell in code) >= 2


@over(GRADED)
def test_three_exercises_and_a_written_question(path):
    notebook, names = read(path), exercises(path)
    MetadataValidator().validate_nb(notebook)
    cells = marked(notebook)
    assert len(names) >= 3
    assert set(cells) == {"setup", "written", *names, *(f"{name}_test" for name in names)}
    for name in names:
        test = cells[f"{name}_test"]
        points = test.metadata.nbgrader.points
        assert test.metadata.nbgrader.grade and points > 0
        assert re.search(r"(?s)course\.check.*BEGIN HIDDEN.*course\.check.*END HIDDEN", test.source)
        heading = notebook.cells[notebook.cells.index(cells[name]) - 1].source
        assert re.search(rf"### Exercise .*\b{points:g} points?\)", heading)
    question = notebook.cells[notebook.cells.index(cells["written"]) - 1].source
    assert len(re.findall(r"\| *\d+ *\|", question)) >= 2, "a rubric's rows, with their points"
    assert f"{cells['written'].metadata.nbgrader.points:g} points" in question
    handed_out = marked(nbformat.reads(blank(path).decode(), as_version=4))
    assert handed_out["written"].source.strip() == "YOUR ANSWER HERE"
    assert not any(cell.get("outputs") for cell in handed_out.values())


def attempt(cells, name, answer=None):
    """Run one exercise alone, with no name from the lesson's body or from another exercise."""
    names = {"__name__": "__main__"}
    exec(cells["setup"].source, names)
    exec(cells[name].source, names)
    if answer:
        names[name] = answer
    exec(cells[f"{name}_test"].source, names)


@every_exercise
def test_the_solution_passes(path, name):
    attempt(marked(read(path)), name)


@every_exercise
@pytest.mark.parametrize("kind", ["blank", "wrong"])
def test_the_visible_tests_reject_with_the_input_and_a_hint(path, name, kind):
    cells = marked(nbformat.reads(blank(path).decode(), as_version=4))
    answers = Path(__file__).parent / "wrong_answers" / f"lesson{path.name[:2]}.py"
    answer = runpy.run_path(str(answers))[name] if kind == "wrong" else None
    with pytest.raises(AssertionError, match=r"(?s)\w\(.+\).*\nHint: \S") as caught:
        attempt(cells, name, answer)
    assert ("still blank" in str(caught.value)) == (kind == "blank")


def run(sources, folder, **environment):
    notebook = new_notebook(cells=[new_code_cell(source) for source in sources])
    client = NotebookClient(notebook, kernel_name="python3", timeout=900)
    client.execute(cwd=folder, env=os.environ | {"LCBHD_QUICK": "1"} | environment)


def code_of(path):
    return [cell.source for cell in read(path).cells if cell.cell_type == "code"]


DRIVE_WIDGETS = """
from lcbhd.course.widgets import SHOWN
assert len(SHOWN) >= {expected}
# The second run's widgets, which by now see every name that later cells have rebound.
for widget in SHOWN[len(SHOWN) // 2 :]:
    ends = widget.ends()
    images = {{widget.render(**{{name: value}}) for name in ends for value in ends[name]}}
    assert len(images) > 1, f"the controls of {{widget.draw.__name__}} change nothing"
    for end in (0, -1):
        widget.render(**{{name: values[end] for name, values in ends.items()}})
"""


@pytest.mark.slow
@over(LESSONS)
def test_a_second_run_works_and_widgets_reach_their_ends(path, tmp_path):
    code = code_of(path)
    expected = 2 * sum("course.explore(" in source for source in code)
    run([*code, *code, DRIVE_WIDGETS.format(expected=expected)], tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "file", "right", "wrong"),
    [
        ("02", "ssm/discretisation.py", "step[:states, states:]", "dB"),
        ("02", "ssm/discretisation.py", "safe.expm1() / safe", "safe.exp()"),
        ("04", "nn/sl_mamba.py", "vector_norm(wide, dim=1", "vector_norm(wide, ord=1, dim=1"),
        ("06", "losses.py", "/ 2 + half_log_det", "/ 2 + 2 * half_log_det"),
    ],
    ids=["hold", "diagonal-hold", "saliency", "bdl"],
)
def test_a_broken_package_fails_its_lesson(tmp_path, number, file, right, wrong):
    package = shutil.copytree(Path(lcbhd.__file__).parent, tmp_path / "lcbhd")
    source = (package / file).read_text(encoding="utf-8")
    assert source.count(right) == 1
    (package / file).write_text(source.replace(right, wrong), encoding="utf-8")
    with pytest.raises(CellExecutionError) as caught:
        run(code_of(lesson(number)), tmp_path, PYTHONPATH=str(tmp_path))
    assert caught.value.ename == "AssertionError"
