"""Zip archives, unpacked safely."""

import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError

MAX_BYTES = 8 * 2**30  # of one download, and of what an archive unpacks to
MAX_FILES = 200_000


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
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(f"{source} is not a sound archive ({error}). Fetch it again.") from None
