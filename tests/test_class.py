"""A lecturer's term with real nbgrader, on a tiny course: from the exchange to `grades.csv`."""

import codecs
import csv
import shutil
from copy import deepcopy
from pathlib import Path

import nbformat
import pytest
from course_kit import marked, nbgrader, read, tiny_assignments, tiny_course
from nbformat.v4 import new_code_cell, new_markdown_cell
from nbgrader.api import Gradebook
from nbgrader.auth import Authenticator
from nbgrader.coursedir import CourseDirectory
from nbgrader.exchange.default import ExchangeFetchAssignment, ExchangeSubmit

from lcbhd import files
from lcbhd.course.classroom import classroom
from lcbhd.course.handout import blank

pytestmark = pytest.mark.slow
NAME, FILE = "01_double", "01_double.ipynb"
BODY, SETUP, ANSWER, TEST = 2, 4, 5, 6
HALF_RIGHT = "return 4"  # only the hidden test rejects it


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shipped = tiny_assignments(tiny_course(tmp_path / "shipped"))
    monkeypatch.setattr(files, "shipped", lambda _: shipped)
    classroom(tmp_path / "class")
    return tmp_path / "class"


def export(folder, name=NAME):
    said = nbgrader(folder, "export")
    with (folder / "grades.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["assignment"] == name]
    return {row["student_id"]: row for row in rows}, said


def mark(folder, who, cell, points):
    """What Formgrader does when a marker types a score."""
    with Gradebook(f"sqlite:///{folder / 'gradebook.db'}", "lcbhd") as book:
        grade = book.find_grade(cell, NAME, NAME, who)
        grade.manual_score, grade.needs_manual_grade = points, False
        book.db.commit()


def hand_in(folder, who, notebook, name=NAME):
    path = folder / "submitted" / who / name / f"{name}.ipynb"
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, path)


def the_class(release, shipped):
    """For each student: their files, and their score or else their status and part of its note."""
    students = {}

    def student(who, outcome, code="return 2 * x", start=release):
        notebook = deepcopy(start)
        if code:
            notebook.cells[ANSWER].source = f"def double(x):\n    {code}"
        students[who] = {FILE: notebook}, outcome
        return notebook.cells

    student("warns", 2, "import warnings; warnings.warn('hm'); return math.prod([2, x])")
    student("blank", 0, None)
    student("half_right", 0, HALF_RIGHT)
    lab_copy = nbformat.reads(blank(shipped / FILE).decode(), as_version=4)
    cells = student("helper", 2, "return times(x)", lab_copy)
    cells.insert(TEST, new_code_cell("def times(x):\n    return TWO * x"))
    cells.insert(SETUP, new_code_cell("TWO = int('2')"))
    for index, cell in enumerate(student("other_editor", 2)):
        cell.update(metadata={}, id=f"renewed-{index}")
    cells = student("copied_cell", 2, HALF_RIGHT)
    cells.insert(TEST, deepcopy(cells[ANSWER]))
    cells[TEST].update(id="copy", source="def double(x):\n    return 2 * x")
    student("own_import", 2, "return mul(2, x)")[1].source += "\n%time 1\nfrom operator import mul"
    cells = student("old_copy", 2)
    cells.insert(BODY, deepcopy(cells[ANSWER]))
    cells[BODY].update(id="old", source=f"def double(x):\n    {HALF_RIGHT}")
    student("exits", 2).insert(ANSWER, new_code_cell("exit()"))
    student("body_helper", 2, "return f(x)").insert(BODY, new_code_cell("def f(x): return 2 * x"))
    student("empty_last_cell", 2).append(new_code_cell(""))
    student("edited_test", 0, HALF_RIGHT)[TEST].source = "pass"
    student("skipped_test", 0, HALF_RIGHT)[TEST].metadata.tags = ["skip-execution"]
    student("unmarked_test", 0, HALF_RIGHT)[TEST].metadata.nbgrader.update(solution=True)
    student("deleted_test", 0, HALF_RIGHT).pop(TEST)
    student("deleted_answer", 0).pop(ANSWER)

    unmarked = "needs marking", "written: not marked yet"
    student("wrote", unmarked)[-1].source = "My answer."
    student("wrote_below", unmarked).append(new_markdown_cell("My answer."))
    student("loops", ("needs marking", "ran out of time"), "while True: pass")
    student("own_package", ("needs marking", "not installed"), "import nothing_of_the_kind")
    cells = student("body_value", ("needs marking", "needs two"), "return two * x")
    cells.insert(BODY, new_code_cell("two = int('2')"))

    student("crashes", ("cannot be graded", "kernel dies"), "import os; os._exit(1)")
    right = nbformat.writes(students["warns"][0][FILE]).encode()
    windows = codecs.BOM_UTF8 + right.replace(b"\\n", b"\\r\\n").replace(b"\n", b"\r\n")
    students["windows"] = {FILE: windows}, 2
    students["absent"] = None, 0
    for who, contents, note in [
        ("truncated", {FILE: right[:-200]}, "cut short"),
        ("empty", {FILE: b""}, "is empty"),
        ("other_lesson", {FILE: read(shipped / "assignments/A_twice.ipynb")}, "another notebook"),
        ("wrong_name", {"01_double (1).ipynb": right}, "Found: 01_double (1).ipynb"),
        ("pdf", {"01_double.pdf": b"%PDF"}, "Found: 01_double.pdf"),
        ("two_copies", {FILE: release, "Copy1.ipynb": right}, "Copy1.ipynb has more answers"),
    ]:
        students[who] = contents, ("cannot be graded", note)
    return students


