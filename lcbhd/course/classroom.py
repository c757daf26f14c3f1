"""`lcbhd classroom`: an nbgrader course folder, with the lessons and the three assignments."""

import hashlib
from importlib.util import find_spec
from pathlib import Path

from lcbhd.course.handout import assignments, hand_out, lessons
from lcbhd.runtime.errors import INSTALL_ALL, UserError

CONFIG_FILE = "nbgrader_config.py"
CONFIG = """\
import os
import sysconfig
from pathlib import Path

from lcbhd.course.grading import configure

# nbgrader runs `alembic`, which is not on the PATH unless its environment was activated.
os.environ["PATH"] += os.pathsep + sysconfig.get_path("scripts")

c = get_config()
configure(c)
c.CourseDirectory.course_id = "lcbhd"
c.CourseDirectory.root = str(Path(__file__).resolve().parent)
c.Execute.timeout = 30  # seconds a cell
"""
FIRST_CONFIG = (
    "1954089f3272"  # the SHA-256 of version 0.3's, which is replaced if it was not edited
)
ADD_LINES = f"""\
Your {CONFIG_FILE} exports a file that cannot be graded as a zero. To mend that, add:
  from lcbhd.course.grading import configure
  configure(c)"""


def classroom(folder: str | Path) -> None:
    """Write nbgrader's configuration and `source/NAME/NAME.ipynb`, where they are missing."""
    if find_spec("nbgrader") is None:
        raise UserError(f"nbgrader is not installed. To add it, {INSTALL_ALL}.")
    folder = Path(folder).expanduser()
    graded = [path for path in assignments() if b'"grade_id"' in path.read_bytes()]
    sources = {f"source/{path.stem}/{path.name}": path.read_bytes() for path in lessons() + graded}
    config = folder / CONFIG_FILE
    digest = hashlib.sha256(config.read_bytes()).hexdigest()[:12] if config.is_file() else None
    outdated = [CONFIG_FILE] if digest == FIRST_CONFIG else []
    hand_out(folder, {CONFIG_FILE: CONFIG.encode()} | sources, outdated)
    if b"configure(" not in config.read_bytes():
        print(ADD_LINES)
    print("Next, in that folder, for each NAME in source/:  nbgrader generate_assignment NAME")
