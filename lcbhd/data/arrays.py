"""A user's own arrays, tensors and lists, as the samples of `Dataset.from_samples`."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lcbhd.data.checks import IGNORED, LARGEST, LabelChecker, Labels
from lcbhd.data.pixels import to_rgb
from lcbhd.data.problems import Place
from lcbhd.data.sample import Sample
from lcbhd.runtime.errors import UserError, require_choice

Splits = Mapping[str, Iterable[int | str | Sample]] | Sequence[str]


def class_names(classes: Any) -> list[str]:
    """From a list, or from a mapping of 0, 1, 2, ... such as Ultralytics' `names`."""
    if isinstance(classes, Mapping):
        classes = [classes.get(index) for index in range(len(classes))]
    listed = isinstance(classes, Iterable) and not isinstance(classes, str | set)
    names = list(classes) if listed else []
    if not names or not all(isinstance(n, str) and n for n in names) or len({*names}) < len(names):
        raise UserError("classes must be a list of different names, such as ['boat', 'buoy'].")
    return list(map(str, names))


def parts(
    items: Iterable[Any], classes: list[str], splits: Splits | None, checker: LabelChecker
) -> list[tuple[str, Sample]]:
    """A new, checked sample for each item, with its split. The items are left as they are."""
    if not isinstance(items, Iterable) and not hasattr(items, "__getitem__"):
        raise UserError("samples must be a list of Samples or of (image, boxes, labels) tuples.")
    items, samples = list(items), []
    for index, item in enumerate(items):
        try:
            samples.append(_sample(item, index, classes, checker))
        except UserError as error:
            raise UserError(f"samples[{index}]: {error}") from None
    if not samples:
        raise UserError("samples is empty. Give at least one (image, boxes, labels).")
    sources = Counter(s.source if isinstance(s.source, Path) else s.name for s in samples)
    if sources.total() > len(sources):
        raise UserError(f"Two samples are both {sources.most_common(1)[0][0]}. Give each once.")
    chosen = _chosen(splits, items, samples)
    if "train" not in chosen.values():
        chosen = dict.fromkeys(range(len(samples)), "train") | chosen
    for index in sorted({*range(len(samples))} - {*chosen}):
        checker.report("unlisted", f"samples[{index}]")
    return [(split, samples[index]) for index, split in sorted(chosen.items())]


def _sample(item: Any, index: int, classes: list[str], checker: LabelChecker) -> Sample:
    given = isinstance(item, Sample)
    if not given and not (isinstance(item, tuple | list) and len(item) == 3):
        raise UserError(f"expected a Sample or (image, boxes, labels), not {type(item).__name__}.")
    image, corners, names = (item.source, item.boxes, item.labels) if given else item
    boxes, kinds = _objects(corners, names, classes)
    labels = Labels(boxes, kinds, lambda row: Place(f"samples[{index}]", annotation=row + 1))
    if given:
        crowds, crowd_kinds = _objects(item.crowds, item.crowd_labels, classes)
        ignored = _boxes(item.ignored)
        labels.boxes = np.vstack([boxes, crowds, ignored])
        labels.kinds = np.concatenate([kinds, crowd_kinds, np.full(len(ignored), IGNORED)])
        labels.crowd = np.arange(len(labels.kinds)) >= len(boxes)
        labels.areas = None if item.areas is None else np.resize(item.areas, len(labels.kinds))
    elif len(boxes) and boxes.max() <= 1:
        raise UserError("its boxes must be in pixels, not fractions. Multiply them by its size.")
    if isinstance(image, str | os.PathLike):
        path = Path(image).expanduser().absolute()
        size = (
            (item.width, item.height) if given and not path.is_file() else checker.header(path)[0]
        )
        sample = checker.sample(path, size, labels)
    else:
        pixels = as_rgb(image)
        size = (pixels.shape[1], pixels.shape[0])
        sample = checker.sample(Path(f"{index + 1:04}.png"), size, labels)
        sample.source = pixels
    if given:
        sample.name, sample.id = item.name, item.id
    return sample


