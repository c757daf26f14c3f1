"""What is run of a submission: the exercises as released, with the student's code in them.

So a test cell that was edited, moved, deleted or tagged to be skipped runs as released.
Nothing here needs nbgrader, because `lcbhd check` shares it.
"""

import ast
import json
import re
from collections import defaultdict
from copy import deepcopy
from pathlib import Path
from typing import Any

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell

from lcbhd.course.definitions import DEFINITION, IMPORT, bound, guarded, needed, statements
from lcbhd.course.editions import digest
from lcbhd.runtime.errors import UserError

NOT_GRADED = "not-graded"  # the tag of a cell that trains or draws
SET_UP = "set-up"  # the tag that `rebuild` gives to the cells that run before any answer
# IPython's own `exit` ends the kernel, and with it the marks of every other answer.
NO_EXIT = "from sys import exit, exit as quit"
INSTALL = re.compile(r"^([ \t]*)[%!].*\b(?:pip3?|conda|mamba|apt|apt-get) .*install\b.*", re.M)
LOOK_AROUND = "\n\n*The student wrote in other cells, which may hold this answer. Mark those too.*"


class Ungradable(UserError):
    """A file that can get no mark, not even zero."""


def read(path: Path) -> Any:
    """A notebook, with or without a byte-order mark, and with any system's line ends."""
    content = path.read_bytes()
    if not content.strip():
        raise Ungradable(f"{path.name} is empty.")
    try:
        notebook = nbformat.reads(json.dumps(json.loads(content)), as_version=4)
        for cell in notebook.cells:
            cell.source = cell.source.replace("\r\n", "\n")
            role(cell), is_heading(cell)  # each cell must have its metadata and its type
    except Exception:  # nbformat raises whatever a damaged file happens to cause
        raise Ungradable(f"{path.name} is cut short, damaged, or not a notebook.") from None
    return notebook


def role(cell: Any) -> dict[str, Any]:
    return cell.metadata.get("nbgrader") or {}


def is_test(cell: Any) -> bool:
    return cell.cell_type == "code" and bool(role(cell).get("grade")) and not is_answer(cell)


def is_answer(cell: Any) -> bool:
    return bool(role(cell).get("solution"))


def is_heading(cell: Any) -> bool:
    return cell.cell_type == "markdown" and bool(re.search(r"^## Exercises", cell.source, re.M))


def fingerprint(notebook: Any) -> str | None:
    return digest(json.dumps(notebook).encode())


def tests_in(release: Any, submission: Any) -> dict[str, bool]:
    """For each test of the release, whether the submission has any trace of its exercise."""
    keys = {key for cell in submission.cells for key in _keys(cell, by_id=False)}
    names = bound(node for node in statements(submission.cells) if isinstance(node, DEFINITION))
    found, has_answer = {}, False
    for cell in release.cells:
        has_cell = bool(keys & {*_keys(cell, by_id=False)})
        if is_answer(cell) and cell.cell_type == "code":
            has_answer = has_cell or bool(names & _asked_for(cell))
        elif is_test(cell):
            found[role(cell)["grade_id"]] = has_cell or has_answer
    return found


def answered(release: Any, submission: Any) -> int:
    """How many of the release's answer cells the submission has changed."""
    blanks = {role(cell)["grade_id"]: cell.source for cell in release.cells if is_answer(cell)}
    own = {role(cell).get("grade_id"): cell.source for cell in submission.cells}
    return sum(own.get(name, blank) != blank for name, blank in blanks.items())


def require_exercises(release: Any, submission: Any) -> dict[str, bool]:
    tests = tests_in(release, submission)
    if tests and not any(tests.values()):
        raise Ungradable("It has none of the exercises, so it is probably another notebook.")
    return tests


def rebuild(release: Any, submission: Any) -> Any:
    """The notebook to run. Its metadata holds what `doubt` will need afterwards."""
    tests = require_exercises(release, submission)
    notebook = deepcopy(release)
    notebook.cells = merge(notebook.cells, submission.cells)
    others = [cell for cell in submission.cells if not role(cell) or _not_graded(cell)]
    functions = [node for node in statements(submission.cells) if isinstance(node, DEFINITION)]
    notebook.metadata["lcbhd"] = {
        "fingerprint": fingerprint(submission),
        "lacking": [name for name, found in tests.items() if not found],
        "names": sorted(bound([*statements(others), *functions])),
    }
    return notebook


