"""What grading keeps of a student's notebook, and `lcbhd check`, which shows it to them."""

import codecs
import json
from copy import deepcopy

import nbformat
import pytest
from course_kit import marked, read, tiny_assignments, tiny_course
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output

from lcbhd import files
from lcbhd.cli import main
from lcbhd.course import submissions
from lcbhd.course.handout import blank

FIRST, BODY, SETUP, ANSWER, TEST = 1, 2, 4, 5, 6


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    folder = tiny_assignments(tiny_course(tmp_path / "shipped"))
    monkeypatch.setattr(files, "shipped", lambda _: folder)
    monkeypatch.chdir(tmp_path)
    return folder


@pytest.fixture
def release(shipped):
    return nbformat.reads(blank(shipped / "01_double.ipynb").decode(), as_version=4)


def solved(release, code="return 2 * x"):
    notebook = deepcopy(release)
    notebook.cells[ANSWER].source = f"def double(x):\n    {code}"
    return notebook


def passes(release, submission):
    """Run the rebuilt notebook here. Only the test cell may not raise."""
    names = {}
    for cell in submissions.rebuild(release, submission).cells:
        try:
            exec(cell.source if cell.cell_type == "code" else "", names)
        except Exception:
            if submissions.is_test(cell):
                return False
    return True


@pytest.mark.parametrize("place", [FIRST, BODY, SETUP, TEST, None])
@pytest.mark.parametrize(
    "source",
    [
        "from __future__ import annotations\nimport nothing_of_the_kind\nfrom operator import mul",
        "ONE = 1\ndef mul(a, b):\n    return ONE * a * b",
        "import operator\nmul = lambda a, b: operator.mul(a, b)",
    ],
    ids=["import", "function", "lambda"],
)
def test_a_helper_is_found_wherever_it_is(release, tmp_path, place, source):
    own = solved(release, "return mul(2, x)")
    assert not passes(release, own)
    own.cells.append(new_code_cell())
    own.cells[place or -1].source += f"\n{source}"
    assert passes(release, own) and not (tmp_path / "the_body_ran").exists()


def test_the_lessons_own_definitions_may_be_used_but_nothing_is_trained(release, tmp_path):
    release.cells[BODY].source = "import this\nTWO = 2\nrun = open('trained', 'w')\ncourse = 0"
    own = solved(release, "return TWO * x if course else run")
    own.cells.append(new_code_cell("TWO = 3"))
    code = "\n".join(cell.source for cell in submissions.rebuild(release, own).cells)
    assert passes(release, own) and "trained" not in code and "import this" not in code


def test_an_added_import_runs_although_a_later_cell_of_the_lesson_has_it(release):
    release.cells[BODY].source = "import operator"
    own = deepcopy(release)
    own.cells[FIRST].source += "\nimport operator"
    assert any("import operator" in c.source for c in submissions.rebuild(release, own).cells)


@pytest.mark.parametrize("place", [BODY, SETUP, TEST + 1])
def test_an_old_copy_of_the_answer_does_not_count(release, place):
    own = solved(release)
    own.cells.insert(place, solved(release, "return 0").cells[ANSWER])
    assert passes(release, own)


@pytest.mark.parametrize("place", [BODY, ANSWER, TEST, TEST + 1])
def test_an_answer_in_a_new_cell_beats_the_untouched_blank(release, place):
    assert not passes(release, own := deepcopy(release))
    own.cells.insert(place, new_code_cell("def double(x):\n    return 2 * x"))
    assert passes(release, own)


def test_only_writing_flags_the_written_answer(release):
    def flagged(own):
        return marked(submissions.rebuild(release, own))["written"].source != "YOUR ANSWER HERE"

    release.cells.insert(-1, new_markdown_cell("Why?"))
    empty, far, inside = (deepcopy(release) for _ in range(3))
    empty.cells.append(new_code_cell(""))
    far.cells.insert(ANSWER, new_markdown_cell("Because."))
    inside.cells[-2].source += " Because."
    assert [flagged(own) for own in (empty, far, inside)] == [False, True, True]


