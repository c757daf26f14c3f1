"""`lcbhd reproduce`: find what a table lacks, run it, and draw the table."""

import io
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from lcbhd import progress
from lcbhd.errors import UserError, require_choice
from lcbhd.experiments import formats, running, store, tables
from lcbhd.experiments.catalogue import EXPERIMENTS
from lcbhd.experiments.design import SCALES, Job
from lcbhd.experiments.store import Record
from lcbhd.files import RUNS, printable, write_atomically

OUT = RUNS / "reproduce"
START_SECONDS = 20  # of a run, for imports and scoring
Changes = Mapping[str, object] | None


@dataclass(frozen=True)
class _Wanted:
    job: Job
    place: dict[str, str]  # the experiment, row and scale
    minutes: float


def table(
    experiment: str,
    scale: str = "small",
    out: str | Path = OUT,
    fresh: bool = False,
    changes: Changes = None,
) -> tables.Table:
    """From the runs that ship with the package and yours in `out`. It trains and writes nothing."""
    name, records = _checked(experiment, scale), _records(out, fresh)
    return tables.build(name, scale, EXPERIMENTS[name], records, _as_text(changes))


def reproduce(
    experiment: str,
    scale: str = "small",
    *,
    data_root: str | Path = "data",
    out: str | Path = OUT,
    rows: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
    device: str | None = None,
    jobs: int | None = None,
    fresh: bool = False,
    changes: Changes = None,
    draw: bool = False,
) -> tables.Table:
    """Run what is missing, then write the table and its figure to `out`/tables.

    fresh: leave out the runs that ship with the package. draw: train nothing.
    changes: settings for every run, such as {"epochs": 20}. They make a table of their own.
    """
    out, root = Path(out).expanduser(), Path(data_root).expanduser()
    if jobs is not None and not 1 <= jobs <= 256:
        raise UserError(f"--jobs must be from 1 to 256; got {jobs}.")
    missing = _missing(experiment, scale, out, rows, seeds, fresh, changes)
    missing = [wanted for wanted in missing if not _collect(wanted, out)]
    try:
        if missing and not draw:
            _run(missing, root, out, device, jobs)
    finally:  # what did finish is worth seeing
        result = table(experiment, scale, out, fresh, changes)
        _save(result, out / "tables")
    return result


def commands(
    experiment: str,
    scale: str = "small",
    *,
    data_root: str | Path = "data",
    out: str | Path = OUT,
    rows: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
    device: str | None = None,
    fresh: bool = False,
    changes: Changes = None,
) -> list[str]:
    """A shell command for each missing run. `reproduce` gathers their results afterwards."""
    out, root = Path(out).expanduser(), Path(data_root).expanduser()
    if device and "," in device:
        raise UserError("A command takes one device. Leave out --device for each machine's own.")
    device = device or ("cpu" if scale == "small" else None)
    missing = _missing(experiment, scale, out, rows, seeds, fresh, changes)
    return [shlex.join(running.command(wanted.job, root, out, device)) for wanted in missing]


def tables_of(experiment: str | None = None, scale: str | None = None) -> list[tuple[str, str]]:
    """(experiment, scale) for every table, or for those of one experiment or scale."""
    names = [_checked(experiment, scale or "small")] if experiment else EXPERIMENTS
    scales = [scale] if scale else SCALES
    return [(name, each) for name in names for each in scales if EXPERIMENTS[name].parts(each)]


def stored_runs(
    experiment: str | None = None,
    scale: str | None = None,
    out: str | Path = OUT,
    fresh: bool = False,
) -> list[dict[str, Any]]:
    """Each run once for every table that uses it, with `metrics` under that table's protocol."""
    records = _records(out, fresh)
    seeds = sorted({record["seed"] for record in records.values()})
    every = (wanted for pair in tables_of() for wanted in _wanted(*pair, seeds))
    uses = [(wanted.job.id, wanted.place) for wanted in every if wanted.job.id in records]
    uses += [(key, {}) for key in sorted(records.keys() - {key for key, _ in uses})]
    listing = []
    for key, place in uses:
        record = records[key] | place
        known = EXPERIMENTS.get(record["experiment"])
        protocol = known.protocol if known else "coco"
        scores = record.pop("protocols")[protocol]
        metrics = {name: value for name, value in scores.items() if name[0].isupper()}
        listing.append(record | {"protocol": protocol, "metrics": metrics} | record["cost"])
    asked = tables_of(experiment, scale) if experiment or scale else None
    return [run for run in listing if asked is None or (run["experiment"], run["scale"]) in asked]


def overview(out: str | Path = OUT, fresh: bool = False) -> str:
    """Every experiment, and how many of its runs are stored."""
    records, lines = _records(out, fresh), [f"{'Experiment':20}{'small':>7}{'full':>7}"]
    for name, experiment in EXPERIMENTS.items():
        counts = ""
        for scale in SCALES:
            held = [wanted.job.id in records for wanted in _wanted(name, scale)]
            counts += f"{sum(held)}/{len(held)}".rjust(7) if held else "-".rjust(7)
        lines.append(f"{name:20}{counts}   {experiment.title}")
    return "\n".join([*lines, "", "Runs stored / needed. Next:  lcbhd reproduce EXPERIMENT"])


def _checked(experiment: str, scale: str) -> str:
    require_choice("experiment", name := experiment.strip().lower(), EXPERIMENTS)
    require_choice("scale", scale, SCALES)
    if not EXPERIMENTS[name].parts(scale):
        raise UserError(f"{name} has no {scale} scale.")
    return name


def _as_text(changes: Changes) -> dict[str, str]:
    for key in {"seed", "model", "data", "out", "device", "resume"} & {*(changes or ())}:
        raise UserError(f"{key} is the experiment's to set, or has an option. See --help.")
    return {key: str(value) for key, value in sorted((changes or {}).items())}


