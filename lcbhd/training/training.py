"""`lcbhd train`: a dataset in, a run folder out."""

import re
import time
import zlib
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from lcbhd import __version__, models, recipes, runs
from lcbhd.data import Dataset, load
from lcbhd.evaluation import note_problems, report
from lcbhd.files import new_folder, write_json
from lcbhd.inference.detector import Detector
from lcbhd.metrics import PROTOCOLS, score
from lcbhd.models import weights
from lcbhd.runs import Run
from lcbhd.runs.checkpointer import Checkpointer, History
from lcbhd.runtime import devices, distributed, machine, progress
from lcbhd.runtime.errors import UserError, require_choice

_PRETRAINED = ("coco", "imagenet")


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
    """Train, calibrate on the validation set, and score the last epoch's weights.

    recipe: `paper`, `laptop` or `scenes`. By default `scenes` for generated data, else `paper`.
        For an R-CNN, `paper` is one of `ai-tod` and `visdrone`.
    init: a weights file of ours; `coco` for a YOLO, `imagenet` for an R-CNN. By default, none.
    resume: go on with the run in `out`, or the newest default one, under its own settings.
    on_epoch: called with one row of losses for each epoch so far.
    settings: the model's switches and the recipe's fields, such as `epochs=5, cbam=False`.
    """
    framework = models.framework(model)
    where, dataset = devices.choose(device), load(data)
    name = re.sub(r"[^\w]+", "-", f"{model}-{dataset.name}".lower())
    run = Run(Path(out).expanduser() if out else runs.latest(name)) if resume else None
    if run and not run.plan_file.exists():  # killed before it began, or a script's first start
        progress.note(f"{run.folder} holds no run to resume, so a new one starts there.")
        run = None
    plan, chosen = _plan(model, dataset, recipe, init, settings, run.plan if run else None)
    if run and run.metrics_file.exists():
        progress.note(f"The run in {run.folder} is finished.")
        return run

    dataset = dataset.with_splits(chosen.splits)
    progress.note(repr(dataset))
    note_problems(dataset)
    _check_images(dataset)
    torch.manual_seed(chosen.seed)
    network = framework.build_model(model, len(dataset.classes), **plan["switches"])
    if plan["recipe"].get("small_start"):
        network.start_small()
    if plan["init"] and not (run and run.checkpoint.exists()):
        _initialise(network, model, plan["init"], dataset.classes)
    with distributed.joined(where), devices.threads(chosen.threads):
        advice = ", or add --resume to go on with a run there"
        run = run or Run(distributed.on_rank_zero(lambda: new_folder(out, name, advice)))
        with run.held():
            distributed.on_rank_zero(lambda: write_json(run.plan_file, plan))
            _announce(plan, where, run)
            _fit(run, plan, chosen, network, dataset, where, on_epoch)
    return run


def _plan(
    model: str,
    dataset: Dataset,
    recipe: str | None,
    init: str | Path | None,
    settings: dict[str, object],
    stored: dict[str, Any] | None,
) -> tuple[dict[str, Any], recipes.TrainingConfig]:
    """Everything that decides a run. A resumed run takes what is not given from `stored`."""
    if init is not None and init not in _PRETRAINED:
        init = Path(init).expanduser().resolve()
    if stored:
        if stored["model"] != model:
            raise UserError(f"Cannot resume: that run trains {stored['model']}, not {model}.")
        recipe, init = recipe or stored["recipe_name"], init or stored["init"]
        settings = stored["switches"] | stored["recipe"] | settings
    recipe = recipe or ("scenes" if dataset.format == "scenes" else "paper")
    switches, chosen = _settle(model, dataset, recipe, init == "imagenet", settings)
    if chosen.batch % distributed.count():
        raise UserError(f"{distributed.count()} processes cannot share batches of {chosen.batch}.")
    splits = dataset.with_splits(chosen.splits).splits
    plan = {
        "lcbhd": stored["lcbhd"] if stored else __version__,
        "model": model,
        "switches": asdict(switches),
        "init": init and str(init),
        "recipe_name": recipe,
        "recipe": asdict(chosen),
        "classes": dataset.classes,
        "labels": zlib.crc32(
            b"".join(s.boxes.tobytes() + s.labels.tobytes() for s in dataset.samples)
        ),
        "splits": {key: [s.name for s in part] for key, part in splits.items()},
    }
    if stored:
        _require_same(plan, stored)
    return plan, chosen


def check(model: str, recipe: str, init: str = "", **settings: object) -> None:
    """Refuse settings that `train` would, with no dataset to hand."""
    _settle(model, Dataset("", "", [], [], [], {}), recipe, init == "imagenet", settings)


def _settle(
    model: str, dataset: Dataset, recipe: str, imagenet: bool, settings: dict[str, object]
) -> tuple[Any, recipes.TrainingConfig]:
    """The model's switches and the recipe, each with its share of the user's settings."""
    rcnn, names = models.is_rcnn(model), asdict(models.MODELS[model][1])
    for key in settings:
        require_choice(
            "setting", key, names | asdict(recipes.RCNNRecipe() if rcnn else recipes.Recipe())
        )
    switched = {key: value for key, value in settings.items() if key in names}
    changes = {key: value for key, value in settings.items() if key not in names}
    if rcnn:
        chosen, defaults = recipes.for_rcnn(recipe, dataset.protocol)
        chosen = replace(chosen, frozen=imagenet and not chosen.crop)  # as mmdet's configs have it
        _, switches = models.resolve(model, defaults | switched)
        return switches, recipes.fitted(chosen, dataset.overhead, changes)
    _, switches = models.resolve(model, switched)
    return switches, recipes.choose(recipe, switches.box_loss, dataset.overhead, **changes)