def _array(value: Any, what: str, dtype: Any = None) -> np.ndarray:
    if hasattr(value, "detach"):  # a tensor, which may be on a GPU or in a type that NumPy lacks
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    try:
        return np.asarray(value, dtype)
    except (RuntimeError, TypeError, ValueError):
        raise UserError(f"its {what} cannot be read as one array of numbers.") from None


def as_rgb(image: Any) -> np.ndarray:
    """RGB bytes, from a PIL image, or from an array or a tensor of grey, RGB or RGBA pixels."""
    if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):
        image = image.convert("RGB")
    array = _array(image, "image")
    if array.ndim == 3 and len(array) <= 4 < array.shape[2]:  # bands first, as torch has them
        array = np.moveaxis(array, 0, 2)
    if array.ndim == 3 and array.shape[2] > 4:
        raise UserError(f"its image has shape {array.shape}. Choose one band, or three as RGB.")
    if array.size and array.dtype.kind == "f" and array.min() >= 0:
        # Bytes that have only changed their type must not be stretched as a sensor's values are.
        unit = array.max() <= 1
        levels = array * np.float32(255) if unit else array
        as_torch_has_them = unit and hasattr(image, "detach")
        if levels.max() <= 255 and (as_torch_has_them or abs(levels - levels.round()).max() < 1e-3):
            array = levels.round().astype(np.uint8)
    return to_rgb(array)


def _boxes(value: Any) -> np.ndarray:
    boxes = _array(value, "boxes", np.float64)
    if boxes.size and (boxes.ndim > 2 or boxes.shape[-1:] != (4,)):
        raise UserError(f"its boxes have shape {boxes.shape}, but must have (objects, 4).")
    if not (abs(boxes) < LARGEST).all():
        raise UserError("its boxes must hold finite numbers.")
    return boxes.reshape(-1, 4)


def _objects(corners: Any, names: Any, classes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    boxes, labels = _boxes(corners), _array(names, "labels", object).ravel().tolist()
    if (inverted := (boxes[:, 2:] < boxes[:, :2]).any(1)).any():
        raise UserError(
            f"the box {boxes[inverted][0].tolist()} ends before it starts. A box is left, top, "
            "right, bottom: add left and top to a width and a height."
        )
    if len(labels) != len(boxes):
        raise UserError(f"it has {len(boxes)} boxes but {len(labels)} labels. Give one a box.")
    index: dict[Any, int] = {key: n for n, name in enumerate(classes) for key in (n, name)}
    labels = [label.item() if hasattr(label, "item") else label for label in labels]
    for label in labels:
        if not isinstance(label, str | int | float) or label not in index:
            raise UserError(
                f"the label {label!r} is neither an index from 0 to {len(classes) - 1} nor one of "
                f"the classes: {', '.join(classes)}."
            )
    return boxes, np.array([index[label] for label in labels], np.int64)


def _chosen(splits: Splits | None, items: list[Any], samples: list[Sample]) -> dict[int, str]:
    """The split that the user chose, by a sample's index."""
    pairs: list[tuple[Any, str]]
    if splits is None:
        return {}
    if isinstance(splits, Mapping) and all(isinstance(m, Iterable) for m in splits.values()):
        pairs = [(member, split) for split, members in splits.items() for member in members]
    elif isinstance(splits, list | tuple | np.ndarray) and len(splits) == len(samples):
        pairs = list(enumerate(splits))
    else:
        raise UserError(
            f"splits must name a split for each of the {len(samples)} samples, or list each "
            "split's samples, as {'val': [0, 5, 10]} does."
        )
    index: dict[Any, int] = {item: n for n, item in enumerate(items) if isinstance(item, Sample)}
    index |= {key: n for n, sample in enumerate(samples) for key in (n, sample.name)}
    chosen: dict[int, str] = {}
    for member, split in pairs:
        require_choice("split", split, ["train", "tune", "val", "test"])
        member = member.item() if getattr(member, "ndim", None) == 0 else member
        if type(member) not in (int, str, Sample) or member not in index:
            raise UserError(
                f"splits['{split}'] holds {member!r:.60}, which is neither a sample's name nor an "
                f"index from 0 to {len(samples) - 1}."
            )
        if (first := chosen.setdefault(index[member], str(split))) != split:
            raise UserError(f"samples[{index[member]}] is in '{first}' and '{split}'. Choose one.")
    return chosen
