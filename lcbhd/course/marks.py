"""`nbgrader export`: a score only where one is known, and a list of all that needs the lecturer."""

import csv
import io
from contextlib import suppress
from pathlib import Path
from typing import Any

from nbgrader.plugins import ExportPlugin

from lcbhd import files
from lcbhd.course import submissions
from lcbhd.course.releasing import released
from lcbhd.course.submissions import Ungradable

COLUMNS = [  # nbgrader's own, then three more
    *("assignment", "duedate", "timestamp", "student_id", "last_name", "first_name", "email"),
    *("raw_score", "late_submission_penalty", "score", "max_score"),
    *("status", "marked_so_far", "note"),
]
GRADED, ABSENT = "graded", "not submitted"
TO_MARK, TO_GRADE, UNGRADABLE = "needs marking", "needs autograde", "cannot be graded"


class MarksExport(ExportPlugin):
    def export(self, gradebook: Any) -> None:
        self.course = self.parent.coursedir
        self.inbox = Path(self.course.root, self.course.submitted_directory)
        assignments = {assignment.name: assignment for assignment in gradebook.assignments}
        known = {student.id: student for student in gradebook.students}
        folders = {path.name for path in self.inbox.glob("[!.]*") if path.is_dir()}
        rows = []
        for name, assignment in _chosen(assignments, self.assignment).items():
            graded = {work.student.id: work for work in assignment.submissions}
            for who, student in _chosen(dict.fromkeys(folders) | known, self.student).items():
                row = {"assignment": name, "duedate": assignment.duedate, "student_id": who}
                row |= {key: getattr(student, key, None) for key in COLUMNS[4:7]}
                row |= self._marks(assignment, who, graded.get(who))
                rows.append(row | {"max_score": assignment.max_score})
        table = io.StringIO()
        writer = csv.DictWriter(table, COLUMNS, lineterminator="\n")
        writer.writeheader()
        for row in rows:  # students choose their files' names, which the notes repeat
            writer.writerow(
                row | {k: files.no_formula(v) for k, v in row.items() if type(v) is str}
            )
        path = Path(self.to or "grades.csv")
        files.write_atomically(path, files.encoded(table.getvalue()))
        waiting = [row for row in rows if "score" not in row]
        print(f"{path} has {len(rows)} rows, of which {len(waiting)} have no score yet.")
        for row in sorted(waiting, key=lambda row: row["status"]):
            print(files.printable("  {status}: {assignment}, {student_id}. {note}".format(**row)))

    def _marks(self, assignment: Any, who: str, work: Any) -> dict[str, Any]:
        folder = self._folder(self.course.submitted_directory, who, assignment.name)
        row = {"timestamp": work and work.timestamp}
        if work is None and not folder.is_dir():
            if strays := self._strays(who):
                note = f"Nothing is in its folder. Is it one of these? {', '.join(strays)}"
                return {"status": UNGRADABLE, "note": note}
            return {"status": ABSENT} | dict.fromkeys(COLUMNS[7:10], 0.0)
        try:
            ran = {nb.name: self._ran(assignment.name, nb.name, who) for nb in assignment.notebooks}
        except Ungradable as error:
            return row | {"status": UNGRADABLE, "note": str(error)}
        again = f"Run  nbgrader autograde {assignment.name} --student {who} --force"
        if work is None or "changed" in ran.values():
            return row | {"status": TO_GRADE, "note": again}
        if folder.is_dir() and "stopped" in ran.values():
            note = f"Grading stopped part-way, as when the kernel dies. To see why: {again}"
            return row | {"status": UNGRADABLE, "note": note}
        grades = [(nb.name, grade) for nb in work.notebooks for grade in nb.grades]
        unknown = [(nb, g) for nb, g in grades if g.manual_score is None and g.auto_score is None]
        row["marked_so_far"] = work.score
        reasons = {grade.name: _reason(ran[notebook], grade.name) for notebook, grade in unknown}
        if None in reasons.values():
            return row | {"status": TO_GRADE, "note": f"An exercise was added. {again}"}
        if reasons:
            note = "; ".join(f"{name}: {reason}" for name, reason in sorted(reasons.items()))
            return row | {"status": TO_MARK, "note": f"{note}."}
        if work.needs_manual_grade:
            row["note"] = "It has marks that were given by hand before the last autograde."
        penalty = work.late_submission_penalty or 0.0
        scores = work.score, penalty, max(0.0, work.score - penalty)
        return row | {"status": GRADED} | dict(zip(COLUMNS[7:10], scores, strict=True))

    def _ran(self, assignment: str, name: str, who: str) -> Any:
        """The notebook that autograde ran. Or "stopped" if there is none, or "changed" since."""
        folder = self._folder(self.course.submitted_directory, who, assignment)
        path = self._folder(self.course.autograded_directory, who, assignment) / f"{name}.ipynb"
        ran = submissions.read(path) if path.is_file() else "stopped"
        if not folder.is_dir():  # put away after grading
            return ran
        if not (folder / path.name).is_file():
            found = [file.name for file in sorted(folder.iterdir()) if file.suffix != ".txt"]
            raise Ungradable(f"There is no {path.name}. Found: {', '.join(found) or 'nothing'}.")
        own, release = submissions.read(folder / path.name), released(self.course, assignment, name)
        submissions.require_exercises(release, own)
        for other in sorted(folder.glob("*.ipynb")):
            answers = 0
            with suppress(Ungradable):
                answers = submissions.answered(release, submissions.read(other))
            if answers > submissions.answered(release, own):
                raise Ungradable(f"{other.name} has more answers than {path.name}. Keep one.")
        if isinstance(ran, str):
            return ran
        before = ran.metadata.get("lcbhd", {}).get("fingerprint")  # version 0.3 kept none
        return ran if before in (None, submissions.fingerprint(own)) else "changed"

    def _folder(self, step: str, who: str, assignment: str) -> Path:
        return Path(self.course.format_path(step, who, assignment))

    def _strays(self, who: str) -> list[str]:
        """What this student's folder holds that is named after no assignment."""
        source = Path(self.course.root, self.course.source_directory)
        found = sorted((self.inbox / who).glob("[!.]*"))
        return [path.name for path in found if not (source / path.name).is_dir()]


def _chosen(everything: dict[str, Any], names: list[Any]) -> dict[str, Any]:
    wanted = {str(name) for name in names} or everything.keys()
    return {name: everything[name] for name in sorted(everything) if name in wanted}


def _reason(ran: Any, name: str) -> str | None:
    """Why a cell has no mark. None if autograde never saw that cell."""
    if isinstance(ran, str):
        return "not marked yet"
    for cell in ran.cells:
        if submissions.role(cell).get("grade_id") == name:
            return submissions.doubt(ran, cell) or "not marked yet"
    return None
