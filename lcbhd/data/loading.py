"""From a path to a dataset, by the first reader that recognises its layout."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType

from lcbhd.data import archives
from lcbhd.data.dataset import Dataset
from lcbhd.data.formats import FORMATS
from lcbhd.data.generated import scenes
from lcbhd.data.images import SUFFIXES, walk
from lcbhd.data.readers import yolo
from lcbhd.data.readers.folders import files_in, subfolders
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError, require_choice

_ARCHIVES = (".zip", ".7z", ".rar", ".tar", ".tar.bz2", ".tar.gz", ".tar.xz", ".tgz")
_TEXT_OR_XML = {"nwpu", "sirst", "widerperson", "visdrone", "yolo", "voc"}


def load(source: str | Path | Dataset, format: str | None = None) -> Dataset:
    """`"scenes"`, or a dataset as it ships: its folder, its zip, or its label file. Only reads.

    format: one of `FORMATS`, for a folder that holds labels in several.
    """
    if format is not None:
        require_choice("format", format, FORMATS)
    if isinstance(source, Dataset):
        return source
    if source == "scenes":
        return scenes()
    path = Path(source).expanduser()
    try:
        if not path.exists():
            raise UserError(f"{path} does not exist. Give a dataset's folder or file, or 'scenes'.")
        zipped = path.is_file() and path.suffix.lower() == ".zip"
        folder, names = archives.unpacked(path) if zipped else path, [format] if format else FORMATS
        if not (found := _recognise(folder, [*names]) or _one_down(folder, [*names])):
            raise _not_a_dataset(path, folder, [*names])
        place, (chosen, *others) = found
        dataset = _reader(chosen).read(place)
    except OSError as error:
        raise UserError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    for other in others:
        if not {chosen, other} <= _TEXT_OR_XML:  # whose readers report each file that they leave
            progress.note(f"Read {place} as {chosen}. For its other labels, add --format {other}.")
    return dataset


def _reader(name: str) -> ModuleType:
    return import_module(f"lcbhd.data.readers.{name.replace('-', '_')}")


def _holds(place: Path, format: str) -> bool:
    with suppress(PermissionError):  # a folder that is closed to us, such as lost+found
        return bool(_reader(format).recognises(place))
    return False


def _recognise(place: Path, names: list[str]) -> tuple[Path, list[str]] | None:
    """The dataset's folder or file, and the formats that it holds, the best first."""
    for _ in range(3):  # archives unpack into a folder or two of their own
        if found := [name for name in names if _holds(place, name)]:
            if found[0] == "yolo" and found[1:] and yolo.gives_way(place, found[1:]):
                del found[0]
            return place, found
        if len(inside := subfolders(place)) != 1:
            break
        place = inside[0]
    return None


def _one_down(folder: Path, names: list[str]) -> tuple[Path, list[str]] | None:
    """A dataset beside other folders, as in a repository. It is read if only it holds images."""
    found, inside = {}, subfolders(folder)
    if len(inside) == 1 and len(deeper := subfolders(inside[0])) > 1:
        inside = deeper  # an archive of the repository
    for inner in inside:
        with suppress(OSError):
            if dataset := _recognise(inner, names):
                found[inner] = dataset
    if not found:
        return None
    others = (files for f in inside if f not in found for *_, files in walk(f))
    if len(found) > 1 or any(n.lower().endswith(SUFFIXES) for files in others for n in files):
        listing = "".join(f"\n  {place}" for place, _ in found.values())
        raise UserError(f"{folder} is not one dataset. Give one of those in it:{listing}")
    (dataset,) = found.values()
    progress.note(f"Reading {dataset[0]}, the only dataset in {folder}.")
    return dataset


def _not_a_dataset(path: Path, folder: Path, names: list[str]) -> UserError:
    if path.is_file() and folder == path and path.name.lower().endswith(_ARCHIVES):
        return UserError(f"{path} is an archive. Unpack it, and give its folder.")
    layouts = "".join(f"\n  {name}: {FORMATS[name]}" for name in names)
    packed = ", ".join(sorted(file.name for file in files_in(folder, _ARCHIVES))[:5])
    advice = f"\nIt holds archives: {packed}. Unpack them, or give one zip." if packed else ""
    return UserError(f"{path} is not a dataset. Expected labels laid out as:{layouts}{advice}")
