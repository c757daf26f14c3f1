"""The rules that split a dataset whose makers have not: data/README.md explains them."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from lcbhd.data.duplicates import groups, name_order, origin, photograph
from lcbhd.data.fingerprints import fingerprints
from lcbhd.data.sample import Sample
from lcbhd.runtime import progress

Groups = list[tuple[int, list[Sample]]]  # images that stay together, and their number
Rule = Callable[[list[Sample]], Groups]
SHARES = {"val": 0.2, "tune": 0.1}
LEAST = {"val": 0.05, "tune": 0.02, "train": 0.33}  # the shares below which a split is of no use


def by_content(samples: list[Sample]) -> Groups:
    """A group's number is a checksum of its original, which is taken to have the shortest name.

    It is of the name where that tells the image's origin, and otherwise of the image's bytes.
    """

    def number(group: list[Sample]) -> int:
        origins = {*map(origin, group)}
        first = min(
            group,
            key=lambda s: (Path(s.name).stem not in origins, not origin(s), len(s.name), s.name),
        )
        digest = 0 if origin(first) else int(fingerprints([first])["digest"][0])
        return digest or _number(
            f"from {origin(first)}" if origin(first) else Path(first.name).stem
        )

    return [(number(group), group) for group in groups(samples)]


def by_name(samples: list[Sample], group: Callable[[str], str] = str) -> Groups:
    """For benchmarks with numbered files. `group` gives a stem's part that names its video."""
    found: dict[str, list[Sample]] = {}
    for sample in samples:
        found.setdefault(group(Path(sample.name).stem), []).append(sample)
    return [(_number(key), part) for key, part in found.items()]


def _number(text: str) -> int:
    return int(text) if text.isdecimal() else zlib.crc32(text.encode(errors="surrogateescape"))


@dataclass(eq=False, repr=False)
class Splits(Mapping[str, list[Sample]]):
    """The makers' `own` splits, and the others made from `pool` when they are first needed.

    Numbers that divide by 5 go to `val`, and those that end in 3 to `tune`. A number does not
    depend on unrelated images, so adding or removing some moves no other.
    """

    own: dict[str, list[Sample]]
    pool: list[Sample]
    rule: Rule = by_content
    for_a_run: bool = False  # deal the groups out evenly, if their numbers leave a split too small

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._to_make, *self.own]))

    def __len__(self) -> int:
        return len([*iter(self)])

    def __contains__(self, name: object) -> bool:
        return name in self.own or name in self._to_make

    def __getitem__(self, name: str) -> list[Sample]:
        return (
            self._made[name] if name in self._to_make and name not in self.own else self.own[name]
        )

    def __repr__(self) -> str:
        return repr(dict(self))

    @property
    def _to_make(self) -> list[str]:
        return ["train", "tune"] + ["val"] * self.own.keys().isdisjoint({"val", "test"})

    @cached_property
    def _made(self) -> dict[str, list[Sample]]:
        names, numbered = [n for n in self._to_make if n not in self.own], self.rule(self.pool)
        homes = {}
        for n, group in numbered:
            name = "val" if n % 5 == 0 else "tune" if n % 10 == 3 else "train"
            homes.update(dict.fromkeys(group, name if name in names else "train"))
        made = {name: [s for s in self.pool if homes[s] == name] for name in names}
        if not self.for_a_run or all(_enough(name, made[name], len(self.pool)) for name in names):
            return made
        if len(self.pool) > 1:
            progress.note(
                "These images are few, or are mostly frames and copies of a few, so the usual "
                "rule leaves a split too small. They are dealt out evenly instead."
            )
        homes = _dealt(numbered, [name for name in SHARES if name in names], len(self.pool))
        return {name: [s for s in self.pool if homes.get(s, "train") == name] for name in names}


def _enough(name: str, part: list[Sample], total: int) -> bool:
    labelled = name == "tune" or any(len(sample.boxes) for sample in part)
    return labelled and len(part) >= int(LEAST[name] * total)


def _dealt(numbered: Groups, names: list[str], total: int) -> dict[Sample, str]:
    """Whole groups, in the order of their numbers. A set that is one video gives its end."""
    pieces: list[list[Sample]] = []
    for _, group in sorted(numbered, key=lambda pair: (len(pair[1]) < total / 2, pair[0])):
        frames: dict[str, list[Sample]] = {}  # each with its augmented variants
        for sample in sorted(group, key=name_order):
            frames.setdefault(photograph(sample), []).append(sample)
        count = min(10, len(frames)) if len(group) > max(total * 0.6, 9) else 1
        parts = np.array_split(np.array([*frames], object), count)
        pieces += [[s for stem in part for s in frames[stem]] for part in reversed(parts)]
    pieces.sort(key=lambda piece: not any(len(sample.boxes) for sample in piece))
    homes: dict[Sample, str] = {}
    for name in names:
        taken, share = 0, SHARES[name] * total
        free = [piece for piece in pieces if piece[0] not in homes]
        labelled = [piece for piece in free if any(len(sample.boxes) for sample in piece)]
        kept = (labelled or free)[-1:]  # something must be trained on
        for piece in (piece for piece in free if piece not in kept):
            if (name == "val" and not taken) or taken + len(piece) / 2 <= share:
                homes.update(dict.fromkeys(piece, name))
                taken += len(piece)
    return homes
