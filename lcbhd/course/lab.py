"""`lcbhd lab`: copy the course to a folder, and open it."""

from pathlib import Path

from lcbhd.course.handout import blank, hand_out, lessons
from lcbhd.runtime.errors import UserError


def lab(folder: str | Path = "lessons", solutions: bool = False, copy_only: bool = False) -> None:
    """Copy the lessons that `folder` lacks, as blanks or with answers, and start JupyterLab.

    If `folder` holds the other kind, they go in its subfolder `solutions` or `blanks`.
    """
    folder, sources = Path(folder).expanduser(), lessons()
    if folder.resolve() == sources[0].parent.resolve():
        raise UserError(f"{folder} holds the course's originals. Name another folder.")
    wanted, other = ("solutions", "blanks") if solutions else ("blanks", "solutions")
    while any(_kind(folder / source.name) == other for source in sources):
        print(f"{folder} holds {other}, so the {wanted} are in {folder / wanted}.")
        folder /= wanted
    copy = Path.read_bytes if solutions else blank
    hand_out(folder, {source.name: copy(source) for source in sources})
    if not copy_only:
        from lcbhd.course.server import serve

        serve(folder / sources[0].name)


def _kind(path: Path) -> str | None:
    """Told by the locked test cells, which a student's work leaves as they were."""
    content = path.read_bytes() if path.is_file() else b""
    if b"BEGIN HIDDEN TESTS" in content:
        return "solutions"
    return "blanks" if b'"grade_id"' in content else None
