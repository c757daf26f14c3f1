"""The plan of a run: everything that decides it, as run.json stores it."""

import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from lcbhd import __version__, models
from lcbhd.data import Dataset
from lcbhd.data.classes import mapped
from lcbhd.models import extensions
from lcbhd.models.weights import is_shipped
from lcbhd.recipes import TrainingConfig
from lcbhd.runtime import distributed
from lcbhd.runtime.errors import UserError
from lcbhd.training import defaults
from lcbhd.training.defaults import NOT_FILES, SCRATCH

Plan = dict[str, Any]


def make_plan(
    model: str,
    dataset: Dataset,
    recipe: str,
    init: str | Path | None,
    settings: dict[str, object],
    device: torch.device,
    minutes: float | None = None,
    stored: Plan | None = None,
    class_map: dict[str, str] | None = None,
) -> tuple[Plan, TrainingConfig, Dataset]:
    """The plan, its recipe, and the dataset with its splits.

    A resumed run takes what is not given from `stored`, and refuses anything else.
    """
    if init not in NOT_FILES and not is_shipped(init or ""):
        init = str(Path(str(init)).expanduser().resolve())
    if stored:
        if stored["model"] != model:
            raise UserError(f"Cannot resume: that run trains {stored['model']}, not {model}.")
        init, minutes = init or stored["init"] or SCRATCH, minutes or stored.get("minutes")
        class_map = class_map or stored.get("class_map")
        as_before = {"amp": stored["recipe"]["bf16"]}  # in 0.3, bf16 meant mixed precision
        as_before["rezero"] = False  # and blocks were as the papers have them
        as_before |= {"mamba_rate": 1} if "muon" in stored["recipe"] else {}  # a YOLO's recipe
        settings = as_before | stored["switches"] | stored["recipe"] | settings
    else:
        minutes = defaults.minutes(minutes, recipe, settings)

    def configured(settings: dict[str, object]) -> tuple[Any, TrainingConfig]:
        about = str(init), dataset.protocol, dataset.overhead
        return models.configure(model, recipe, settings, *about)

    # Another version's rules may split the same images otherwise.
    older = (
        stored and stored["lcbhd"] != __version__ and dataset.with_named_splits(stored["splits"])
    )
    switches, config = configured(settings)
    dataset = mapped(older or dataset.with_splits(config.splits), class_map or {})
    for split in ("train", dataset.reported):
        if not any(len(sample.boxes) for sample in dataset.split(split)):
            raise UserError(f"The '{split}' split of {dataset.name} has no labelled object.")
    reasons = stored.get("reasons", []) if stored else []
    if recipe == "auto" and not stored:
        chosen, reasons = defaults.settings(model, dataset, device, minutes, init, settings)
        switches, config = configured(chosen | settings)
    if minutes and not 0.1 <= config.decay <= 0.8:
        raise UserError("A run that ends on time needs a decay from 0.1 to 0.8. Or give --epochs.")
    if config.batch % distributed.count():
        raise UserError(f"{distributed.count()} processes cannot share batches of {config.batch}.")
    if init is None and asdict(switches).get("backbone", "own") != "own":
        init = "imagenet"
    plan = {
        "lcbhd": stored["lcbhd"] if stored else __version__,
        "model": model,
        "switches": asdict(switches),
        "extensions": extensions.describe(asdict(switches)),
        "init": None if init == SCRATCH else init,
        "recipe_name": recipe,
        "recipe": asdict(config),
        "minutes": minutes,
        "reasons": reasons,
        "classes": dataset.classes,
        "class_map": class_map or {},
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
    apart = (*inner, "data", "format")  # a dataset may have been moved
    changed = [key for key in stored if key not in apart and plan[key] != stored[key]]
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