def errors(cell: Any) -> list[Any]:
    return [output for output in cell.get("outputs", []) if output.output_type == "error"]


def doubt(notebook: Any, test: Any) -> str | None:
    """Why this test may have failed although the answer is right, once `notebook` has run."""
    facts = notebook.metadata.get("lcbhd", {})
    if not is_test(test) or not errors(test):
        return None
    if role(test)["grade_id"] in facts.get("lacking", ()):
        return "this copy lacks the exercise, so it may be an older one"
    for cell in notebook.cells:
        if SET_UP in cell.metadata.get("tags", ()) and errors(cell):
            return f"a set-up cell failed with {errors(cell)[0].ename}"
    for error in errors(test):
        name = re.match(r"name '(\w+)' is not defined", error.evalue)
        if error.ename in ("CellTimeoutError", "KeyboardInterrupt"):
            return "it ran out of time"
        if error.ename == "ModuleNotFoundError":
            return f"it needs a package that is not installed ({error.evalue})"
        if error.ename == "NameError" and name and name[1] in facts.get("names", ()):
            return f"it needs {name[1]}, from a cell that failed or that grading does not run"
    return None


def seconds_for(cell: Any, timeout: int | None) -> int | None:
    """The first import of torch on a busy machine can take minutes, and is no student's fault."""
    return timeout and timeout * (10 if SET_UP in cell.metadata.get("tags", ()) else 1)


def merge(released: list[Any], submitted: list[Any]) -> list[Any]:
    """The cells to run. This changes `released`."""
    start = next((i for i, c in enumerate(released) if role(c) or is_heading(c)), len(released))
    body, exercises = released[:start], released[start:]
    imports = _added_imports(released, submitted)
    given = {ast.dump(node) for node in statements(released)}
    own = [node for node in statements(submitted) if ast.dump(node) not in given]
    opening = [cell for cell in body if cell.cell_type == "code"][:1]
    taken = bound(statements([*opening, *(c for c in exercises if not _not_graded(c))]))
    copies, added = _match(body, exercises, submitted)
    notes = any(cell.cell_type == "markdown" for cells in added.values() for cell in cells)

    cells = [*opening, new_code_cell("\n".join([NO_EXIT, *imports]))]
    set_up = [*cells, *(cell for cell in exercises if role(cell).get("grade_id") == "setup")]
    for cell in set_up:
        cell.metadata.tags = [*cell.metadata.get("tags", ()), SET_UP]
    for place, cell in enumerate(exercises):
        copy = copies.get(place, cell)
        if _not_graded(cell):
            cells += _results(copy) if place in copies else []
        elif not is_answer(cell):
            cells.append(cell)
        elif cell.cell_type == "code":
            if copy.source.strip() == cell.source.strip():  # the answer may be in another cell
                elsewhere = [node for node in own if bound([node]) & _asked_for(cell)]
                added[place][:0] = [new_code_cell(ast.unparse(node)) for node in elsewhere[-1:]]
            cell.source = _without_installs(copy.source)
            cells.append(cell)
        else:
            # nbgrader gives an unchanged answer 0, and never shows it to a marker.
            unchanged = copy.source == cell.source
            look = added[place - 1] or added[place] or (notes and unchanged)
            cell.source = copy.source + (LOOK_AROUND if look else "")
            if "attachments" in copy:
                cell.attachments = copy.attachments  # images in a written answer
            cells.append(cell)
        cells += added[place]

    heading = _heading(submitted)
    above, below = statements(submitted[:heading]), statements(submitted[heading:])
    early = bound(above)  # a later cell that changes one of these runs in its own place
    if helpers := needed(own, above + [n for n in below if not bound([n]) & early], taken):
        cells.insert(cells.index(set_up[-1]) + 1, new_code_cell("\n".join(guarded(helpers))))
    return cells