def test_a_class_of_thirty_goes_through_the_exchange(folder, tmp_path, monkeypatch):
    (exchange := tmp_path / "exchange").mkdir()
    with (folder / "nbgrader_config.py").open("a") as config:
        config.write(f"c.Exchange.root = {str(exchange)!r}\n")
    nbgrader(folder, "generate_assignment", NAME)
    nbgrader(folder, "release_assignment", NAME)
    names = "--last-name", "Smith, Jr", "--first-name", "=1+1"
    nbgrader(folder, "db", "student", "add", "absent", *names)
    release = read(folder / "release" / NAME / FILE)
    students = the_class(release, tmp_path / "shipped")
    assert len(students) == 30

    for who, (contents, _) in students.items():
        (home := tmp_path / "homes" / who).mkdir(parents=True)
        monkeypatch.chdir(home)
        course = CourseDirectory(course_id="lcbhd", assignment_id=NAME, student_id=who)
        places = {"root": str(exchange), "cache": str(home / "cache"), "coursedir": course}
        ExchangeFetchAssignment(**places, authenticator=Authenticator()).start()
        assert read(home / NAME / FILE) == release
        if contents:
            (home / NAME / FILE).unlink()
            for name, content in contents.items():
                saved = content if isinstance(content, bytes) else nbformat.writes(content).encode()
                (home / NAME / name).write_bytes(saved)
            ExchangeSubmit(**places, authenticator=Authenticator()).start()
    nbgrader(folder, "collect", NAME)
    nbgrader(folder, "autograde", NAME, status=1)  # some cannot be graded; the rest are

    rows, said = export(folder)
    assert rows.keys() == students.keys()
    for who, (_, outcome) in students.items():
        row = rows[who]
        if isinstance(outcome, tuple):
            assert (who, row["score"], row["raw_score"], row["status"]) == (who, "", "", outcome[0])
            assert outcome[1] in row["note"] and f"{NAME}, {who}. " in said
        else:
            assert (who, row["score"], row["max_score"]) == (who, f"{outcome}.0", "3.0"), row
    assert (rows["absent"]["status"], rows["absent"]["last_name"]) == ("not submitted", "Smith, Jr")
    assert rows["absent"]["first_name"] == "'=1+1"  # which a spreadsheet does not compute
    assert rows["wrote"]["marked_so_far"] == "2.0" and not list(folder.rglob("the_body_ran"))

    # The lecturer works through the list, as the guide says.
    mark(folder, "wrote", "written", 1)
    mark(folder, "loops", "double_test", 0)
    (misnamed,) = folder.glob(f"submitted/wrong_name/{NAME}/*.ipynb")
    misnamed.rename(misnamed.with_name(FILE))
    nbgrader(folder, "autograde", NAME, "--student", "wrong_name", "--force")
    hand_in(folder, "blank", students["warns"][0][FILE])
    (folder / "submitted/misfiled").mkdir()
    (folder / "submitted/misfiled" / FILE).touch()
    rows, _ = export(folder)
    assert [rows[who]["score"] for who in ("wrote", "loops", "wrong_name")] == ["3.0", "0.0", "2.0"]
    assert rows["blank"]["status"] == "needs autograde"
    assert rows["misfiled"]["status"] == "cannot be graded"
    nbgrader(folder, "generate_feedback", NAME, "--student", "edited_test")
    feedback = folder / "feedback/edited_test" / NAME / f"{NAME}.html"
    assert "Hint: Add x to itself." in feedback.read_text(encoding="utf-8")


