"""The results of a `predict` that is under way, kept so that an interrupted one can go on.

The journal is a hidden file. Its first line describes the job. Each further line holds an image's
key, a tab, and that image's detections as they will stand in detections.json.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from lcbhd.files import encoded, write_atomically

FILE_NAME = ".unfinished"


def is_for(folder: Path, job: object) -> bool:
    with suppress(OSError), (folder / FILE_NAME).open("rb") as file:
        return file.readline() == _text(job) + b"\n"
    return False


def start(folder: Path, job: object) -> BinaryIO:
    """The folder's journal, which is a new one unless it is for this job."""
    if not is_for(folder, job):
        write_atomically(folder / FILE_NAME, _text(job) + b"\n")
    return (folder / FILE_NAME).open("r+b")


class Journal:
    def __init__(self, file: BinaryIO) -> None:
        self.file, self.starts = file, dict[bytes, int]()  # where each key's detections start
        end = len(file.readline())
        for line in file:
            if not line.endswith(b"\n") or b"\0" in line:  # cut short, or lost in a power cut
                break
            key = line[: line.index(b"\t")]
            self.starts[key], end = end + len(key) + 1, end + len(line)
        file.seek(end)
        file.truncate()

    def __contains__(self, key: object) -> bool:
        return _text(key) in self.starts

    def add(self, key: object, batches: Iterable[list[dict[str, Any]]]) -> None:
        """In batches, since a large image's detections as dicts would fill the memory."""
        self.file.write(_text(key) + b"\t")
        start = self.file.tell()
        for index, rows in enumerate(batches):
            self.file.write(b"," * bool(index) + _text(rows)[1:-1])
        self.file.write(b"\n")
        self.file.flush()
        self.starts[_text(key)] = start

    def rows(self, key: object) -> list[dict[str, Any]]:
        self.file.seek(self.starts[_text(key)])
        line = self.file.readline()
        self.file.seek(0, os.SEEK_END)
        return json.loads(b"[%b]" % line)

    def as_json(self, keys: Iterable[object]) -> Iterator[bytes]:
        """One list of the detections of those of these images that are done."""
        yield b"["
        comma = b""
        for start in filter(None, map(self.starts.get, map(_text, keys))):
            self.file.seek(start)
            if rows := self.file.readline()[:-1]:
                yield from (comma, rows)
                comma = b",\n"
        yield b"]\n"


def _text(value: object) -> bytes:
    return encoded(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