def _match(
    body: list[Any], exercises: list[Any], submitted: list[Any]
) -> tuple[dict[int, Any], dict[int, list[Any]]]:
    """By place among the exercises: the student's copy of that cell, and the cells added below."""
    heading = _heading(submitted)
    has_roles = any(map(role, submitted))  # then an id is no evidence: editions reuse them
    places = {
        key: place
        for place, cell in enumerate(exercises)
        for key in _keys(cell, by_id=not (has_roles and role(cell)))
    }
    in_body = {key for cell in body for key in _keys(cell)}

    def place_of(cell: Any) -> int | None:
        keys = _keys(cell, by_id=not role(cell))
        return next((places[key] for key in keys if key in places), None)

    copies: dict[int, Any] = {}
    added: dict[int, list[Any]] = defaultdict(list)
    last = None
    for cell in submitted[heading:]:
        place = place_of(cell)
        if place is not None and not (is_answer(exercises[place]) and place in copies):
            last, copies[place] = place, cell
            if _is_question(exercises, place) and cell.source != exercises[place].source:
                added[place].append(new_markdown_cell(cell.source))  # answered in the question
        elif (last is not None or heading) and not in_body & {*_keys(cell)}:
            added[max(last or 0, place or 0)] += [] if _not_graded(cell) else _as_new(cell)
    for cell in submitted[:heading]:  # an answer up there counts only if there is no other
        if (place := place_of(cell)) is not None:
            copies.setdefault(place, cell)
    return copies, added


def _is_question(exercises: list[Any], place: int) -> bool:
    """Whether this is the text just above a written answer."""
    pair = [cell for cell in exercises[place : place + 2] if cell.cell_type == "markdown"]
    return len(pair) == 2 and is_answer(pair[1]) and not is_answer(pair[0])


def _heading(cells: list[Any]) -> int:
    return next((i for i, cell in enumerate(cells) if is_heading(cell)), 0)


def _as_new(cell: Any) -> list[Any]:
    if not cell.source.strip():
        return []
    if cell.cell_type == "code":
        return [new_code_cell(_without_installs(cell.source))]
    return [new_markdown_cell(cell.source, attachments=cell.get("attachments") or {})]


def _without_installs(source: str) -> str:
    """A student's `%pip install` must not change the environment that grades the class."""
    return INSTALL.sub(r"\1pass  # Grading installs nothing.", source)


def _not_graded(cell: Any) -> bool:
    return NOT_GRADED in (cell.metadata.get("tags") or ()) and not role(cell).get("grade")


def _results(cell: Any) -> list[Any]:
    """What a cell that is not run showed the student, since written answers discuss it."""
    parts: list[str] = []
    images: dict[str, Any] = {}
    for output in cell.get("outputs", []):
        data = output.get("data", {})
        if "image/png" in data:
            images[name := f"{len(images)}.png"] = {"image/png": data["image/png"]}
            parts.append(f"![Figure](attachment:{name})")
        elif text := output.get("text") or data.get("text/markdown") or data.get("text/plain"):
            parts.append("\n".join(f"    {line}" for line in text.splitlines()[-40:]))
    title = "*The student's own output of a cell that grading does not run:*"
    return [new_markdown_cell("\n\n".join([title, *parts]), attachments=images)] if parts else []


def _asked_for(blank: Any) -> set[str]:
    """The functions and classes that an answer cell leaves to the student."""
    nodes = (node for node in statements([blank]) if isinstance(node, DEFINITION))
    return bound(node for node in nodes if "NotImplementedError" in ast.unparse(node))


def _added_imports(released: list[Any], submitted: list[Any]) -> list[str]:
    """Cell by cell, because a student may add an import that a later cell of the lesson has."""
    originals = {key: cell for cell in released for key in _keys(cell)}
    added: list[str] = []
    for cell in submitted:
        before = _imports([originals[key] for key in _keys(cell) if key in originals])
        added += [line for line in _imports([cell]) if line not in before]
    return list(dict.fromkeys(added))


def _imports(cells: list[Any]) -> list[str]:
    return guarded(node for node in statements(cells) if isinstance(node, IMPORT))


def _keys(cell: Any, by_id: bool = True) -> list[tuple[str, str]]:
    """Ways to know a cell again, the surest first: an editor may drop metadata or renew ids."""
    own_id = cell.get("id") if by_id else None
    keys = {"grade_id": role(cell).get("grade_id"), "id": own_id, "source": cell.source}
    return [(kind, value) for kind, value in keys.items() if value]