def test_an_exercise_added_after_grading_destroys_nothing(folder):
    source = read(path := folder / "source" / NAME / FILE)
    nbgrader(folder, "generate_assignment", NAME)
    hand_in(folder, "early", source)
    nbgrader(folder, "autograde", NAME)
    mark(folder, "early", "written", 1)

    for cell in deepcopy(source.cells[ANSWER : TEST + 1]):
        cell.update(id=f"{cell.id}-2", source=cell.source.replace("double", "private"))
        cell.metadata.nbgrader.grade_id = cell.metadata.nbgrader.grade_id.replace("double", "new")
        source.cells.append(cell)
    nbformat.write(source, path)
    nbgrader(folder, "generate_assignment", NAME, "--force")
    assert "new_test" in marked(read(folder / "release" / NAME / FILE))
    assert export(folder)[0]["early"]["status"] == "needs autograde"

    # An edit that would lose a mark is refused, and grading goes on.
    hand_in(folder, "late", source)
    written = source.cells.pop(TEST + 1)
    nbformat.write(source, path)
    refusal = nbgrader(folder, "generate_assignment", NAME, "--force", status=1)
    assert "Removing written would delete marks" in refusal
    nbgrader(folder, "autograde", NAME, "--force")
    mark(folder, "late", "written", 1)
    rows, _ = export(folder)
    assert (rows["late"]["score"], rows["late"]["max_score"]) == ("5.0", "5.0")
    assert (rows["early"]["score"], rows["early"]["marked_so_far"]) == ("", "3.0")
    assert "new_test: this copy lacks the exercise" in rows["early"]["note"]

    source.cells[-2:] = [written]
    nbformat.write(source, path)
    nbgrader(folder, "generate_assignment", NAME, "--force")
    assert {row["score"] for row in export(folder)[0].values()} == {"3.0"}


def test_an_assignment_in_a_class_folder_of_version_0_3(folder):
    config, name = folder / "nbgrader_config.py", "A_twice"
    shutil.copy(Path(__file__).with_name("nbgrader_config_0_3.txt"), config)
    nbgrader(folder, "generate_assignment", name)
    own = read(folder / "release" / name / f"{name}.ipynb")
    marked(own)["twice"].source = "def twice(x):\n    return 2 * x"
    hand_in(folder, "ada", own, name)
    nbgrader(folder, "autograde", name)
    assert export(folder, name)[0]["ada"]["score"] == "2.0"
    classroom(folder)
    row = export(folder, name)[0]["ada"]
    assert (row["score"], row["status"]) == ("2.0", "graded")
    assert not list(folder.rglob("the_body_ran"))
