"""`lcbhd train`: a dataset in, a run folder out."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from lcbhd import models, recipes, runs
from lcbhd.data import Dataset, load
from lcbhd.data.classes import Asked, class_map
from lcbhd.data.duplicates import describe_leaks, leaks
from lcbhd.data.training_record import record
from lcbhd.evaluation import note_problems
from lcbhd.evaluation.held_out import held_out, unseen
from lcbhd.files import new_folder, printable, write_atomically, write_json
from lcbhd.runs import Run
from lcbhd.runs.checkpointer import History
from lcbhd.runtime import devices, distributed, progress
from lcbhd.runtime.errors import UserError
from lcbhd.training import defaults
from lcbhd.training.fitting import fit
from lcbhd.training.planning import make_plan
from lcbhd.training.starting_weights import initialise


def train(
    model: str | None = None,
    data: str | Path | Dataset | None = None,
    out: str | Path | None = None,
    *,
    minutes: float | None = None,
    recipe: str | None = None,
    init: str | Path | None = None,
    trust_pickle: bool = False,
    resume: bool = False,
    device: str | None = None,
    format: str | None = None,
    classes: Asked | None = None,
    single_class: str | None = None,
    on_epoch: Callable[[History], None] | None = None,
    **settings: object,
) -> Run:
    """Train, calibrate on the validation set, and score the last epoch's weights.

    model: by default `lcbhd-n` on a CPU and `lcbhd-s` on a GPU, or that of the starting weights.
    minutes: how long the `auto` recipe trains; 10 by default.
    recipe: by default `auto`, which chooses its settings from the labels and the machine. A named
        model with no `minutes` takes `scenes` on generated data, and otherwise `paper` on a GPU.
    init: a weights file of ours, `imagenet`, `coco` or `scratch`. By default a timm backbone
        starts from ImageNet, and all else from scratch.
    trust_pickle: let `init` be a checkpoint of Ultralytics or mmdet, which runs code when opened.
    resume: go on with the run in `out`, or the newest default one, under its own settings.
    format: that of the labels, where the folder holds several.
    classes: train on these only. Other objects become background.
    single_class: merge the classes into one, which gets this name.
    on_epoch: called with one row of losses for each epoch so far.
    settings: the model's switches and the recipe's fields, such as `epochs=5, cbam=False`.
    """
    if data is None:
        raise UserError('Name the dataset, as in lcbhd.train(data="my-data").')
    where, named = devices.choose(device), model is not None
    models.spec(model := model or defaults.model(where, init))
    dataset = load(data, format)
    name = re.sub(r"[^\w]+", "-", f"{model}-{dataset.name}".lower())
    run = Run(Path(out).expanduser() if out else runs.latest(name)) if resume else None
    if run and not run.plan_file.exists():  # killed before it began, or a script's first start
        run = None
    stored = run.plan if run else None
    if stored:
        model, recipe = model if named else stored["model"], recipe or stored["recipe_name"]
    recipe = recipe or (defaults.recipe(dataset, where) if named and minutes is None else "auto")
    names = class_map(dataset.classes, classes, single_class)
    plan, chosen, dataset = make_plan(
        model, dataset, recipe, init, settings, where, minutes, stored, names
    )
    plan |= _source(data, format)
    if run and run.metrics_file.exists():
        progress.note(f"The run in {run.folder} is finished.")
        return run

    progress.note(repr(dataset))
    note_problems(dataset)
    dataset, sampled = defaults.scored_images(dataset) if recipe == "auto" else (dataset, {})
    used = dict.fromkeys(chain(*dataset.splits.values()))
    for sample in progress.bar(used, "Checking images", unit="image"):
        sample.image()  # what would stop the run is found now, and not hours in
    torch.manual_seed(chosen.seed)
    network = models.framework(model).build_model(model, len(dataset.classes), **plan["switches"])
    network.prepare(chosen)
    earlier = run.training_record.read_text() if run and run.training_record.exists() else ""
    if plan["init"] and not (run and run.checkpoint.exists()):
        earlier = initialise(network, model, plan["init"], dataset, trust_pickle)
    trained = record(dataset.split("train"), earlier)
    dataset, facts = _unseen_only(dataset, trained, chosen.splits == "seen")
    with distributed.joined(where), devices.threads(chosen.threads):
        advice = ", or add --resume to go on with a run there"
        run = run or Run(distributed.on_rank_zero(lambda: new_folder(out, name, advice)))
        with run.held():
            distributed.on_rank_zero(lambda: write_json(run.plan_file, plan))
            distributed.on_rank_zero(
                lambda: write_atomically(run.training_record, trained.encode())
            )
            _announce(plan, where, run)
            fit(run, plan, chosen, network, dataset, where, on_epoch, trained, facts | sampled)
        if out is None:
            distributed.on_rank_zero(lambda: runs.drop_superseded(run, name, trained))
    return run


def _source(data: str | Path | Dataset, format: str | None) -> dict[str, str | None]:
    """Where `lcbhd report` finds the dataset again. It is no setting: a dataset may be moved."""
    if isinstance(data, Dataset):
        return {}
    place = data if data == "scenes" else Path(data).expanduser().resolve()
    return {"data": str(place), "format": format}


def _announce(plan: dict[str, Any], device: torch.device, run: Run) -> None:
    model, name = plan["model"], plan["recipe_name"]
    progress.note(f"Training {model} on {device}, {name} recipe, in {run.folder}")
    for line in plan["reasons"]:
        progress.note(f"  {line}")
    if plan["minutes"] and not run.checkpoint.exists():
        progress.note(f"Training takes about {plan['minutes']:g} min. Scoring follows it.")
    papers = name not in recipes.FOR_CPU
    if papers and device.type == "cpu":
        progress.note("The paper's recipe is meant for a GPU; --recipe auto suits a CPU.")
    if papers and not plan["init"] and (usual := models.spec(model).framework.paper_init):
        progress.note(f"This run starts from scratch. The paper's models use --init {usual}.")


def _unseen_only(
    dataset: Dataset, trained: str, on_purpose: bool
) -> tuple[Dataset, dict[str, int]]:
    """Name the leaks, and leave copies of training images out of validation and of the test."""
    if on_purpose:
        return dataset, {"trained_on": len(dataset.split(dataset.reported))}
    for line in describe_leaks(leaks(dataset.splits)):
        progress.note(printable(line))
    splits = {**dataset.splits, "tune": unseen(dataset.splits["tune"], trained)}
    return held_out(replace(dataset, splits=splits), dataset.reported, trained)
