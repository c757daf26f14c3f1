"""Classes by name: which ones a user means, and a dataset with only those, or with them merged."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from numbers import Integral

import numpy as np

from lcbhd.data.dataset import Dataset
from lcbhd.data.sample import Sample
from lcbhd.runtime.errors import UserError

Asked = str | int | Iterable[str | int]
LISTED = 20  # classes that a message names


def by_name(names: Iterable[object], classes: Sequence[str]) -> np.ndarray:
    """Each name's index in `classes`, or -1. Letter case matters only where it tells two apart."""
    exact = {name: index for index, name in enumerate(classes)}
    loose = {name.strip().casefold(): index for name, index in exact.items()}
    indices = [exact.get(name, loose.get(name.strip().casefold(), -1)) for name in map(str, names)]
    return np.array(indices, int)


def chosen(asked: Asked, classes: Sequence[str]) -> list[int]:
    """Indices, in order. A class is given by name, or in Python by index. Commas may part names."""
    indices = set()
    for each in [asked] if isinstance(asked, str) or not isinstance(asked, Iterable) else asked:
        if isinstance(each, Integral) and 0 <= int(each) < len(classes):
            indices.add(int(each))
            continue
        names = [str(each)] if by_name([each], classes)[0] >= 0 else str(each).split(",")
        for name, index in zip(names, by_name(names, classes).tolist(), strict=True):
            if index >= 0:
                indices.add(index)
            elif name.strip():
                some = get_close_matches(name, classes, LISTED, 0) if classes[LISTED:] else classes
                raise UserError(f"Unknown class {name!r}. Choose by name: {', '.join(some)}.")
    if not indices:
        raise UserError("classes is empty. Name at least one class, or leave it out.")
    return sorted(indices)


def class_map(names: Sequence[str], asked: Asked | None, single: str | None) -> dict[str, str]:
    """The new name of each class that is kept. It is empty if nothing is asked for."""
    if single is not None and not (isinstance(single, str) and single.strip()):
        raise UserError(f"single_class must be a name, such as 'object'; got {single!r}.")
    if asked is None:
        return dict.fromkeys(names, single) if single else {}
    return {names[index]: single or names[index] for index in chosen(asked, names)}


def mapped(dataset: Dataset, names: Mapping[str, str]) -> Dataset:
    """The dataset with the classes in `names`, under their new names. Other objects are background.

    Its images and its splits stay as they are. Merged classes get the first one's number.
    """
    if not names:
        return dataset
    if (by_name(names, dataset.classes) < 0).all():  # they may be merged already
        names = dict(names) | {name: name for name in names.values()}
    new, found = [*names.values()], by_name(dataset.classes, [*names]).tolist()
    numbers: dict[str, int] = {}
    for index, number in zip(found, dataset.class_ids, strict=True):
        if index >= 0:
            numbers.setdefault(new[index], number)
    if not numbers:
        raise UserError(f"{dataset.name} has none of these classes: {', '.join(names)}.")
    labels = np.append(by_name(new, [*numbers]), -1)[found]
    samples = {sample: _relabelled(sample, labels) for sample in dataset.samples}
    splits = {key: [samples[sample] for sample in part] for key, part in dataset.splits.items()}
    classes, ids = [*numbers], [*numbers.values()]
    return replace(
        dataset, classes=classes, class_ids=ids, samples=[*samples.values()], splits=splits
    )


def _relabelled(sample: Sample, labels: np.ndarray) -> Sample:
    objects, crowds = labels[sample.labels], labels[sample.crowd_labels]
    return replace(
        sample,
        boxes=sample.boxes[objects >= 0],
        labels=objects[objects >= 0],
        areas=None if sample.areas is None else sample.areas[objects >= 0],
        crowds=sample.crowds[crowds >= 0],
        crowd_labels=crowds[crowds >= 0],
        original=sample.original or sample,
    )
