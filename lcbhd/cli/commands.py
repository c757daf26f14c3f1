"""The command line: parse, call the function that a notebook would call, print."""

import argparse
import io
import json
import sys
from collections.abc import Sequence
from typing import Any

import lcbhd
from lcbhd.files import printable
from lcbhd.runtime import distributed
from lcbhd.runtime.errors import INSTALL_ALL, UserError

MODEL = (
    "lcbhd-n, lcbhd-s, lcb-net-n, lcb-net-s, hd-bsnet-yolo11n; "
    "yolov8n, yolov8s, yolo11n, each also with -p2; "
    "faster-rcnn, cascade-rcnn, detectors, each also with the prefix hd-bsnet-"
)
RECIPE = (
    "paper (for a GPU; the default), laptop, scenes (default for scenes); "
    "for YOLOs also short; for R-CNNs also ai-tod and visdrone"
)
DATA = "a dataset's folder, its COCO or YAML file, or 'scenes' for generated ones"
NAME = "coco128, nwpu-vhr-10, sirst, visdrone; by hand: ai-tod, dut-anti-uav, widerperson"
WEIGHTS = "a run's weights.safetensors, or its folder"
DEVICE = "cpu, cuda, cuda:N or mps (default: a CUDA GPU if there is one)"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lcbhd", description="Small object detection, by steps.")
    parser.add_argument("--version", action="version", version=f"lcbhd {lcbhd.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Any, about: str, group: Any = commands) -> Any:
        sub = group.add_parser(function.__name__[1:], help=about, description=about)
        sub.set_defaults(function=function)
        return sub.add_argument

    add = command(_lab, "Copy the course to a folder and open it in JupyterLab.")
    add("folder", nargs="?", default="lessons", metavar="DIR", help="default: lessons")
    add("--solutions", action="store_true", help="with the exercises' answers")
    add("--copy-only", action="store_true", help="do not start JupyterLab")

    add = command(_classroom, "Build an nbgrader course folder, with one assignment a lesson.")
    add("folder", metavar="DIR")

    add = command(_train, "Train a detector, then score it on held-out images.")
    add("model", metavar="MODEL", help=MODEL)
    add("--data", required=True, help=DATA)
    add("--out", metavar="DIR", help="default: a new folder in runs/")
    add("--recipe", help=RECIPE)
    for name in ("epochs", "imgsz", "batch", "seed"):
        add(f"--{name}", type=int, metavar="N", help="default: the recipe's")
    add("--init", help="a weights file, coco or imagenet (default: from scratch)")
    add("--resume", action="store_true", help="go on from the last whole epoch")
    add("--device", help=DEVICE)
    add("--set", action="extend", nargs="+", default=[], metavar="KEY=VALUE", dest="pairs",
        help="a switch or recipe setting, such as box_loss=ciou or lr0=0.002")  # fmt: skip

    add = command(_predict, "Draw a model's boxes on images, and write detections.json.")
    add("weights", metavar="WEIGHTS", help=WEIGHTS)
    add("source", metavar="SOURCE", help="an image or a folder")
    add("--out", metavar="DIR", help="default: a new folder in runs/")
    add("--conf", type=float, default=0.25, help="the lowest score drawn (default: 0.25)")
    add("--slice", type=int, metavar="N", help="detect in overlapping squares of N pixels")
    add("--device", help=DEVICE)

    add = command(_eval, "Score a model, or a file of detections.")
    add("--data", required=True, help=DATA)
    add("--weights", help=WEIGHTS)
    add(
        "--pred",
        help="COCO results, such as the detections.json from predict, "
        "or a folder of VisDrone result files",
    )
    add("--split", help="train, tune, val, test or all")
    add(
        "--protocol",
        choices=("coco", "visdrone", "aitod", "ultralytics"),
        help="default: the dataset's",
    )
    add("--device", help=DEVICE)
    add("--json", action="store_true", dest="as_json", help="print every figure as JSON")

    about = "Look at a dataset, or download one."
    data = commands.add_parser("data", help=about, description=about)
    actions = data.add_subparsers(required=True, metavar="ACTION")
    add = command(_show, "Say what was read, and draw box sizes and labelled samples.", actions)
    add("data", metavar="DATA", help=DATA)
    add("--out", metavar="DIR", help="default: a new folder in runs/, or none with --json")
    add("--json", action="store_true", dest="as_json", help="print every figure as JSON")
    add = command(_get, "Download a public dataset to data/, or say how to get it.", actions)
    add("name", metavar="NAME", help=NAME)

    add = command(_reproduce, "Run what one of the papers' tables lacks, then draw it.")
    add("experiment", nargs="?", metavar="EXPERIMENT", help="default: list them")
    add("--scale", choices=("small", "full"), help="small (for a CPU; the default), or the paper's")
    add("--data-root", metavar="DIR", help="the folder that holds the datasets (default: data)")
    add("--out", metavar="DIR", help="for your runs and tables (default: runs/reproduce)")
    add("--rows", action="extend", nargs="+", metavar="ROW", help="run only these")
    add("--seeds", action="extend", nargs="+", metavar="SEED", help="which (usually: 0 1 2)")
    add("--device", help="as for train, or several with commas (default: cpu if small, else cuda)")
    add("--jobs", type=int, metavar="N", help="runs at once (default: one a GPU, or up to 4 cores)")
    add("--fresh", action="store_true", help="leave out the runs that ship with lcbhd")
    add("--set", action="extend", nargs="+", default=[], metavar="KEY=VALUE", dest="pairs",
        help="a setting for every run, such as epochs=20")  # fmt: skip
    add("--draw", action="store_true", help="train nothing; without EXPERIMENT, draw every table")
    add("--dry-run", action="store_true", help="print a train command for each missing run")
    add("--json", action="store_true", dest="as_json", help="print the stored runs as JSON")

    command(_doctor, "Show versions, devices and the scan in use.")
    return parser


def _lab(**options: Any) -> None:
    from lcbhd.course.lab import lab

    lab(**options)


def _classroom(folder: str) -> None:
    from lcbhd.course.classroom import classroom

    classroom(folder)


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


def _train(pairs: list[str], **options: Any) -> None:
    taken = {*_given(options), "out", "recipe", "init", "device", "on_epoch"}
    run = lcbhd.train(**_given(options), **_settings(pairs, taken))
    if distributed.rank():  # of torchrun's processes, the first keeps the files
        return
    from lcbhd.evaluation import describe

    print(_plain(f"{describe(run.metrics)}\nWeights: {run.weights}"))


def _predict(**options: Any) -> None:
    print(f"Images and detections.json: {lcbhd.predict(**options)}")


def _eval(as_json: bool, **options: Any) -> None:
    from lcbhd.evaluation import describe, evaluate

    scores = evaluate(**options)
    print(json.dumps(scores, indent=2) if as_json else _plain(describe(scores)))


def _reproduce(experiment: str | None, dry_run: bool, as_json: bool, **options: Any) -> None:
    experiments, options = lcbhd.experiments, _given(options)
    options["changes"] = _settings(options.pop("pairs"), set())
    for key in {"rows", "seeds"} & options.keys():
        options[key] = " ".join(options[key]).replace(",", " ").split()
    if not all(seed.isdecimal() for seed in options.get("seeds", ())):
        raise UserError("--seeds takes whole numbers from 0, as in  --seeds 0 1 2")
    options["seeds"] = [*map(int, options.get("seeds", ()))]
    where = {key: options[key] for key in {"out", "fresh"} & options.keys()}
    if as_json:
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


def _show(data: str, out: str | None, as_json: bool) -> None:
    summary = lcbhd.data.show(data)
    if as_json:
        figures = {"figures": str(summary.save(out))} if out else {}
        print(json.dumps(summary.facts | figures, indent=2))
    else:
        print(summary, flush=True)
        print(f"Figures: {summary.save(out)}")


def _get(name: str) -> None:
    print(f"Dataset: {lcbhd.data.get(name)}")


def _plain(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def _doctor() -> int:
    from lcbhd.cli.doctor import report

    text, healthy = report()
    print(text)
    return 0 if healthy else 1


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe has no Δ, nor every class's name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return options.pop("function")(**options) or 0
    except (UserError, OSError) as error:
        print(_plain(f"lcbhd: {error}"), file=sys.stderr)
    except ModuleNotFoundError as error:
        print(f"lcbhd: {error.name} is not installed. To add it, {INSTALL_ALL}.", file=sys.stderr)
    except KeyboardInterrupt:
        print("\nlcbhd: stopped. To go on, repeat it; train needs --resume.", file=sys.stderr)
        return 130
    return 1
