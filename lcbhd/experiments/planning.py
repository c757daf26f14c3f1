"""Which runs a table needs, and which of them are stored."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lcbhd import models
from lcbhd.experiments import store
from lcbhd.experiments.catalogue import EXPERIMENTS
from lcbhd.experiments.design import SCALES, Job
from lcbhd.experiments.store import Record
from lcbhd.files import RUNS
from lcbhd.runtime.errors import UserError, require_choice

OUT = RUNS / "reproduce"
Changes = Mapping[str, object] | None


@dataclass(frozen=True)
class Wanted:
    job: Job
    place: dict[str, str]  # the experiment, row and scale
    minutes: float


def tables_of(experiment: str | None = None, scale: str | None = None) -> list[tuple[str, str]]:
    """(experiment, scale) for every table, or for those of one experiment or scale."""
    names = [checked(experiment, scale or "small")] if experiment else EXPERIMENTS
    scales = [scale] if scale else SCALES
    return [(name, each) for name in names for each in scales if EXPERIMENTS[name].parts(each)]


def runs_of(
    name: str, scale: str, seeds: Sequence[int] | None = None, changes: Changes = None
) -> Iterator[Wanted]:
    for part in EXPERIMENTS[name].parts(scale):
        for seed in dict.fromkeys(seeds or part.seeds):  # each row's first seed comes first
            for row in part.rows:
                (job,) = part.jobs(row, [seed], as_text(changes))
                yield Wanted(job, {"experiment": name, "row": row, "scale": scale}, part.minutes)


def known(out: str | Path | None, fresh: bool) -> dict[str, Record]:
    """Where a user has repeated one of our runs, theirs counts."""
    theirs = {} if out is None else store.read(Path(out).expanduser() / "results")
    return ({} if fresh else store.ours()) | theirs


def missing_runs(
    experiment: str,
    scale: str,
    out: Path,
    rows: Sequence[str] | None,
    seeds: Sequence[int] | None,
    fresh: bool,
    changes: Changes,
) -> list[Wanted]:
    if not all(0 <= seed < 2**31 for seed in seeds or ()):
        raise UserError(f"Seeds must be from 0 to {2**31 - 1}.")
    every = list(runs_of(checked(experiment, scale), scale, seeds, changes))
    rows, records = [row.strip().lower() for row in rows or ()], known(out, fresh)
    for row in rows:
        require_choice("row", row, dict.fromkeys(wanted.place["row"] for wanted in every))
    chosen = [wanted for wanted in every if not rows or wanted.place["row"] in rows]
    if changes:  # or a slip of the finger would show only in each run's log
        for wanted in chosen:
            settings = dict(wanted.job.settings)
            recipe, init = settings.pop("recipe"), settings.pop("init", None)
            models.configure(wanted.job.model, recipe, settings, init)
    return [wanted for wanted in chosen if wanted.job.id not in records]


def checked(experiment: str, scale: str) -> str:
    require_choice("experiment", name := experiment.strip().lower(), EXPERIMENTS)
    require_choice("scale", scale, SCALES)
    if not EXPERIMENTS[name].parts(scale):
        raise UserError(f"{name} has no {scale} scale.")
    return name


def as_text(changes: Changes) -> dict[str, str]:
    for key in {"seed", "model", "data", "out", "device", "resume"} & {*(changes or ())}:
        raise UserError(f"{key} is the experiment's to set, or has an option. See --help.")
    return {key: str(value) for key, value in sorted((changes or {}).items())}