def _announce(plan: dict[str, Any], device: torch.device, run: Run) -> None:
    model, name = plan["model"], plan["recipe_name"]
    progress.note(f"Training {model} on {device}, {name} recipe, in {run.folder}")
    papers = name not in ("laptop", "short", "scenes")
    if papers and device.type == "cpu":
        progress.note("The paper's recipe is meant for a GPU; --recipe laptop suits a CPU.")
    if papers and models.is_rcnn(model) and not plan["init"]:
        progress.note("This run starts from scratch. The paper's R-CNNs use --init imagenet.")


def _require_same(plan: dict[str, Any], stored: dict[str, Any]) -> None:
    """Only what `stored` has is compared: an earlier version had fewer settings."""
    inner = ("switches", "recipe")
    changed = [key for key in stored if key not in inner and plan[key] != stored[key]]
    changed += [k for part in inner for k, value in stored[part].items() if plan[part][k] != value]
    if changed:
        raise UserError(
            f"Cannot resume: the run's run.json has other values for {', '.join(changed)}. "
            "Give the same ones, or start a new run."
        )


def _check_images(dataset: Dataset) -> None:
    """Find what would stop the run now, not hours in."""
    for split in ("train", dataset.reported):
        if not any(len(sample.boxes) for sample in dataset.split(split)):
            raise UserError(f"The '{split}' split of {dataset.name} has no labelled object.")
    for sample in progress.bar(dataset.samples, "Checking images", unit="image"):
        sample.image()


def _initialise(network: Any, model: str, init: str, classes: list[str]) -> None:
    """Copy each tensor whose name and shape fit, and say which are new."""
    if init in _PRETRAINED:
        tensors, their_classes = models.framework(model).pretrained(model, init, network)
    else:
        card, tensors = weights.read(init)
        their_classes = card.classes
    own = network.state_dict()
    wanted = own.keys() - (set() if their_classes == classes else network.class_tensors())
    fit = {k: v for k, v in tensors.items() if k in wanted and v.shape == own[k].shape}
    if next(iter(own)) not in fit:
        raise UserError(f"{init} is a network of another size than {model}.")
    network.load_state_dict(fit, strict=False)
    by_class, missing = network.class_tensors(), own.keys() - fit.keys()
    parts = (key.split(".") for key in missing - by_class if "num_batches" not in key)
    new = sorted({".".join(part[: 3 if part[0] == "model" else 2]) for part in parts})
    new += ["the class layer"] * bool(missing & by_class)
    progress.note(
        f"Loaded {len(fit)} of {len(own)} tensors from {Path(*Path(init).parts[-2:])}. "
        + (f"The new ones are in {', '.join(new)}." if new else "None is new.")
    )


def _fit(
    run: Run,
    plan: dict[str, Any],
    recipe: recipes.TrainingConfig,
    network: Any,
    dataset: Dataset,
    device: torch.device,
    on_epoch: Callable[[History], None] | None,
) -> None:
    tune, started = dataset.splits["tune"], time.monotonic()
    libraries = ["mmdet", "mmengine"] if models.is_rcnn(plan["model"]) else ["ultralytics"]
    about = machine.describe(device, *libraries) | {"device": device.type}
    card = weights.Card(
        plan["model"], plan["switches"], dataset.classes, dataset.class_ids, recipe.imgsz
    )

    def review(model: torch.nn.Module, history: History) -> None:
        nonlocal started
        row = history[-1]
        due = recipe.tune_every and (
            row["epoch"] % recipe.tune_every == 0 or row["epoch"] == recipe.epochs
        )
        if due and any(len(sample.boxes) for sample in tune):
            found = Detector(model, card).on_samples(tune, quiet=True)
            scores = score(tune, found, dataset.classes, dataset.protocol)
            row.update(tune_AP=scores["AP"], tune_AP50=scores["AP50"])
        row["seconds"], started = round(time.monotonic() - started, 2), time.monotonic()
        if on_epoch:
            on_epoch(history)

    def finish() -> None:
        detector = Detector(trained, card)
        if "bdl" in plan["switches"].get("box_loss", ""):
            detector = detector.calibrated(tune)
        detector.save(run.weights)
        scores = _scores(Detector.load(run.weights, str(device)), dataset)
        write_json(run.metrics_file, scores | {"machine": about, "history": checkpointer.history})
        run.checkpoint.unlink()

    checkpointer = Checkpointer(recipe, run.checkpoint, review)
    try:
        trained = models.framework(card.model).fit(network, dataset, recipe, device, checkpointer)
    finally:
        checkpointer.bar.close()
    distributed.on_rank_zero(finish)


def _scores(detector: Detector, dataset: Dataset) -> dict[str, Any]:
    """Under the dataset's protocol, then under each: papers that share a dataset count apart."""
    samples = dataset.split(dataset.reported)
    found = detector.on_samples(samples)
    own = report(dataset, dataset.reported, found)
    protocols = {name: score(samples, found, dataset.classes, name) for name in PROTOCOLS}
    return own | {"protocols": protocols, "cost": detector.cost(samples)}
