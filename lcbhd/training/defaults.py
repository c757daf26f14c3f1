"""What a run gets where the user has said nothing: its model, recipe, length and settings."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from numbers import Real
from pathlib import Path

import torch

from lcbhd import models
from lcbhd.data import Dataset
from lcbhd.models import weights
from lcbhd.models.registry import OURS
from lcbhd.runtime.errors import UserError
from lcbhd.training import auto

PRETRAINED, SCRATCH = ("coco", "imagenet"), "scratch"
NOT_FILES = (None, *PRETRAINED, SCRATCH)  # values of `init`
Init = str | Path | None


def model(device: torch.device, init: Init) -> str:
    """That of the starting weights, if they are a file of ours."""
    card = _card(init)
    return card.model if card else OURS[device.type != "cpu"]


def recipe(dataset: Dataset, device: torch.device) -> str:
    """For a model that is named, with no time limit."""
    return "scenes" if dataset.format == "scenes" else "auto" if device.type == "cpu" else "paper"


def minutes(asked: float | None, recipe: str, settings: Mapping[str, object]) -> float | None:
    """None if the run's length is given in epochs."""
    if asked is None:
        return auto.MINUTES if recipe == "auto" and "epochs" not in settings else None
    if not (isinstance(asked, Real) and 0 < asked <= 100_000):
        raise UserError(f"minutes must be a number above 0, and at most 100000; got {asked!r}.")
    if recipe != "auto" or "epochs" in settings:
        other = "epochs" if recipe == "auto" else f"the {recipe} recipe"
        raise UserError(f"Both minutes and {other} set the run's length. Leave out one of them.")
    return float(asked)


def settings(
    model: str,
    dataset: Dataset,
    device: torch.device,
    minutes: float | None,
    init: Init,
    own: Mapping[str, object],
) -> tuple[dict[str, object], list[str]]:
    """What `auto` chooses beside the user's `own` settings, and a line of reasons for each choice.

    Only our own model gets an ImageNet backbone unasked. A paper's model stays the paper's.
    """
    switches, config = map(asdict, models.configure(model, "auto", own))
    given = {key: value for key, value in (switches | config).items() if key in own}
    pretrained = model in OURS and init in (None, "imagenet") and "backbone" not in given
    samples = dataset.split("train")
    choices = [*auto.choices(samples, device, minutes or auto.MINUTES, given, pretrained)]
    theirs = card.switches.get("backbone") if (card := _card(init)) else None
    if "backbone" in switches and theirs not in (None, "own"):
        choices.append(
            auto.Choice({"backbone": theirs, "frozen": True}, "as in the starting weights")
        )
    chosen: dict[str, object] = {}
    lines = []
    for choice in choices:
        if left := {key: value for key, value in choice.settings.items() if key not in given}:
            chosen |= left
            reason = choice.reason if left == choice.settings else "to go with your own setting"
            lines.append(f"{' '.join(f'{key}={value}' for key, value in left.items())}: {reason}.")
    return chosen, lines


def _card(init: Init) -> weights.Card | None:
    """Of starting weights that are a file of ours. What is wrong with another is said later."""
    with suppress(UserError):
        return None if init in NOT_FILES else weights.read(str(init))[0]
    return None
