"""Zip archives, unpacked safely."""

import tempfile
import zipfile
import zlib
from hashlib import file_digest
from pathlib import Path, PureWindowsPath

from lcbhd.files import cache_folder
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError

MAX_BYTES = 8 * 2**30  # of one download, and of what an archive unpacks to
MAX_FILES = 200_000


def unpacked(file: Path) -> Path:
    """A folder in the user's cache that holds the whole archive. It is unpacked only once."""
    with file.open("rb") as stream:
        home = cache_folder() / "datasets" / file_digest(stream, "sha256").hexdigest()[:16]
    if not (folder := home / file.stem).is_dir():
        progress.note(f"Unpacking {file} into {folder}.")
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=home) as scratch:
            (staged := Path(scratch, "all")).mkdir()
            unpack(file, staged, file)
            if not folder.is_dir():  # or else another process was faster
                staged.rename(folder)
    return folder


def unpack(file: Path, folder: Path, source: str | Path) -> None:
    """`source` is what messages call the archive."""
    try:
        with zipfile.ZipFile(file) as archive:
            # zipfile makes no links, and writes no more of a member than its stated size.
            members = archive.infolist()
            if len(members) > MAX_FILES or sum(m.file_size for m in members) > MAX_BYTES:
                raise UserError(f"{source} unpacks to more than a dataset should. It is refused.")
            for path in (PureWindowsPath(member.filename) for member in members):
                if path.anchor or ".." in path.parts:
                    raise UserError(f"{source} would write outside its folder. It is refused.")
            archive.extractall(folder, progress.bar(members, "Unpacking"))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
        raise UserError(f"{source} is not a sound archive ({error}). Fetch it again.") from None
