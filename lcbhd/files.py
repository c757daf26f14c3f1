"""Where files live, and how results reach the disk whole."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lcbhd.runtime.errors import UserError

RUNS = Path("runs")


class BusyError(UserError):
    """Another process holds the folder."""


def shipped(name: str) -> Path:
    """The project's `notebooks` or `data` folder: inside a wheel, or beside a checkout."""
    package = Path(__file__).parent
    return (package / "shipped" if (package / "shipped").is_dir() else package.parent) / name


def cache_folder() -> Path:
    """The user's own. In a read-only home, a private one that ends with the process."""
    from platformdirs import user_cache_path

    own = user_cache_path("lcbhd")
    with suppress(OSError):
        own.mkdir(parents=True, exist_ok=True)
    return own if os.access(own, os.W_OK) else Path(_stand_in(own).name)


@cache
def _stand_in(read_only: Path) -> TemporaryDirectory:
    folder = TemporaryDirectory(prefix="lcbhd-")
    with suppress(OSError):  # Windows may allow no links
        for weights in read_only.glob("*.pt"):  # downloaded before, as for a cluster's offline node
            Path(folder.name, weights.name).symlink_to(weights)
    return folder


def has_results(folder: Path) -> bool:
    """Hidden files, such as a lock or a half-written file, are no results."""
    return any(not entry.name.startswith(".") for entry in folder.iterdir())


def require_empty(folder: Path, advice: str = "") -> None:
    if folder.exists() and (not folder.is_dir() or has_results(folder)):
        raise UserError(f"{folder} is not an empty folder. Choose another --out{advice}.")


def new_folder(out: str | Path | None, name: str, advice: str = "") -> Path:
    """`out`, if it is new or empty. Without it, the first free of runs/NAME, runs/NAME-2, ..."""
    if out is not None:
        folder = Path(out).expanduser()
        require_empty(folder, advice)
        folder.mkdir(parents=True, exist_ok=True)
        return folder
    RUNS.mkdir(exist_ok=True)
    numbers = count(2)
    folder = RUNS / name
    while True:
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            folder = RUNS / f"{name}-{next(numbers)}"


@contextmanager
def held(folder: Path, doing: str) -> Iterator[None]:
    """For one process at a time. The system lets go when a process dies, so work can resume."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise BusyError(f"Another process is {doing} in {folder}. Choose another --out.") from None
    try:
        for left_by_a_killed_process in folder.glob(".*.partial"):
            left_by_a_killed_process.unlink()
        yield
    finally:
        lock.release()


def write_atomically(path: Path, content: bytes | memoryview | Iterator[bytes]) -> None:
    """The old file or one whole new file, whenever a process is killed and however many write."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            file.writelines(content if isinstance(content, Iterator) else [content])
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def encoded(text: str) -> bytes:
    """As UTF-8. A file name's bytes that are not UTF-8 become escapes, which JSON reads back."""
    return text.encode(errors="backslashreplace")


def write_json(path: Path, value: object, indent: int | None = 2) -> None:
    write_atomically(path, encoded(json.dumps(value, indent=indent, ensure_ascii=False) + "\n"))


def read_json(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not JSON ({error.msg}).") from None
    except (RecursionError, ValueError):
        raise UserError(f"{path} is nested too deeply, or holds too long a number.") from None


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def printable(text: str) -> str:
    """Text from a user's files, with what would steer a terminal spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def no_formula(text: str) -> str:
    """A user's text for a CSV cell, such that a spreadsheet does not run it."""
    return f"'{text}" if text.lstrip()[:1] in tuple("=+-@") else text