def _records(out: str | Path, fresh: bool) -> dict[str, Record]:
    """Where a user has repeated one of our runs, theirs counts."""
    return ({} if fresh else store.ours()) | store.read(Path(out).expanduser() / "results")


def _wanted(
    name: str, scale: str, seeds: Sequence[int] | None = None, changes: Changes = None
) -> Iterator[_Wanted]:
    for part in EXPERIMENTS[name].parts(scale):
        for seed in dict.fromkeys(seeds or part.seeds):  # each row's first seed comes first
            for row in part.rows:
                (job,) = part.jobs(row, [seed], _as_text(changes))
                yield _Wanted(job, {"experiment": name, "row": row, "scale": scale}, part.minutes)


def _missing(
    experiment: str,
    scale: str,
    out: Path,
    rows: Sequence[str] | None,
    seeds: Sequence[int] | None,
    fresh: bool,
    changes: Changes,
) -> list[_Wanted]:
    if not all(0 <= seed < 2**31 for seed in seeds or ()):
        raise UserError(f"Seeds must be from 0 to {2**31 - 1}.")
    every = list(_wanted(_checked(experiment, scale), scale, seeds, changes))
    rows, records = [row.strip().lower() for row in rows or ()], _records(out, fresh)
    for row in rows:
        require_choice("row", row, dict.fromkeys(wanted.place["row"] for wanted in every))
    chosen = [wanted for wanted in every if not rows or wanted.place["row"] in rows]
    if changes:  # or a slip of the finger would show only in each run's log
        from lcbhd.training import check

        for wanted in chosen:
            check(wanted.job.model, **wanted.job.settings)
    return [wanted for wanted in chosen if wanted.job.id not in records]


def _collect(wanted: _Wanted, out: Path) -> Record | None:
    """Store the run if it has finished, here or on a cluster."""
    run = out / "runs" / wanted.job.id
    finished = (run / "metrics.json").exists()
    return store.collect(wanted.job, wanted.place, run, out / "results") if finished else None


def _run(
    missing: list[_Wanted], root: Path, out: Path, device: str | None, jobs: int | None
) -> None:
    names = dict.fromkeys(wanted.job.dataset for wanted in missing)
    absent = [name for name in names if name != "scenes" and not (root / name).is_dir()]
    faults = [
        f"{sum(wanted.job.dataset == name for wanted in missing)} runs need {root / name}. "
        + ("See data/README.md" if name == "visdrone-sample" else f"Run  lcbhd data get {name}")
        + ", or give --data-root."
        for name in absent
    ]
    ready = {wanted.job.id: wanted for wanted in missing if wanted.job.dataset not in absent}
    if ready:
        free, ours = running.slots(device, jobs, missing[0].place["scale"]), store.ours()
        _announce(list(ready.values()), free, _records(out, fresh=False))
        for fault in faults:
            progress.note(f"Left out: {fault}")
        with closing(running.run([w.job for w in ready.values()], root, out, free)) as endings:
            for count, (job, log) in enumerate(endings, 1):
                if record := _collect(ready[job.id], out):
                    news = _outcome(record, ours.get(job.id))
                else:
                    last = log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
                    faults.append(news := f"failed: {printable(last)} See {log}")
                progress.note(f"[{count}/{len(ready)}] {_label(ready[job.id])}: {news}")
    if faults:
        raise UserError("\n".join(["The table is not complete.", *faults]))


def _label(wanted: _Wanted) -> str:
    return f"{wanted.place['row']} on {wanted.job.dataset}, seed {wanted.job.seed}"


def _announce(ready: list[_Wanted], free: list[str], records: Mapping[str, Record]) -> None:
    """A run's time is that of its stored seeds on this kind of device, or else the part's guess."""
    minutes = []
    for wanted in ready:
        stem = wanted.job.id.rpartition("seed")[0]
        alike = [r for key, r in records.items() if key.startswith(stem) and r["device"] in free[0]]
        times = [(record["seconds"] + START_SECONDS) / 60 for record in alike]
        minutes.append(fmean(times or [wanted.minutes]))
        source = "as stored runs took" if times else "a guess"
        progress.note(f"  {_label(wanted)}: {_duration(minutes[-1])} ({source})")
    at_once = min(len(free), len(ready))
    progress.note(
        f"{len(ready)} to run, {at_once} at a time on {', '.join(dict.fromkeys(free))}: about "
        f"{_duration(max(sum(minutes) / at_once, *minutes))}. If stopped, repeat the command."
    )


def _duration(minutes: float) -> str:
    return f"{max(minutes, 1):.0f} min" if minutes < 120 else f"{minutes / 60:.0f} hours"


def _outcome(record: Record, ours: Record | None) -> str:
    protocol = EXPERIMENTS[record["experiment"]].protocol
    text = f"AP {record['protocols'][protocol]['AP']:.2f}"
    return text + (f"; the stored run has {ours['protocols'][protocol]['AP']:.2f}" if ours else "")


def _save(result: tables.Table, folder: Path) -> None:
    stem = f"{result.name}-{result.scale}" + "-changed" * bool(result.changes)
    texts = {"md": formats.markdown, "csv": formats.as_csv, "tex": formats.latex}
    folder.mkdir(parents=True, exist_ok=True)
    for suffix, write in texts.items():
        write_atomically(folder / f"{stem}.{suffix}", write(result).encode())
    figure = result.figure()
    for suffix in ("png", "pdf"):
        figure.savefig(picture := io.BytesIO(), format=suffix, dpi=150)
        write_atomically(folder / f"{stem}.{suffix}", picture.getbuffer())
    progress.note(f"Wrote {folder / stem}.md, .csv, .tex, .png and .pdf")
