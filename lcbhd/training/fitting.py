"""Carrying out a planned run: the epochs, then calibration, the weights, scores and report."""

import csv
import io
import time
from collections.abc import Callable
from typing import Any

import torch

from lcbhd import models, recipes
from lcbhd.data import Dataset
from lcbhd.detections import Detections
from lcbhd.files import write_atomically, write_json
from lcbhd.inference.cost import cost
from lcbhd.inference.detector import Detector
from lcbhd.metrics import PROTOCOLS, score
from lcbhd.models import weights
from lcbhd.models.scale import Scale
from lcbhd.reports import Findings, Report
from lcbhd.runs import Run
from lcbhd.runs.checkpointer import Checkpointer, History
from lcbhd.runtime import devices, distributed, machine
from lcbhd.training.clock import epochs_within


def fit(
    run: Run,
    plan: dict[str, Any],
    recipe: recipes.TrainingConfig,
    network: Any,
    dataset: Dataset,
    device: torch.device,
    on_epoch: Callable[[History], None] | None,
    trained_on: str,
    facts: dict[str, int],
) -> None:
    """`trained_on` is the record of training images, and `facts` go with the scores."""
    tune, started = dataset.splits["tune"], time.monotonic()
    libraries = models.spec(plan["model"]).framework.libraries
    about = machine.describe(device, *libraries) | {"device": device.type}
    about["precision"] = str(devices.precision(device, recipe.amp, recipe.bf16, recipe.cpu_bf16))
    card = weights.Card(
        plan["model"],
        plan["switches"],
        dataset.classes,
        dataset.class_ids,
        recipe.imgsz,
        extensions=plan["extensions"],
        trained_on=trained_on,
        scale=Scale.of(dataset.split("train"), recipe),
        class_map=plan["class_map"],
    )

    minutes = None if run.checkpoint.exists() else plan["minutes"]  # a resumed run keeps its length
    latest: dict[int, list[Detections]] = {}  # on the validation set, by epoch

    def review(model: torch.nn.Module, history: History) -> int:
        nonlocal started
        row, epochs = history[-1], checkpointer.recipe.epochs
        due = recipe.tune_every and (
            row["epoch"] % recipe.tune_every == 0 or row["epoch"] == epochs
        )
        if due and any(len(sample.boxes) for sample in tune):
            found = Detector(model, card).on_samples(tune, quiet=True)
            latest.clear()
            latest[int(row["epoch"])] = found
            scores = score(tune, found, dataset.classes, default=dataset.protocol)
            row.update(tune_AP=scores["AP"], tune_AP50=scores["AP50"])
        row["seconds"], started = round(time.monotonic() - started, 2), time.monotonic()
        if minutes:
            seconds = [each["seconds"] for each in history]
            epochs = plan["recipe"]["epochs"] = epochs_within(minutes, checkpointer.recipe, seconds)
            write_json(run.plan_file, plan)
        if on_epoch:
            on_epoch(history)
        return epochs

    def finish() -> None:
        detector = Detector(trained, card)
        detector(dataset.split("train")[0].image())  # a diverged model stops here, and is not saved
        if models.resolve(card.model, card.switches)[1].covariance:
            detector = detector.calibrated(tune, latest.get(len(checkpointer.history)))
        detector.save(run.weights)
        detector, history = Detector.load(run.weights, str(device)), checkpointer.history
        samples, title = dataset.split(dataset.reported), f"{card.model} on {dataset.name}"
        # Scores under every protocol: papers that share a dataset count apart.
        found = detector.stream_samples(samples)
        findings = Findings(title, dataset, dataset.reported, found, history, PROTOCOLS)
        findings.scores |= {"cost": cost(detector, samples)} | facts
        write_atomically(run.history_file, _as_csv(history))
        write_json(run.metrics_file, findings.scores | {"machine": about, "history": history})
        run.checkpoint.unlink()
        run.training_record.unlink()
        Report([findings]).save(run.report)

    checkpointer = Checkpointer(recipe, run.checkpoint, review)
    try:
        trained = models.framework(card.model).fit(network, dataset, recipe, device, checkpointer)
    finally:
        checkpointer.bar.close()
    distributed.on_rank_zero(finish)


def _as_csv(history: History) -> bytes:
    columns = dict.fromkeys(key for row in history for key in row)
    writer = csv.DictWriter(text := io.StringIO(), [*columns], lineterminator="\n")
    writer.writeheader()
    writer.writerows(history)
    return text.getvalue().encode()
