"""`lcbhd reproduce` with no experiment: what there is, for a person or a program."""

from pathlib import Path
from typing import Any

from lcbhd.experiments.catalogue import EXPERIMENTS
from lcbhd.experiments.design import SCALES
from lcbhd.experiments.planning import OUT, known, runs_of, tables_of
from lcbhd.experiments.store import Record


def overview(out: str | Path | None = OUT, fresh: bool = False) -> str:
    """Every experiment, and how many of its runs are stored."""
    records, lines = known(out, fresh), [f"{'Experiment':20}{'small':>7}{'full':>7}"]
    for name, experiment in EXPERIMENTS.items():
        counts = ""
        for scale in SCALES:
            held = [wanted.job.id in records for wanted in runs_of(name, experiment, scale)]
            counts += f"{sum(held)}/{len(held)}".rjust(7) if held else "-".rjust(7)
        lines.append(f"{name:20}{counts}   {experiment.title}")
    return "\n".join([*lines, "", "Runs stored / needed. Next:  lcbhd reproduce EXPERIMENT"])


def stored_runs(
    experiment: str | None = None,
    scale: str | None = None,
    out: str | Path = OUT,
    fresh: bool = False,
) -> list[dict[str, Any]]:
    """Each run once for every table that uses it, with `metrics` under that table's protocol."""
    records = known(out, fresh)
    seeds = sorted({record["seed"] for record in records.values()})
    every = (w for name, each in tables_of() for w in runs_of(name, EXPERIMENTS[name], each, seeds))
    uses = [(wanted.job.id, wanted.place) for wanted in every if wanted.job.id in records]
    uses += [(key, {}) for key in sorted(records.keys() - {key for key, _ in uses})]
    listing = []
    for key, place in uses:
        record: Record = records[key] | place
        declared = EXPERIMENTS.get(record["experiment"])
        protocol = declared.protocol if declared else "coco"
        scores = record.pop("protocols")[protocol]
        metrics = {name: value for name, value in scores.items() if name[0].isupper()}
        listing.append(record | {"protocol": protocol, "metrics": metrics} | record["cost"])
    asked = tables_of(experiment, scale) if experiment or scale else None
    return [run for run in listing if asked is None or (run["experiment"], run["scale"]) in asked]
