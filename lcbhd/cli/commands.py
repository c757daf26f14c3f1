"""Each command calls the function that a notebook would call, and prints its result."""

import json
import sys
from pathlib import Path
from typing import Any

import lcbhd
from lcbhd.files import new_folder, printable, require_empty
from lcbhd.runtime import distributed
from lcbhd.runtime.errors import UserError


def lab(**options: Any) -> None:
    from lcbhd.course import lab

    lab.lab(**options)


def classroom(folder: str) -> None:
    from lcbhd.course import classroom

    classroom.classroom(folder)


def check(**options: Any) -> int:
    from lcbhd.course.self_check import check_file

    report, complete = check_file(**options)
    print(plain(report))
    return 0 if complete else 1


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _settings(pairs: list[str], taken: set[str]) -> dict[str, str]:
    settings: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise UserError(f"--set takes KEY=VALUE; got {pair!r}.")
        if key in {*settings, *taken}:
            raise UserError(f"{key} is given twice, or has an option of its own. See --help.")
        settings[key] = value
    return settings


def train(pairs: list[str], **options: Any) -> None:
    taken = {
        *_given(options),
        "model",
        "minutes",
        "out",
        "recipe",
        "init",
        "device",
        "format",
        "classes",
        "single_class",
        "on_epoch",
    }
    run = lcbhd.train(**_given(options), **_settings(pairs, taken))
    if distributed.rank():  # of torchrun's processes, the first keeps the files
        return
    from lcbhd.evaluation import describe

    print(plain(f"{describe(run.metrics)}\nWeights: {run.weights}"))
    if run.report.exists():
        print(plain(f"Report: {run.report}"))


def predict(**options: Any) -> None:
    print(f"Drawings and detections.json: {lcbhd.predict(**options)}")


def evaluate(as_json: bool, **options: Any) -> None:
    from lcbhd.evaluation import describe

    scores = lcbhd.evaluate(**options)
    print(json.dumps(scores, indent=2) if as_json else plain(describe(scores)))


def _require_free(out: str | None) -> None:
    """Now, and not after the detecting."""
    if out is not None:
        require_empty(Path(out).expanduser())


def explain(out: str | None, zoom: list[int] | None, **options: Any) -> None:
    _require_free(out)
    made = lcbhd.explain(**options)
    print(plain(f"Heat maps of {', '.join(made.stages)}: {made.save(out, zoom)}"))


def side_by_side(out: str | None, **options: Any) -> None:
    _require_free(out)
    figure = lcbhd.side_by_side(**options)
    print(f"Figure: {figure.save(new_folder(out, 'side-by-side') / 'side-by-side.png')}")


def export(**options: Any) -> None:
    print(f"ONNX file: {lcbhd.export(**options)}")


def report(out: str | None, **options: Any) -> None:
    from lcbhd.reports.summary import sentences

    _require_free(out)
    made = lcbhd.report(**options)
    for run in made.runs:
        print(plain(f"{run.name}: {' '.join(sentences(run))}"))
    print(f"Report: {made.save(new_folder(out, 'report') / 'report.html')}")


def reproduce(experiment: str | None, dry_run: bool, as_json: bool, **options: Any) -> None:
    experiments, options = lcbhd.experiments, _given(options)
    options["changes"] = _settings(options.pop("pairs"), set())
    for key in {"rows", "seeds"} & options.keys():
        options[key] = " ".join(options[key]).replace(",", " ").split()
    if not all(seed.isdecimal() for seed in options.get("seeds", ())):
        raise UserError("--seeds takes whole numbers from 0, as in  --seeds 0 1 2")
    options["seeds"] = [*map(int, options.get("seeds", ()))]
    where = {key: options[key] for key in {"out", "fresh"} & options.keys()}
    if experiment in experiments.listing.FIGURES:
        print(experiments.listing.describe_figure(experiment))
    elif experiment == "claims":
        print(experiments.verdicts(**where), end="")
    elif as_json:
        runs = experiments.stored_runs(experiment, options.get("scale"), **where)
        print(json.dumps(runs, indent=1))
    elif dry_run and experiment:
        options = {key: value for key, value in options.items() if key not in ("jobs", "draw")}
        sys.stdout.writelines(f"{line}\n" for line in experiments.commands(experiment, **options))
    elif experiment:
        print(experiments.reproduce(experiment, **options), end="")
    elif dry_run or any(options.get(key) for key in ("rows", "seeds", "jobs", "device")):
        raise UserError(f"Name an experiment: {', '.join(experiments.EXPERIMENTS)}.")
    elif options["draw"]:
        for name, scale in experiments.tables_of(None, options.pop("scale", None)):
            experiments.reproduce(name, scale, **options)
    else:
        print(experiments.overview(**where))


def show(data: str, format: str | None, out: str | None, as_json: bool) -> None:
    summary = lcbhd.data.show(data, format)
    if as_json:
        figures = {"figures": str(summary.save(out))} if out else {}
        print(json.dumps(summary.facts | figures, indent=2))
    else:
        print(summary, flush=True)
        print(f"Figures: {summary.save(out)}")


def get(name: str) -> None:
    print(f"Dataset: {lcbhd.data.get(name)}")


def plain(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def doctor() -> int:
    from lcbhd.cli.doctor import report

    text, healthy = report()
    print(text)
    return 0 if healthy else 1
