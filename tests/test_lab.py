"""`lcbhd lab` and `lcbhd classroom`: what they copy, what they keep, and the server."""

import json
import signal
import stat
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import nbformat
import pytest
from course_kit import marked, read, running_lab, tiny_assignments, tiny_course

from lcbhd import files
from lcbhd.cli import main
from lcbhd.course.classroom import classroom
from lcbhd.course.lab import lab
from lcbhd.runtime.errors import UserError

NAME = "01_double.ipynb"


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    folder = tiny_course(tmp_path / "shipped")
    monkeypatch.setattr(files, "shipped", lambda name: folder)
    monkeypatch.chdir(tmp_path)
    return folder


def work_on(path):
    notebook = read(path)
    marked(notebook)["double"].source = "an hour's work"
    nbformat.write(notebook, path)
    return path.read_bytes()


def test_a_blank_keeps_the_body_and_gives_nothing_away(shipped, tmp_path):
    assert main(["lab", "--copy-only"]) == 0
    path = tmp_path / "lessons" / NAME
    notebook = read(path)
    nbformat.validate(notebook)
    assert notebook.cells[:4] == read(shipped / NAME).cells[:4]
    for secret in ("secret", "x + x", "(21,)", "SOLUTION", "HIDDEN"):
        assert secret not in path.read_text(encoding="utf-8")
    cells = marked(notebook)
    assert cells["double"].source.endswith("    # YOUR CODE HERE\n    raise NotImplementedError()")
    assert cells["written"].source == "YOUR ANSWER HERE"
    assert [cell.metadata.editable for cell in cells.values()] == [False, True, False, True]
    assert cells["double_test"].metadata.tags == ["raises-exception"]  # Run All goes on past it


def test_assignments_are_handed_out_and_upgraded_like_lessons(shipped, tmp_path):
    tiny_assignments(shipped)
    lab("mine", copy_only=True)
    assignment, project = sorted(tmp_path.glob("mine/assignments/*"))
    assert not any(cell.get("outputs") for cell in read(assignment).cells)
    assert "x + x" not in assignment.read_text() and "the body's output" in project.read_text()
    assignment.write_text(work := assignment.read_text().replace("YOUR CODE", "MY CODE"))
    for path in shipped.glob("assignments/*"):
        path.write_text(path.read_text().replace("Doubling", "New title"))
    lab("mine", copy_only=True)
    (beside,) = tmp_path.glob("mine/assignments/A_twice-*.ipynb")
    assert "New title" in beside.read_text() and "New title" in project.read_text()
    assert assignment.read_text() == work


def test_solutions_are_writable_copies_of_a_read_only_install(shipped, tmp_path):
    (shipped / NAME).chmod(0o444)
    lab("new/folder", solutions=True, copy_only=True)
    copy = tmp_path / "new/folder" / NAME
    assert copy.read_bytes() == (shipped / NAME).read_bytes()
    assert copy.stat().st_mode & stat.S_IWUSR


@pytest.mark.parametrize("solutions", [False, True])
def test_a_second_copy_keeps_work_and_restores_what_is_missing(
    shipped, tmp_path, capsys, solutions
):
    lab("mine", solutions, copy_only=True)
    work = work_on(tmp_path / "mine" / NAME)
    (tmp_path / "mine/00_start.ipynb").unlink()
    capsys.readouterr()
    lab("mine", solutions, copy_only=True)
    assert (tmp_path / "mine" / NAME).read_bytes() == work
    said = capsys.readouterr().out
    assert "copied  00_start.ipynb" in said and f"kept    {NAME} (changed" in said


@pytest.mark.parametrize(("solutions", "subfolder"), [(True, "solutions"), (False, "blanks")])
def test_the_other_kind_goes_in_a_subfolder(shipped, tmp_path, capsys, solutions, subfolder):
    lab("mine", not solutions, copy_only=True)
    work = work_on(tmp_path / "mine" / NAME)
    lab("mine", solutions, copy_only=True)
    assert (tmp_path / "mine" / NAME).read_bytes() == work
    assert (b"x + x" in (tmp_path / "mine" / subfolder / NAME).read_bytes()) == solutions
    assert f"so the {subfolder} are in" in capsys.readouterr().out


