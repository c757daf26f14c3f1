"""Stored results: one small JSON file a run, from which every table can be redrawn."""

import csv
import json
import math
import zlib
from pathlib import Path
from typing import Any

from lcbhd.experiments.design import Job
from lcbhd.files import read_json, read_text, shipped, write_atomically
from lcbhd.runtime.errors import UserError

FORMAT = 1
Record = dict[str, Any]
_FIELDS = {
    **dict.fromkeys(["id", "experiment", "row", "scale", "model", "dataset", "hardware"], str),
    **dict.fromkeys(["settings", "splits", "protocols", "cost", "recipe", "versions"], dict),
    **dict.fromkeys(["seed", "steps", "seconds", "checksum"], int),
    **dict.fromkeys(["read_as", "split", "device"], str),
    "commit": str | None,
}


def read(folder: Path) -> dict[str, Record]:
    """Each run in a folder, by id. Hidden files, such as a Mac leaves in archives, are no runs."""
    records = {}
    for file in sorted(folder.glob("[!.]*.json")):
        record = read_json(file)
        version = record.get("format") if isinstance(record, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise UserError(f"{file} has format {version}; this lcbhd reads {FORMAT}. Upgrade it.")
        wrong = [k for k in _FIELDS if not version or not isinstance(record.get(k), _FIELDS[k])]
        if wrong:
            raise UserError(f"{file} is no stored run: its {wrong[0]} is missing or mistyped.")
        record = _as_today(record)
        records[record["id"]] = record
    return records


def _as_today(record: Record) -> Record:
    """Before 0.4, blocks were as the papers have them, and Mamba learnt at the full rate."""
    switches = record.get("switches", {})
    if "rezero" in switches or not any(map(switches.get, ("mamba", "hdpm", "bsmm", "pmfm"))):
        return record
    settings = record["settings"] | {"rezero": "off"}
    settings |= {"mamba_rate": "1"} if switches.get("mamba") else {}
    job = Job(record["model"], record["dataset"], settings, record["seed"])
    return record | {"id": job.id, "settings": settings, "switches": switches | {"rezero": False}}


def ours() -> dict[str, Record]:
    return read(shipped("data") / "results")


def collect(job: Job, place: dict[str, str], run: Path, folder: Path) -> Record:
    """Store a finished run. `place` is the experiment, row and scale that asked for it."""
    plan, metrics = read_json(run / "run.json"), read_json(run / "metrics.json")
    recipe, history, splits = plan["recipe"], metrics["history"], plan["splits"]
    whole = math.ceil(len(splits["train"]) / recipe["batch"])
    left_out = metrics.get("left_out_as_trained", 0)  # runs that differ in it are not comparable
    record = {
        "format": FORMAT,
        "id": job.id,
        **place,
        "model": job.model,
        "dataset": job.dataset,
        "read_as": metrics["dataset"],  # AI-TOD's folder may hold either edition
        "seed": job.seed,
        "settings": job.settings,
        **({"start": job.start.id} if job.start else {}),
        "switches": plan["switches"],
        "extensions": plan.get("extensions", {}),
        "recipe": recipe,
        "steps": recipe["epochs"] * ((recipe["crop"] and recipe["steps"]) or whole),
        "splits": {name: len(part) for name, part in splits.items()}
        | {metrics["split"]: metrics["images"]},
        "checksum": zlib.crc32(json.dumps(splits).encode(), plan["labels"] + left_out),
        "split": metrics["split"],
        "protocols": {name: _brief(scores) for name, scores in metrics["protocols"].items()},
        "jackknife": metrics.get("jackknife", {}),
        "tune_AP": history[-1].get("tune_AP"),
        "cost": metrics["cost"],
        "seconds": round(sum(epoch["seconds"] for epoch in history)),
        **metrics["machine"],
    }
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in record.items())
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / f"{job.id}.json", f"{{\n{lines}\n}}\n".encode())
    return record


def _brief(scores: dict[str, Any]) -> dict[str, Any]:
    figures = {key: value for key, value in scores.items() if key[0].isupper() or "cap" in key}
    classes = scores["classes"].items()
    return figures | {"classes": {k: {"AP": c["AP"], "AP50": c["AP50"]} for k, c in classes}}


def papers(experiment: str, dataset: str) -> dict[str, dict[str, float]]:
    """The figures that a paper prints, by row."""
    rows = {}
    for line in csv.DictReader(read_text(shipped("data") / "papers.csv").splitlines()):
        if (line.pop("experiment"), line.pop("dataset")) == (experiment, dataset):
            name = line.pop("row")
            rows[name] = {key: float(value) for key, value in line.items() if value}
    return rows
