"""`lcbhd classroom`: an nbgrader course folder, with one assignment a lesson."""

from importlib.util import find_spec
from pathlib import Path

from lcbhd.course.handout import hand_out, lessons
from lcbhd.runtime.errors import INSTALL_ALL, UserError

CONFIG = """\
import os
import sysconfig
from pathlib import Path

# nbgrader runs `alembic`, which is not on the PATH unless its environment was activated.
os.environ["PATH"] += os.pathsep + sysconfig.get_path("scripts")

c = get_config()
c.CourseDirectory.course_id = "lcbhd"
c.CourseDirectory.root = str(Path(__file__).resolve().parent)

# The first step puts the student's answers into the released exercises, and drops the lesson.
c.Autograde.sanitize_preprocessors = [
    "lcbhd.course.grading.ExercisesOnly",
    "nbgrader.preprocessors.OverwriteCells",
    "nbgrader.preprocessors.CheckCellMetadata",
]
c.Execute.timeout = 30  # seconds a cell

# Without this, a right answer that prints a warning scores nothing.
c.IgnorePattern.enabled = True
c.IgnorePattern.pattern = ".*"
"""


def classroom(folder: str | Path) -> None:
    """Write nbgrader's configuration and `source/LESSON/LESSON.ipynb`, where they are missing."""
    if find_spec("nbgrader") is None:
        raise UserError(f"nbgrader is not installed. To add it, {INSTALL_ALL}.")
    sources = {f"source/{path.stem}/{path.name}": path.read_bytes() for path in lessons()}
    hand_out(Path(folder).expanduser(), {"nbgrader_config.py": CONFIG.encode()} | sources)
    print("Next, in that folder, for each lesson in source/:  nbgrader generate_assignment LESSON")
