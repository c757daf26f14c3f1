"""A run's folder: claimed once, held by one process, and never overwritten."""

import re
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lcbhd.files import RUNS, held, read_json
from lcbhd.models import weights
from lcbhd.runtime import distributed
from lcbhd.runtime.errors import UserError


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def weights(self) -> Path:
        return self.folder / weights.FILE_NAME

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.pt"

    @property
    def training_record(self) -> Path:
        """Until the run finishes: the images that it and its starting weights are trained on."""
        return self.folder / ".trained-on"

    @property
    def plan_file(self) -> Path:
        return self.folder / "run.json"

    @property
    def history_file(self) -> Path:
        return self.folder / "history.csv"

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def metrics_file(self) -> Path:
        """Written after the weights, so that it marks a finished run."""
        return self.folder / "metrics.json"

    @property
    def plan(self) -> dict[str, Any]:
        """Model, switches, recipe and the names in each split."""
        return read_json(self.plan_file)

    @property
    def metrics(self) -> dict[str, Any]:
        """Scores on the test set, and a `history` row for each epoch."""
        return read_json(self.metrics_file)

    def held(self) -> AbstractContextManager[None]:
        return nullcontext() if distributed.rank() else held(self.folder, "training")


def _default_plans(name: str) -> list[Path]:
    pattern = re.compile(re.escape(name) + r"(-\d+)?")
    return [plan for plan in RUNS.glob("*/run.json") if pattern.fullmatch(plan.parent.name)]


def drop_superseded(finished: Run, name: str, trained_on: str) -> None:
    """Remove the checkpoints of stopped runs that could only repeat this one, if resumed."""
    for run in (Run(plan.parent) for plan in _default_plans(name)):
        with suppress(OSError, UserError):  # it has finished, is damaged, or is still training
            if run.training_record.read_text() == trained_on and run.plan == finished.plan:
                with held(run.folder, "training"):
                    run.checkpoint.unlink()


def latest(name: str) -> Path:
    """The most recently started of the default folders for this name."""
    if not (plans := _default_plans(name)):
        raise UserError(f"There is no run of {name} in {RUNS}/ to resume. Name one with --out.")
    return max(plans, key=lambda plan: plan.stat().st_mtime).parent
