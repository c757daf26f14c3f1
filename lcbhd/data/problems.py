"""What is wrong with a dataset: labels that were left out, and suspect ones that were kept."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

# The reason for each kind of problem. A reader fills in the braces.
DROPPED = {
    "empty-box": "the box has no area inside the image",
    "no-image": "there is no image of this name",
    "unknown-image-id": "no image has its image_id",
    "no-label-file": "it has no label file",
    "unlisted": "no split lists it",
    "absent": "it is listed, but absent",
    "no-test-set": "its test set is absent",
    "unlabelled-test-set": "the {} test images have no boxes",
    "superseded": "other label files come first",
    "other-format": "it is in another format than the dataset, which is read as {}",
    "misplaced": "no split lists it, or its folder does not match its image's",
    "unlabelled": "no label file names it",
    "unfinished-task": "this task has no finished annotation",
    "not-a-box": "a {} has no box",
    "unread-table": "it has no header row with {}",
    "orphan-labels": "its only labels are in a file that was not read",
}
KEPT = {
    "box-beyond-image": "the box reaches beyond the image",
    "repeated-box": "the box repeats an earlier one",
    "empty-region": "the ignored region has no area",
    "missing-image": "this image is missing",
    "wrong-size": "its labels are for {} × {} pixels, but it has {} × {}",
    "turned-labels": "its labels are for {} × {} pixels, but it has {} × {} when upright, "
    "so they were turned with it",
    "ambiguous-image": "it names {}, which is absent; {} may be another image, so it is not used",
    "moved-path": "it names {}, which does not exist, so {} is read",
    "two-places": "it names {}, which may be {} or {}; both exist, and the first is read",
    "wrong-area": "its area of {:g} cannot belong to its box, so the box's area is used",
    "several-annotations": "this task has {} annotations, and the last is read",
    "unused-bands": "its last {} bands or pages are not read, nor are those of images like it",
    "wrong-count": "it counts {} boxes of {}",
    "class-case": "classes {!r} and {!r} differ only in case",
}


class Place(NamedTuple):
    """A file, and the line or the annotation in it. Both count from 1."""

    file: Path | str
    line: int | None = None
    annotation: int | None = None

    def __str__(self) -> str:
        numbers = {"line": self.line, "annotation": self.annotation}
        return ", ".join([str(self.file), *(f"{unit} {n}" for unit, n in numbers.items() if n)])


@dataclass(frozen=True)
class Problem:
    kind: str
    file: str
    reason: str
    dropped: bool  # left out of the dataset, or else suspect but kept
    line: int | None = None
    annotation: int | None = None

    @classmethod
    def of(cls, kind: str, place: Place | Path | str, *details: object) -> "Problem":
        file, line, annotation = place if isinstance(place, Place) else Place(place)
        reason = (DROPPED.get(kind) or KEPT[kind]).format(*details)
        return cls(kind, str(file), reason, kind in DROPPED, line, annotation)

    def facts(self) -> dict[str, Any]:
        """As `lcbhd data show --json` prints it."""
        return {k: v for k, v in vars(self).items() if v is not None or k != "annotation"}

    def __str__(self) -> str:
        return f"{Place(self.file, self.line, self.annotation)}: {self.reason}"
