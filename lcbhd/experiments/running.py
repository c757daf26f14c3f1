"""Running jobs side by side, each as the `lcbhd train` command that a cluster would be given."""

import os
import subprocess
import sys
import time
from collections.abc import Generator, Sequence
from itertools import cycle, islice
from pathlib import Path

from lcbhd.experiments.design import Job
from lcbhd.runtime.errors import UserError

MOST_AT_ONCE = 4  # by default, on a CPU: a run needs up to 2 GB


def command(job: Job, data_root: Path, out: Path, device: str | None) -> list[str]:
    where = ["--out", str(out / "runs" / job.id), "--resume"]
    return ["lcbhd", *job.arguments(data_root), *where, *(["--device", device] if device else [])]


def slots(device: str | None, jobs: int | None, scale: str) -> list[str]:
    """A device for each run that may go at once. `device` may list several, with commas."""
    from lcbhd.runtime import devices

    if device is None and scale == "full" and devices.choose().type == "cpu":
        raise UserError(
            "Full scale needs a GPU, and none was found. Use --scale small, or --dry-run for "
            "the commands to run elsewhere, or --device cpu and weeks of patience."
        )
    asked = device or ("cpu" if scale == "small" else "cuda")
    names = [str(devices.choose(name.strip())) for name in asked.split(",")]
    one_thread_each = names == ["cpu"] and scale == "small"
    usual = min(os.cpu_count() or 1, MOST_AT_ONCE) if one_thread_each else len(names)
    return list(islice(cycle(names), jobs or usual))


def run(
    jobs: Sequence[Job], data_root: Path, out: Path, free: list[str]
) -> Generator[tuple[Job, Path], None, None]:
    """Each job as it ends, well or badly, with its log. Stopping early stops those under way."""
    waiting, free = list(jobs), list(free)
    active: dict[subprocess.Popen, tuple[Job, Path, str]] = {}
    (out / "logs").mkdir(parents=True, exist_ok=True)
    try:
        while waiting or active:
            while waiting and free:
                job, device = waiting.pop(0), free.pop(0)
                log = out / "logs" / f"{job.id}.log"
                line = [sys.executable, "-P", "-m", *command(job, data_root, out, device)]
                with log.open("ab") as file:
                    active[subprocess.Popen(line, stdout=file, stderr=file)] = job, log, device
            time.sleep(0.1)
            for process in [each for each in active if each.poll() is not None]:
                job, log, device = active.pop(process)
                free.append(device)
                yield job, log
    finally:
        for process in active:
            process.terminate()
            process.wait()
