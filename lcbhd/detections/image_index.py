"""Which of a dataset's images a results file means."""

from collections import defaultdict
from pathlib import Path

from lcbhd.data import Dataset, Sample
from lcbhd.data.dataset import image_ids

ImageIndex = dict[int | str, list[Sample]]


def image_index(dataset: Dataset, scored: list[Sample]) -> ImageIndex:
    """Images by id, by stem, and by each ending of their path, which is how `predict` names them.

    Where splits share a name or an id, it means the image in the split being scored.
    """
    ids = image_ids([sample.name for sample in dataset.samples])
    inside: ImageIndex = defaultdict(list)
    outside: ImageIndex = defaultdict(list)
    wanted = set(scored)
    for image_id, sample in zip(ids, dataset.samples, strict=True):
        source = sample.source if isinstance(sample.source, Path) else Path(sample.name)
        parts = source.absolute().parts
        names = {"/".join(parts[start:]) for start in range(len(parts))}
        for key in {image_id if sample.id is None else sample.id, source.stem, *names}:
            (inside if sample in wanted else outside)[key].append(sample)
    return {key: samples[:1] for key, samples in outside.items()} | inside


def no_image(dataset: Dataset, image: object, matches: list[Sample]) -> str:
    return f"{dataset.name} has {'several images' if matches else 'no image'} {image!r}."
