"""What a run gets where the user has said nothing: its model, recipe, length, settings and test."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from numbers import Real
from pathlib import Path

import numpy as np
import torch

from lcbhd import models
from lcbhd.data import Dataset
from lcbhd.models import weights
from lcbhd.models.switches import OURS
from lcbhd.runtime.errors import UserError
from lcbhd.training import auto

PRETRAINED, SCRATCH = ("coco", "imagenet"), "scratch"
NOT_FILES = (None, *PRETRAINED, SCRATCH)  # values of `init`
Init = str | Path | None
MOST_TUNE, MOST_TEST = 300, 1000  # images that `auto` calibrates on, and is scored on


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
    configured, config = models.configure(model, "auto", own)
    switches = asdict(configured)
    given = {key: value for key, value in (switches | asdict(config)).items() if key in own}
    new = model in OURS and init in NOT_FILES
    pretrained = new and init in (None, "imagenet") and "backbone" not in given
    finest = [] if not new else [4] if configured.block else [4, 8]
    samples, minutes = dataset.split("train"), minutes or auto.MINUTES
    choices = [*auto.choices(samples, device, minutes, given, pretrained, finest, switches)]
    theirs = card.switches if (card := _card(init)) else {}
    inherited: dict[str, object] = {}
    if "backbone" in switches and theirs.get("backbone", "own") != "own":
        inherited |= {"backbone": theirs["backbone"], "frozen": True}
    if model in OURS and "strides" in theirs:
        inherited |= {"strides": theirs["strides"]}
    choices.append(auto.Choice(inherited, "as in the starting weights"))
    chosen: dict[str, object] = {}
    lines = []
    for choice in choices:
        if left := {key: value for key, value in choice.settings.items() if key not in given}:
            chosen |= left
            reason = choice.reason if left == choice.settings else "to go with your own setting"
            lines.append(f"{' '.join(f'{key}={value}' for key, value in left.items())}: {reason}.")
    return chosen, lines


def scored_images(dataset: Dataset) -> tuple[Dataset, dict[str, int]]:
    """The dataset with a sample of each large held-out split, and what its scores should say of it.

    Minutes of training would otherwise be followed by hours of detecting. Every run draws the same.
    """
    splits, test = dict(dataset.splits), dataset.reported
    for name, most in {"tune": MOST_TUNE, test: MOST_TEST}.items():
        drawn = np.random.default_rng(0).permutation(len(splits[name]))[:most]
        if any(len(splits[name][index].boxes) for index in drawn):  # objects may be very rare
            splits[name] = [splits[name][index] for index in sorted(drawn)]
    total = len(dataset.splits[test])
    facts = {"sampled_from": total} if total > len(splits[test]) else {}
    return replace(dataset, splits=splits), facts


def _card(init: Init) -> weights.Card | None:
    """Of starting weights that are a file of ours. What is wrong with another is said later."""
    with suppress(UserError):
        return None if init in NOT_FILES else weights.read(str(init))[0]
    return None
