"""`lcbhd train`: a dataset in, a run folder out."""

import re
import time
import zlib
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import torch

from lcbhd import __version__, devices, models, progress, recipes, runs, weights, yolo
from lcbhd.data import Dataset, load
from lcbhd.detector import Detector
from lcbhd.errors import UserError, require_choice
from lcbhd.evaluation import evaluate, note_problems
from lcbhd.files import write_json
from lcbhd.metrics import calibrate, coco_scores
from lcbhd.runs import Run

History = list[dict[str, float]]
_SWITCHES = [field.name for field in fields(models.Switches)]
_RECIPE = [field.name for field in fields(recipes.Recipe)]


def train(
    model: str,
    data: str | Path | Dataset,
    out: str | Path | None = None,
    *,
    recipe: str | None = None,
    init: str | Path | None = None,
    resume: bool = False,
    device: str | None = None,
    on_epoch: Callable[[History], None] | None = None,
    **settings: object,
) -> Run:
    """Train, calibrate on the tuning split, and score the last epoch's averaged weights.

    recipe: `paper`, `laptop` or `scenes`. By default `scenes` for generated data, else `paper`.
    init: a weights file of ours, or `coco`. By default training starts from scratch.
    resume: go on with the run in `out`, or the newest default one, under its own settings.
    on_epoch: called with one row of losses for each epoch so far.
    settings: fields of `models.Switches` and `recipes.Recipe`, such as `epochs=5, cbam=False`.
    """
    models.resolve(model, {})
    for key in settings:
        require_choice("setting", key, _SWITCHES + _RECIPE)
    where, dataset = devices.choose(device), load(data)
    name = re.sub(r"[^\w]+", "-", f"{model}-{dataset.name}".lower())
    run = Run(Path(out).expanduser() if out else runs.latest(name)) if resume else None
    if run and not run.plan_file.exists():  # killed before it began, or a script's first start
        progress.note(f"{run.folder} holds no run to resume, so this one starts from scratch.")
        run = None
    plan = _plan(model, dataset, recipe, init, settings, run.plan if run else None)
    if run and run.metrics_file.exists():
        progress.note(f"The run in {run.folder} is finished.")
        return run

    progress.note(repr(dataset))
    note_problems(dataset)
    _check_pictures(dataset)
    torch.manual_seed(plan["recipe"]["seed"])
    network = yolo.build_model(model, len(dataset.classes), **plan["switches"])
    if plan["recipe"]["small_start"]:
        network.start_small()
    if plan["init"] and not (run and run.checkpoint.exists()):
        _initialise(network, model, plan["init"], dataset.classes)
    run = run or Run(runs.new_folder(out, name, ", or add --resume to go on with a run there"))
    with run.held():
        write_json(run.plan_file, plan)
        progress.note(f"Training {model} on {where}, {plan['recipe_name']} recipe, in {run.folder}")
        if plan["recipe_name"] == "paper" and where.type == "cpu":
            progress.note("The paper's recipe is meant for a GPU; --recipe laptop suits a CPU.")
        _fit(run, network, dataset, where, on_epoch)
    return run


def _plan(
    model: str,
    dataset: Dataset,
    recipe: str | None,
    init: str | Path | None,
    settings: dict[str, object],
    stored: dict[str, Any] | None,
) -> dict[str, Any]:
    """Everything that decides a run. A resumed run takes what is not given from `stored`."""
    if init is not None and init not in ("coco", "imagenet"):
        init = Path(init).expanduser().resolve()
    if stored:
        recipe, init = recipe or stored["recipe_name"], init or stored["init"]
        settings = stored["switches"] | stored["recipe"] | settings
    recipe = recipe or ("scenes" if dataset.format == "scenes" else "paper")
    _, switches = models.resolve(model, {k: v for k, v in settings.items() if k in _SWITCHES})
    changes = {k: v for k, v in settings.items() if k in _RECIPE}
    plan = {
        "lcbhd": stored["lcbhd"] if stored else __version__,
        "model": model,
        "switches": asdict(switches),
        "init": init and str(init),
        "recipe_name": recipe,
        "recipe": asdict(recipes.choose(recipe, switches.box_loss, dataset.overhead, **changes)),
        "classes": dataset.classes,
        "labels": zlib.crc32(
            b"".join(s.boxes.tobytes() + s.labels.tobytes() for s in dataset.samples)
        ),
        "splits": {key: [s.name for s in part] for key, part in dataset.splits.items()},
    }
    if stored:
        _require_same(plan, stored)
    return plan


