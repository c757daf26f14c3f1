"""Datasets: one in-memory type, a reader for each layout, and generated scenes."""

from pathlib import Path

from lcbhd.data import nwpu, sirst, yolo
from lcbhd.data.dataset import Dataset, Sample
from lcbhd.data.generated import scenes
from lcbhd.errors import UserError

__all__ = ["Dataset", "Sample", "load", "scenes"]


def load(source: str | Path | Dataset) -> Dataset:
    """`"scenes"`, a dataset's folder as its makers ship it, or a YOLO YAML file. Only reads."""
    if isinstance(source, Dataset):
        return source
    if source == "scenes":
        return scenes()
    path = Path(source).expanduser()
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a dataset's folder or YAML, or 'scenes'.")
    readers = (nwpu, sirst, yolo)
    for reader in readers:
        if reader.recognises(path):
            return reader.read(path)
    raise UserError(f"{path} is not a dataset. Expected {'; or '.join(r.LAYOUT for r in readers)}.")
