"""What both trainers do around an epoch: seed it, record it, and save a point to resume from."""

import io
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from lcbhd.files import write_atomically
from lcbhd.recipes import TrainingConfig
from lcbhd.runtime import distributed, progress
from lcbhd.runtime.errors import DIVERGED, UserError

History = list[dict[str, float]]


class Checkpointer:
    """After each epoch `review(model, history)` may add figures to the history's last row.

    It returns the run's number of epochs, which a time limit may have changed.

    The checkpoint holds tensors and plain values only. Both frameworks' own are written in place,
    and run code when opened.
    """

    def __init__(
        self, recipe: TrainingConfig, checkpoint: Path, review: Callable[[Any, History], int]
    ) -> None:
        self.recipe, self.checkpoint, self.review = recipe, checkpoint, review
        self.history: History = []
        self.bar = progress.bar((), "", disable=True)

    def resume(self, parts: dict[str, Any]) -> dict[str, Any]:
        """Load each part's state, if there is a checkpoint, and return all that it holds."""
        if not self.checkpoint.exists():
            return {}
        try:
            state = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, UnpicklingError):
            advice = "Copy it again, or remove it to start the run afresh."
            raise UserError(f"{self.checkpoint} is damaged. {advice}") from None
        for name, part in parts.items():
            part.load_state_dict(state[name])
        self.history = state["history"]
        progress.note(f"Resuming after epoch {len(self.history)} of {self.recipe.epochs}.")
        return state

    def open_bar(self, steps: int) -> None:
        done, total = len(self.history) * steps, self.recipe.epochs * steps
        self.bar = progress.bar((), "Training", initial=done, total=total, unit="step", leave=True)

    @property
    def seed(self) -> int:
        """Each epoch has its own, so that a resumed run draws what an unbroken one would."""
        epoch = len(self.history)
        return (self.recipe.seed * 1_000_003 + epoch + distributed.rank() * 2_000_000_011) % 2**32

    def record(self, model: Any, losses: dict[str, float], rate: float) -> None:
        """`rate` is the learning rate of the epoch's last step."""
        epoch, total = len(self.history) + 1, sum(losses.values())
        if not math.isfinite(total):
            raise UserError(f"The loss is not finite in epoch {epoch}. {DIVERGED}")
        self.history.append({"epoch": epoch, **losses, "lr": rate})
        epochs = distributed.on_rank_zero(lambda: self.review(model, self.history))
        self.bar.total = self.bar.total and self.bar.total // self.recipe.epochs * epochs
        self.recipe = replace(self.recipe, epochs=epochs)
        self.bar.set_postfix(epoch=epoch, loss=total, refresh=False)

    def save(self, parts: dict[str, Any], **values: object) -> None:
        if distributed.rank() == 0:
            state = {name: part.state_dict() for name, part in parts.items()}
            buffer = io.BytesIO()
            torch.save(state | values | {"history": self.history}, buffer)
            write_atomically(self.checkpoint, buffer.getbuffer())
