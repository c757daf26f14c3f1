"""The plan of a run: everything that decides it, as run.json stores it."""

import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lcbhd import __version__, models
from lcbhd.data import Dataset
from lcbhd.models import extensions
from lcbhd.recipes import TrainingConfig
from lcbhd.runtime import distributed
from lcbhd.runtime.errors import UserError

PRETRAINED = ("coco", "imagenet")
Plan = dict[str, Any]


def default_recipe(dataset: Dataset) -> str:
    return "scenes" if dataset.format == "scenes" else "paper"


def make_plan(
    model: str,
    dataset: Dataset,
    recipe: str | None,
    init: str | Path | None,
    settings: dict[str, object],
    stored: Plan | None = None,
) -> tuple[Plan, TrainingConfig, Dataset]:
    """The plan, its recipe, and the dataset with its splits.

    A resumed run takes what is not given from `stored`, and refuses anything else.
    """
    if init is not None:
        init = str(init if init in PRETRAINED else Path(init).expanduser().resolve())
    if stored:
        if stored["model"] != model:
            raise UserError(f"Cannot resume: that run trains {stored['model']}, not {model}.")
        recipe, init = recipe or stored["recipe_name"], init or stored["init"]
        as_before = {"amp": stored["recipe"]["bf16"]}  # in 0.3, bf16 meant mixed precision
        settings = as_before | stored["switches"] | stored["recipe"] | settings
    recipe = recipe or default_recipe(dataset)
    switches, config = models.configure(
        model, recipe, settings, init, dataset.protocol, dataset.overhead
    )
    if config.batch % distributed.count():
        raise UserError(f"{distributed.count()} processes cannot share batches of {config.batch}.")
    # Another version's rules may split the same images otherwise.
    older = (
        stored and stored["lcbhd"] != __version__ and dataset.with_named_splits(stored["splits"])
    )
    dataset = older or dataset.with_splits(config.splits)
    plan = {
        "lcbhd": stored["lcbhd"] if stored else __version__,
        "model": model,
        "switches": asdict(switches),
        "extensions": extensions.describe(asdict(switches)),
        "init": init,
        "recipe_name": recipe,
        "recipe": asdict(config),
        "classes": dataset.classes,
        "labels": zlib.crc32(
            b"".join(s.boxes.tobytes() + s.labels.tobytes() for s in dataset.samples)
        ),
        "splits": {key: [s.name for s in part] for key, part in dataset.splits.items()},
    }
    if stored:
        _require_same(plan, stored)
    return plan, config, dataset


def _require_same(plan: Plan, stored: Plan) -> None:
    """Only what `stored` has is compared: an earlier version had fewer settings."""
    inner = ("switches", "recipe")
    changed = [key for key in stored if key not in inner and plan[key] != stored[key]]
    changed += [k for part in inner for k, value in stored[part].items() if plan[part][k] != value]
    if changed == ["extensions"]:
        edited = [
            f"{k}={v['name']}"
            for k, v in plan["extensions"].items()
            if v != stored["extensions"][k]
        ]
        raise UserError(
            f"Cannot resume: the code of {', '.join(edited)} has changed since the run began. "
            "Restore it, or start a new run."
        )
    if changed:
        raise UserError(
            f"Cannot resume: the run's run.json has other values for {', '.join(changed)}. "
            "Give the same ones, or start a new run."
        )