def _require_same(plan: dict[str, Any], stored: dict[str, Any]) -> None:
    now, then = ({**p, **p["switches"], **p["recipe"]} for p in (plan, stored))
    changed = [key for key in then if key not in ("switches", "recipe") and now[key] != then[key]]
    if changed:
        raise UserError(
            f"Cannot resume: the run's run.json has other values for {', '.join(changed)}. "
            "Give the same ones, or start a new run."
        )


def _check_pictures(dataset: Dataset) -> None:
    """Find what would stop the run now, not hours in."""
    for split in ("train", dataset.reported):
        if not any(len(sample.boxes) for sample in dataset.split(split)):
            raise UserError(f"The '{split}' split of {dataset.name} has no labelled object.")
    for sample in progress.bar(dataset.samples, "Checking pictures", unit="image"):
        sample.image()


def _initialise(network: Any, model: str, init: str, classes: list[str]) -> None:
    """Copy each tensor whose name and shape fit, and say which are new."""
    if init == "imagenet":
        raise UserError(f"{model} has no ImageNet weights. Use --init coco, or a weights file.")
    if init == "coco":
        tensors, their_classes = yolo.coco_weights(model)
    else:
        card, tensors = weights.read(init)
        their_classes = card.classes
    own = network.state_dict()
    unfit = set() if their_classes == classes else network.class_tensors()
    fit = {k: v for k, v in tensors.items() if k in own.keys() - unfit and v.shape == own[k].shape}
    if next(iter(own)) not in fit:
        raise UserError(f"{init} is a network of another size than {model}.")
    network.load_state_dict(fit, strict=False)
    new = sorted({".".join(key.split(".")[:3]) for key in own.keys() - fit.keys()})
    progress.note(
        f"Loaded {len(fit)} of {len(own)} tensors from {Path(init).name}. "
        + (f"The new ones are in {', '.join(new)}." if new else "None is new.")
    )


def _fit(
    run: Run,
    network: Any,
    dataset: Dataset,
    device: torch.device,
    on_epoch: Callable[[History], None] | None,
) -> None:
    plan, started = run.plan, time.monotonic()
    recipe, tune = recipes.Recipe(**plan["recipe"]), dataset.splits["tune"]
    card = weights.Card(
        plan["model"], plan["switches"], dataset.classes, dataset.class_ids, recipe.imgsz
    )

    def review(averaged: torch.nn.Module, history: History) -> None:
        nonlocal started
        row = history[-1]
        due = recipe.tune_every and (
            row["epoch"] % recipe.tune_every == 0 or row["epoch"] == recipe.epochs
        )
        if due and any(len(sample.boxes) for sample in tune):
            found = Detector(averaged, card).on_samples(tune, quiet=True)
            scores = coco_scores(tune, found, dataset.classes)
            row.update(tune_AP=scores["AP"], tune_AP50=scores["AP50"])
        row["seconds"], started = round(time.monotonic() - started, 2), time.monotonic()
        if on_epoch:
            on_epoch(history)

    trainer = yolo.Trainer(network, dataset, recipe, device, run.checkpoint, review)
    trainer.train()
    averaged = trainer.ema.ema
    if plan["switches"]["box_loss"] == "bdl":
        scale = calibrate(tune, Detector(averaged, card).on_samples(tune))
        card = replace(card, covariance_scale=scale)
        if scale is None:
            progress.note("Too few objects were found to calibrate: covariances stay raw.")
    weights.write(run.weights, card, averaged.state_dict())
    scores = evaluate(replace(dataset, problems=[]), weights=run.weights, device=str(device))
    write_json(run.metrics_file, scores | {"history": trainer.history})
    run.checkpoint.unlink()
