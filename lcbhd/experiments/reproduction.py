"""`lcbhd reproduce`: run what a table lacks, and draw the table."""

import io
import shlex
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean

from lcbhd.experiments import formats, running, store, tables
from lcbhd.experiments.catalogue import EXPERIMENTS
from lcbhd.experiments.planning import (
    OUT,
    Changes,
    Wanted,
    as_text,
    checked,
    known,
    missing_runs,
)
from lcbhd.experiments.store import Record
from lcbhd.files import printable, write_atomically
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError

START_SECONDS = 20  # of a run, for imports and scoring


def table(
    experiment: str,
    scale: str = "small",
    out: str | Path | None = OUT,
    fresh: bool = False,
    changes: Changes = None,
) -> tables.Table:
    """From the runs that ship with lcbhd and, unless `out` is None, yours. It only reads."""
    name, records = checked(experiment, scale), known(out, fresh)
    return tables.build(name, scale, EXPERIMENTS[name], records, as_text(changes))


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
    missing = missing_runs(experiment, scale, out, rows, seeds, fresh, changes)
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
    missing = missing_runs(experiment, scale, out, rows, seeds, fresh, changes)
    return [shlex.join(running.command(wanted.job, root, out, device)) for wanted in missing]


def _collect(wanted: Wanted, out: Path) -> Record | None:
    """Store the run if it has finished, here or on a cluster."""
    run = out / "runs" / wanted.job.id
    finished = (run / "metrics.json").exists()
    return store.collect(wanted.job, wanted.place, run, out / "results") if finished else None


def _run(
    missing: list[Wanted], root: Path, out: Path, device: str | None, jobs: int | None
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
        _announce(list(ready.values()), free, known(out, fresh=False))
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


def _label(wanted: Wanted) -> str:
    return f"{wanted.place['row']} on {wanted.job.dataset}, seed {wanted.job.seed}"


def _announce(ready: list[Wanted], free: list[str], records: Mapping[str, Record]) -> None:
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
        figure.savefig(buffer := io.BytesIO(), format=suffix, dpi=150)
        write_atomically(folder / f"{stem}.{suffix}", buffer.getbuffer())
    progress.note(f"Wrote {folder / stem}.md, .csv, .tex, .png and .pdf")
