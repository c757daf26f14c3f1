"""What an experiment is made of: parts, each part of rows, and each row of one job a seed."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

SCALES = ("small", "full")


@dataclass(frozen=True)
class Job:
    """One run of `lcbhd train`."""

    model: str
    dataset: str  # a folder's name, or `scenes`
    settings: dict[str, str]
    seed: int

    @property
    def id(self) -> str:
        """The same in every table that asks for this run, which is how they share it."""
        digest = hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode()).hexdigest()
        return f"{self.dataset}_{self.model}_{digest[:8]}_seed{self.seed}"

    def arguments(self, data_root: Path) -> list[str]:
        data = self.dataset if self.dataset == "scenes" else str(data_root / self.dataset)
        words = ["train", self.model, "--data", data, "--seed", str(self.seed)]
        settings = dict(self.settings)
        for option in ("recipe", "init"):
            words += [f"--{option}", settings.pop(option)] if option in settings else []
        return words + ["--set"] * bool(settings) + [f"{k}={v}" for k, v in settings.items()]


@dataclass(frozen=True)
class Part:
    """Rows that share a dataset and a recipe. The others are compared with the first."""

    dataset: str
    settings: str  # "recipe=paper imgsz=640"
    minutes: float  # a guess at one run, for use until one is stored
    rows: dict[str, str] = field(default_factory=dict)  # name: "yolov8s cbam=on"
    seeds: tuple[int, ...] = (0, 1, 2)
    paper: str | None = None  # whose figures in data/papers.csv to show, if not this dataset's

    def jobs(self, row: str, seeds: Iterable[int], changes: Mapping[str, str]) -> list[Job]:
        model, *own = self.rows[row].split()
        settings = dict(pair.split("=") for pair in [*self.settings.split(), *own])
        return [Job(model, self.dataset, settings | dict(changes), seed) for seed in seeds]


@dataclass(frozen=True)
class Experiment:
    title: str
    protocol: str
    columns: str  # the figures to show; rows are compared by the first
    full: list[Part]
    small: list[Part]
    note: str = ""
    by_class: bool = False
    contender: str = ""  # the model that is to beat every row named control…

    def parts(self, scale: str) -> list[Part]:
        return self.full if scale == "full" else self.small
