"""`lcbhd train`: a dataset in, a run folder out."""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from lcbhd import models, recipes, runs
from lcbhd.data import Dataset, load
from lcbhd.detections import Detections
from lcbhd.evaluation import note_problems, report
from lcbhd.files import new_folder, write_json
from lcbhd.inference.cost import cost
from lcbhd.inference.detector import Detector
from lcbhd.metrics import PROTOCOLS, score
from lcbhd.models import weights
from lcbhd.runs import Run
from lcbhd.runs.checkpointer import Checkpointer, History
from lcbhd.runtime import devices, distributed, machine, progress
from lcbhd.runtime.errors import UserError
from lcbhd.training.planning import make_plan
from lcbhd.training.starting_weights import initialise


def train(
    model: str,
    data: str | Path | Dataset,
    out: str | Path | None = None,
    *,
    recipe: str | None = None,
    init: str | Path | None = None,
    trust_pickle: bool = False,
    resume: bool = False,
    device: str | None = None,
    on_epoch: Callable[[History], None] | None = None,
    **settings: object,
) -> Run:
    """Train, calibrate on the validation set, and score the last epoch's weights.

    recipe: `paper`, `laptop` or `scenes`. By default `scenes` for generated data, else `paper`.
        For an R-CNN, `paper` is one of `ai-tod` and `visdrone`.
    init: a weights file of ours; `coco` for a YOLO, `imagenet` for an R-CNN. By default, none.
    trust_pickle: let `init` be a checkpoint of Ultralytics or mmdet, which runs code when opened.
    resume: go on with the run in `out`, or the newest default one, under its own settings.
    on_epoch: called with one row of losses for each epoch so far.
    settings: the model's switches and the recipe's fields, such as `epochs=5, cbam=False`.
    """
    framework = models.framework(model)
    where, dataset = devices.choose(device), load(data)
    name = re.sub(r"[^\w]+", "-", f"{model}-{dataset.name}".lower())
    run = Run(Path(out).expanduser() if out else runs.latest(name)) if resume else None
    if run and not run.plan_file.exists():  # killed before it began, or a script's first start
        run = None
    plan, chosen = make_plan(model, dataset, recipe, init, settings, run.plan if run else None)
    if run and run.metrics_file.exists():
        progress.note(f"The run in {run.folder} is finished.")
        return run

    dataset = dataset.with_splits(chosen.splits)
    progress.note(repr(dataset))
    note_problems(dataset)
    _check_images(dataset)
    torch.manual_seed(chosen.seed)
    network = framework.build_model(model, len(dataset.classes), **plan["switches"])
    network.prepare(chosen)
    if plan["init"] and not (run and run.checkpoint.exists()):
        initialise(network, model, plan["init"], dataset.classes, trust_pickle)
    with distributed.joined(where), devices.threads(chosen.threads):
        advice = ", or add --resume to go on with a run there"
        run = run or Run(distributed.on_rank_zero(lambda: new_folder(out, name, advice)))
        with run.held():
            distributed.on_rank_zero(lambda: write_json(run.plan_file, plan))
            _announce(plan, where, run)
            _fit(run, plan, chosen, network, dataset, where, on_epoch)
    return run


def _announce(plan: dict[str, Any], device: torch.device, run: Run) -> None:
    model, name = plan["model"], plan["recipe_name"]
    progress.note(f"Training {model} on {device}, {name} recipe, in {run.folder}")
    papers = name not in recipes.FOR_CPU
    if papers and device.type == "cpu":
        progress.note("The paper's recipe is meant for a GPU; --recipe laptop suits a CPU.")
    if papers and not plan["init"] and (usual := models.spec(model).framework.paper_init):
        progress.note(f"This run starts from scratch. The paper's models use --init {usual}.")


def _check_images(dataset: Dataset) -> None:
    """Find what would stop the run now, not hours in."""
    for split in ("train", dataset.reported):
        if not any(len(sample.boxes) for sample in dataset.split(split)):
            raise UserError(f"The '{split}' split of {dataset.name} has no labelled object.")
    for sample in progress.bar(dataset.samples, "Checking images", unit="image"):
        sample.image()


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
    libraries = models.spec(plan["model"]).framework.libraries
    about = machine.describe(device, *libraries) | {"device": device.type}
    about["precision"] = str(devices.precision(device, recipe.amp, recipe.bf16))
    card = weights.Card(
        plan["model"],
        plan["switches"],
        dataset.classes,
        dataset.class_ids,
        recipe.imgsz,
        extensions=plan["extensions"],
    )

    latest: dict[int, list[Detections]] = {}  # on the validation set, by epoch

    def review(model: torch.nn.Module, history: History) -> None:
        nonlocal started
        row = history[-1]
        due = recipe.tune_every and (
            row["epoch"] % recipe.tune_every == 0 or row["epoch"] == recipe.epochs
        )
        if due and any(len(sample.boxes) for sample in tune):
            found = Detector(model, card).on_samples(tune, quiet=True)
            latest.clear()
            latest[int(row["epoch"])] = found
            scores = score(tune, found, dataset.classes, default=dataset.protocol)
            row.update(tune_AP=scores["AP"], tune_AP50=scores["AP50"])
        row["seconds"], started = round(time.monotonic() - started, 2), time.monotonic()
        if on_epoch:
            on_epoch(history)

    def finish() -> None:
        detector = Detector(trained, card)
        if models.resolve(card.model, card.switches)[1].covariance:
            detector = detector.calibrated(tune, latest.get(recipe.epochs))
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
    return own | {"protocols": protocols, "cost": cost(detector, samples)}