def test_grading_installs_nothing(release):
    own = solved(release)
    own.cells[ANSWER].source = f"%pip install einops\n{own.cells[ANSWER].source}"
    own.cells.append(new_code_cell("if True:\n    !python -m pip install einops"))
    assert "einops" not in json.dumps(submissions.rebuild(release, own)) and passes(release, own)


def test_training_is_not_run_and_the_marker_sees_its_result(shipped):
    release = nbformat.reads(blank(shipped / "assignments/A_twice.ipynb").decode(), as_version=4)
    own = deepcopy(release)
    figure = new_output("display_data", {"image/png": "AAAA"})
    own.cells[4].outputs = [new_output("stream", text="AP50 61"), figure]
    nbformat.validate(rebuilt := submissions.rebuild(release, own))
    (shown,) = (cell for cell in rebuilt.cells if "AP50 61" in cell.source)
    assert shown.cell_type == "markdown" and shown.attachments["0.png"]["image/png"] == "AAAA"
    assert "the_body_ran" not in json.dumps(rebuilt)


def check(capsys, *words):
    return main(["check", *words]), "".join(capsys.readouterr())


def test_check_reads_a_windows_file_under_any_name(release, tmp_path, capsys):
    own = solved(release)
    for cell in own.cells:
        cell.source = cell.source.replace("\n", "\r\n")
    text = nbformat.writes(own).replace("\n", "\r\n")
    (path := tmp_path / "mine (1).ipynb").write_bytes(saved := codecs.BOM_UTF8 + text.encode())
    status, said = check(capsys, path.name)
    assert status == 0 and "✓ double: 2 of 2" in said and "written: not answered" in said
    assert "under the name 01_double.ipynb" in said
    assert path.read_bytes() == saved and not list(tmp_path.rglob("the_body_ran"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("print(2 * x)", "not `print`.\n      Hint: Add x to itself."),
        ("return 2 x", "The cell of double stops. SyntaxError"),
        ("while True: pass", "it ran out of time"),
        ("import os; os._exit(1)", "Python crashed"),
    ],
)
def test_check_says_why_an_answer_earns_nothing(release, capsys, code, message):
    nbformat.write(solved(release, code), "01_double.ipynb")
    status, said = check(capsys, "01_double.ipynb", "--timeout", "20")
    assert status == 1 and message in said and "✓" not in said


@pytest.mark.slow
def test_check_takes_a_lecturers_own_release(release, capsys):
    extra = deepcopy(release.cells[TEST])
    extra.update(id="extra", source="assert double(1) == 2")
    extra.metadata.nbgrader.grade_id = "private"
    release.cells.append(extra)
    nbformat.write(release, "release.ipynb")
    nbformat.write(solved(release), "01_double.ipynb")
    assert "Not checked: private" in check(capsys, "01_double.ipynb")[1]
    assert "Code: 4 of 4" in check(capsys, "01_double.ipynb", "--against", "release.ipynb")[1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "is not a file"),
        (b" \n", "is empty"),
        (b'{"cells": [{"cell_type": "co', "cut short"),
        (b"[1]", "not a notebook"),
        (b'{"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": [{}]}', "not a notebook"),
        ("00_start.ipynb", "none of the course's exercises"),
        ("assignments/A_twice.ipynb", "holds the exercises of A_twice.ipynb"),
    ],
)
def test_check_explains_a_file_that_cannot_be_graded(shipped, tmp_path, capsys, content, message):
    if isinstance(content, str):
        nbformat.write(read(shipped / content), "01_double.ipynb")
    elif content:
        (tmp_path / "01_double.ipynb").write_bytes(content)
    status, said = check(capsys, "01_double.ipynb")
    assert status == 1 and message in said
