"""The command line: parse, call the function that a notebook would call, print."""

import argparse
import json
import sys
from collections.abc import Sequence
from typing import Any

import lcbhd
from lcbhd.errors import INSTALL_ALL, UserError

MODEL = "lcb-net-n, lcb-net-s, hd-bsnet-yolo11n; or yolov8n, yolov8s, yolo11n, each also with -p2"
DATA = "a dataset's folder or YAML file, or 'scenes' for generated ones"
WEIGHTS = "a run's weights.safetensors, or its folder"
DEVICE = "cpu, cuda, cuda:N or mps (default: a CUDA GPU if there is one)"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lcbhd", description="Small object detection, by steps.")
    parser.add_argument("--version", action="version", version=f"lcbhd {lcbhd.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Any, about: str) -> Any:
        sub = commands.add_parser(function.__name__[1:], help=about, description=about)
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
    add("--recipe", help="paper (for a GPU; the default), laptop, or scenes (default for scenes)")
    for name in ("epochs", "imgsz", "batch", "seed"):
        add(f"--{name}", type=int, metavar="N", help="default: the recipe's")
    add("--init", help="a weights file, or coco (default: from scratch)")
    add("--resume", action="store_true", help="go on from the last whole epoch")
    add("--device", help=DEVICE)
    add("--set", action="extend", nargs="+", default=[], metavar="KEY=VALUE", dest="pairs",
        help="a switch or recipe setting, such as box_loss=ciou or lr0=0.002")  # fmt: skip

    add = command(_predict, "Draw a model's boxes on pictures, and write detections.json.")
    add("weights", metavar="WEIGHTS", help=WEIGHTS)
    add("source", metavar="SOURCE", help="a picture or a folder")
    add("--out", metavar="DIR", help="default: a new folder in runs/")
    add("--conf", type=float, default=0.25, help="the lowest score drawn (default: 0.25)")
    add("--device", help=DEVICE)

    add = command(_eval, "Score a model, or a file of detections.")
    add("--data", required=True, help=DATA)
    add("--weights", help=WEIGHTS)
    add("--pred", help="COCO results, such as the detections.json from predict")
    add("--split", help="train, tune, val, test or all")
    add("--protocol", default="coco", help="coco")
    add("--device", help=DEVICE)
    add("--json", action="store_true", dest="as_json", help="print every figure as JSON")

    command(_doctor, "Show versions, devices and the scan in use.")
    return parser


def _lab(**options: Any) -> None:
    from lcbhd.course.lab import lab

    lab(**options)


def _classroom(folder: str) -> None:
    from lcbhd.course.classroom import classroom

    classroom(folder)


def _train(pairs: list[str], **options: Any) -> None:
    settings = {key: value for key, value in options.items() if value is not None}
    for pair in pairs:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise UserError(f"--set takes KEY=VALUE; got {pair!r}.")
        if key in {*settings, "out", "recipe", "init", "device", "on_epoch"}:
            raise UserError(f"{key} is given twice, or has an option of its own. See --help.")
        settings[key] = value
    run = lcbhd.train(**settings)
    from lcbhd.evaluation import describe

    print(f"{describe(run.metrics)}\nWeights: {run.weights}")


def _predict(**options: Any) -> None:
    print(f"Pictures and detections.json: {lcbhd.predict(**options)}")


def _eval(as_json: bool, **options: Any) -> None:
    from lcbhd.evaluation import describe, evaluate

    scores = evaluate(**options)
    print(json.dumps(scores, indent=2) if as_json else describe(scores))


def _doctor() -> int:
    from lcbhd.doctor import report

    text, healthy = report()
    print(text)
    return 0 if healthy else 1


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    try:
        return options.pop("function")(**options) or 0
    except (UserError, OSError) as error:
        print(f"lcbhd: {error}", file=sys.stderr)
    except ModuleNotFoundError as error:
        print(f"lcbhd: {error.name} is not installed. To add it, {INSTALL_ALL}.", file=sys.stderr)
    except KeyboardInterrupt:
        print("\nlcbhd: stopped. A training run goes on with --resume.", file=sys.stderr)
        return 130
    return 1
