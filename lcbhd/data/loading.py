"""From a path to a dataset, by the first reader that recognises its layout."""

from pathlib import Path

from lcbhd.data.dataset import Dataset
from lcbhd.data.generated import scenes
from lcbhd.data.readers import coco, nwpu, sirst, visdrone, voc, widerperson, yolo
from lcbhd.data.readers.folders import subfolders
from lcbhd.runtime.errors import UserError


def load(source: str | Path | Dataset) -> Dataset:
    """`"scenes"`, a dataset's folder as it ships, or its JSON or YAML file. Only reads."""
    if isinstance(source, Dataset):
        return source
    if source == "scenes":
        return scenes()
    path = Path(source).expanduser()
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a dataset's folder or file, or 'scenes'.")
    readers = (nwpu, sirst, widerperson, visdrone, yolo, coco, voc)
    place = path
    for _ in range(3):  # archives unpack into a folder or two of their own
        for reader in readers:
            if reader.recognises(place):
                return reader.read(place)
        if len(inside := subfolders(place)) != 1:
            break
        place = inside[0]
    layouts = "".join(f"\n  {reader.LAYOUT}" for reader in readers)
    raise UserError(f"{path} is not a dataset. Expected labels in one of these layouts:{layouts}")