@pytest.mark.parametrize("solutions", [False, True])
def test_an_upgrade_refreshes_what_is_untouched_and_keeps_work(shipped, tmp_path, solutions):
    lab("mine", solutions, copy_only=True)
    work, start = work_on(tmp_path / "mine" / NAME), tmp_path / "mine/00_start.ipynb"
    start.write_text(start.read_text().replace("the body's output", "it was only run"))
    lab("mine", solutions, copy_only=True)
    assert len(list(tmp_path.glob("mine/*.ipynb"))) == 2 and "only run" in start.read_text()
    for path in shipped.iterdir():
        path.write_text(path.read_text().replace("import math", "import cmath"))
    lab("mine", solutions, copy_only=True)
    (beside,) = tmp_path.glob("mine/01_double-*.ipynb")
    assert "cmath" in start.read_text() and "cmath" in beside.read_text()
    more = work_on(beside)
    lab("mine", solutions, copy_only=True)
    assert (beside.read_bytes(), (tmp_path / "mine" / NAME).read_bytes()) == (more, work)


def test_a_damaged_notebook_is_kept(shipped, tmp_path):
    (tmp_path / NAME).write_bytes(b"\xff{")
    lab(".", copy_only=True)
    assert (tmp_path / NAME).read_bytes() == b"\xff{"


def test_mistakes_are_explained(shipped, tmp_path):
    (tmp_path / "file").touch()
    for folder in ("file", "file/inside"):
        with pytest.raises(UserError, match="a folder that you can write to"):
            lab(folder, copy_only=True)
    with pytest.raises(UserError, match="originals"):
        lab(shipped, copy_only=True)
    for path in shipped.iterdir():
        path.unlink()
    with pytest.raises(UserError, match="no lessons"):
        lab("mine", copy_only=True)


def test_lab_needs_no_torch_matplotlib_or_nbgrader(tmp_path):
    script = (
        "import sys; sys.modules.update(torch=None, matplotlib=None, nbgrader=None)\n"
        "import lcbhd.cli, lcbhd.course.server\n"
        "sys.exit(lcbhd.cli.main(['lab', '--copy-only']))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_a_classroom_has_an_assignment_a_lesson_and_keeps_edits(shipped, tmp_path, capsys):
    tiny_assignments(shipped)
    classroom("class")
    names = sorted(path.name for path in tmp_path.glob("class/source/*"))
    assert names == ["00_start", "01_double", "A_twice"]
    work = work_on(tmp_path / "class/source/01_double" / NAME)
    (tmp_path / "class/nbgrader_config.py").write_text("# mine")
    classroom("class")
    assert (tmp_path / "class/source/01_double" / NAME).read_bytes() == work
    assert (tmp_path / "class/nbgrader_config.py").read_text() == "# mine"
    assert capsys.readouterr().out.count("configure(c)") == 1


def test_a_classroom_needs_nbgrader(shipped, monkeypatch):
    monkeypatch.setitem(sys.modules, "nbgrader", None)
    with pytest.raises(UserError, match="nbgrader is not installed"):
        classroom("class")


@pytest.mark.slow
def test_the_server_is_private_offline_runs_this_python_and_stops(tmp_path, monkeypatch):
    stranger = tmp_path / "elsewhere/kernels/python3/kernel.json"
    stranger.parent.mkdir(parents=True)
    stranger.write_text('{"argv": ["false"], "display_name": "Other", "language": "python"}')
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "elsewhere"))
    with running_lab(tmp_path, "my lessons") as (process, server):

        def ask(path, data=None, token=server["token"]):
            request = Request(server["url"] + path, data, {"Authorization": f"token {token}"})
            with build_opener(ProxyHandler({})).open(request, timeout=60) as reply:
                return reply.read().decode()

        assert server["hostname"] == "127.0.0.1" and len(server["token"]) >= 32
        with pytest.raises(HTTPError, match="403"):
            ask("api/contents", token="")
        assert "00_start_here.ipynb" in ask("api/contents")
        assert "/lab/tree/00_start_here.ipynb?token=" in (tmp_path / "lab.log").read_text()
        page = ask("lab")
        assert '"news": {"disabled": true}' in page and '"can_install": false' in page
        kernels = json.loads(ask("api/kernelspecs"))["kernelspecs"]
        assert [kernel["spec"]["argv"][0] for kernel in kernels.values()] == [sys.executable]
        ask("api/kernels", data=b"{}")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert "Kernel shutdown" in (tmp_path / "lab.log").read_text()
