"""`lcbhd lab`: copy the course to a folder, and open it."""

from pathlib import Path

from lcbhd import __version__
from lcbhd.course import editions
from lcbhd.course.handout import assignments, blank, hand_out, lessons
from lcbhd.runtime.errors import UserError


def lab(folder: str | Path = "lessons", solutions: bool = False, copy_only: bool = False) -> None:
    """Copy the notebooks that `folder` lacks, as blanks or with answers, and start JupyterLab.

    After an upgrade, an untouched notebook is replaced, and any other gets a new copy beside it.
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
    contents = {source.name: copy(source) for source in sources}
    contents |= {f"assignments/{source.name}": copy(source) for source in assignments()}
    untouched, worked = editions.outdated(folder, contents)
    beside = {
        f"{name.removesuffix('.ipynb')}-{__version__}.ipynb": contents[name] for name in worked
    }
    hand_out(folder, dict(sorted((contents | beside).items())), untouched)
    editions.remember(folder, contents)
    if not copy_only:
        from lcbhd.course.server import serve

        serve(folder / sources[0].name)


def _kind(path: Path) -> str | None:
    """Told by the locked test cells, which a student's work leaves as they were."""
    content = path.read_bytes() if path.is_file() else b""
    if b"BEGIN HIDDEN TESTS" in content:
        return "solutions"
    return "blanks" if b'"grade_id"' in content else None
