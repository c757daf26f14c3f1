"""Each command's arguments. Lists of choices come from the registries."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

import lcbhd
from lcbhd.cli import commands

Add = Callable[..., Any]  # a parser's `add_argument`
WEIGHTS = "a run's folder or weights file, or the shipped lcb-net-n or hd-bsnet-yolo11n"
DEVICE = "cpu, cuda, cuda:N or mps (default: a CUDA GPU if there is one)"
JSON = {"action": "store_true", "dest": "as_json"}
VIEWS: dict[str, Any] = {"type": int, "choices": (1, 2, 4, 8)}
VIEWS["help"] = "mirrored and turned views to average; 1 is fastest (default: as the weights say)"
LIST = {"action": "extend", "nargs": "+"}
CLASSES = LIST | {"metavar": "NAME"}
SINGLE = {"nargs": "?", "const": "object", "metavar": "NAME"}
OUT = {"metavar": "DIR", "help": "default: a new folder in runs/"}
SET = LIST | {"default": [], "metavar": "KEY=VALUE", "dest": "pairs"}
PLUGIN: dict[str, Any] = {"action": "append", "default": [], "metavar": "FILE.py"}
PLUGIN["help"] = "run this file first, for the losses and blocks that it registers"


def parse(words: Sequence[str]) -> dict[str, Any]:
    parser = argparse.ArgumentParser(prog="lcbhd", description="Small object detection, by steps.")
    parser.add_argument("--version", action="version", version=f"lcbhd {lcbhd.__version__}")
    parser.add_argument("--plugin", dest="first_plugins", **PLUGIN)
    groups = {"": parser.add_subparsers(required=True, metavar="COMMAND")}
    for path, (function, arguments, about) in _COMMANDS.items():
        group, _, name = path.rpartition(" ")
        command = groups[group].add_parser(name, help=about, description=about)
        if function is None:
            groups[name] = command.add_subparsers(required=True, metavar="ACTION")
            continue
        command.set_defaults(function=function)
        if arguments and name in words:  # so that `lcbhd --help` waits for no registry
            arguments(command.add_argument)
        command.add_argument("--plugin", dest="plugins", **PLUGIN)
    return vars(parser.parse_args(words))


def _data(add: Add, name: str, **options: Any) -> None:
    from lcbhd.data.formats import FORMATS

    add(
        name,
        help="a dataset's folder, zip or label file, or 'scenes' for generated ones",
        **options,
    )
    add("--format", choices=FORMATS, metavar="NAME", help=f"of the labels: {', '.join(FORMATS)}")


def _options(add: Add) -> None:
    """Of `Detector.load`, but for `conf` and `classes`, whose meaning depends on the command."""
    add("--iou", type=float, help="NMS drops a box that overlaps a better one by more than this")
    add("--imgsz", type=int, metavar="N", help="resize to this long side (default: as in training)")
    add("--views", **VIEWS)


def _lab(add: Add) -> None:
    add("folder", nargs="?", default="lessons", metavar="DIR", help="default: lessons")
    add("--solutions", action="store_true", help="with the exercises' answers")
    add("--copy-only", action="store_true", help="do not start JupyterLab")


def _classroom(add: Add) -> None:
    add("folder", metavar="DIR")


def _check(add: Add) -> None:
    add("file", metavar="FILE.ipynb", help="your lesson or assignment, saved")
    add("--against", metavar="FILE", help="your lecturer's blank, if it has extra exercises")
    add("--timeout", type=int, default=30, metavar="N", help="seconds a cell (default: 30)")


def _train(add: Add) -> None:
    from lcbhd.models import MODELS
    from lcbhd.recipes import RCNN_RECIPES, RECIPES

    add("model", nargs="?", metavar="MODEL", help=f"{', '.join(MODELS)} (default: one of ours)")
    _data(add, "--data", required=True)
    add("--classes", **CLASSES, help="train on these classes only")
    add("--single-class", **SINGLE, help="merge the classes into one (default name: object)")
    add("--minutes", type=float, metavar="M", help="how long the auto recipe trains (default: 10)")
    add("--out", **OUT)
    recipes = f"for YOLOs, {', '.join(RECIPES)}; for R-CNNs, paper, {', '.join(RCNN_RECIPES)}"
    add("--recipe", help=f"{recipes} (default: auto; paper for a named model on a GPU)")
    for name in ("epochs", "imgsz", "batch", "seed"):
        add(f"--{name}", type=int, metavar="N", help="default: the recipe's")
    add("--init", help="a weights file, imagenet, coco or scratch (default: said in the output)")
    add("--trust-pickle", action="store_true", help="let --init be a .pt file, which can run code")
    add("--resume", action="store_true", help="go on from the last whole epoch")
    add("--device", help=DEVICE)
    add("--set", **SET, help="a switch or recipe setting, such as box_loss=ciou or lr0=0.002")


def _predict(add: Add) -> None:
    add("weights", metavar="WEIGHTS", help=WEIGHTS)
    add("source", nargs="+", metavar="SOURCE", help="images, folders of images, or one video")
    add("--out", **OUT)
    add("--conf", type=float, default=0.25, help="the lowest score drawn (default: 0.25)")
    add("--slice", type=int, metavar="N", help="tiles of N pixels (default: as the weights need)")
    add("--classes", **CLASSES, help="keep these classes only")
    add("--format", **LIST, default=[], choices=("visdrone", "yolo"), help="also write such files")
    _options(add)
    add("--device", help=DEVICE)


def _evaluate(add: Add) -> None:
    from lcbhd.metrics import PROTOCOLS

    _data(add, "--data", required=True)
    add("--weights", help=WEIGHTS)
    add("--pred", help="COCO results, such as predict's, or a folder of VisDrone result files")
    add("--split", help="train, tune, val, test or all")
    add("--protocol", choices=PROTOCOLS, help="default: the dataset's")
    add("--conf", type=float, help="leave out lower scores, which lowers AP (default: 0.001)")
    add("--classes", **CLASSES, help="score these classes only")
    add("--single-class", **SINGLE, help="with --pred: merge the labels' classes, as train did")
    _options(add)
    add("--device", help=DEVICE)
    add("--json", **JSON, help="print every figure as JSON")


def _report(add: Add) -> None:
    add("weights", nargs="+", metavar="WEIGHTS", help=f"{WEIGHTS}; several are compared")
    _data(add, "--data")
    add("--split", help="train, tune, val, test or all (default: the test set)")
    add("--out", **OUT)
    add("--device", help=DEVICE)


def _explain(add: Add) -> None:
    add("weights", nargs="+", metavar="WEIGHTS", help=f"{WEIGHTS}; several are drawn side by side")
    add("image", metavar="IMAGE")
    add("--stages", **LIST, metavar="NAME", help="such as p3, or a layer's name (default: all)")
    add("--at", type=float, nargs=2, metavar=("X", "Y"), help="the point whose reach is drawn")
    add("--zoom", type=int, nargs=4, metavar=("LEFT", "TOP", "RIGHT", "BOTTOM"), help="show this")
    add("--out", **OUT)
    add("--device", help=DEVICE)


def _side_by_side(add: Add) -> None:
    add("weights", nargs="+", metavar="WEIGHTS", help=WEIGHTS)
    _data(add, "--data")
    add("--images", **LIST, metavar="IMAGE", help="names in the dataset, or files without --data")
    add("--conf", type=float, default=0.25, help="the lowest score drawn (default: 0.25)")
    add("--out", **OUT)
    add("--device", help=DEVICE)


def _export(add: Add) -> None:
    add("weights", metavar="WEIGHTS", help=WEIGHTS)
    add("--out", metavar="FILE.onnx", help="default: beside the weights")
    add("--conf", type=float, help="the lowest score that it returns (default: 0.001)")
    add("--classes", **CLASSES, help="keep these classes only")
    _options(add)


def _show(add: Add) -> None:
    _data(add, "data", metavar="DATA")
    add("--out", metavar="DIR", help="default: a new folder in runs/, or none with --json")
    add("--json", **JSON, help="print every figure as JSON")


def _get(add: Add) -> None:
    from lcbhd.data.downloads import BY_HAND, DOWNLOADS
    from lcbhd.data.hit_uav import NAMES

    add(
        "name",
        metavar="NAME",
        help=f"{', '.join([*NAMES, *DOWNLOADS])}; by hand: {', '.join(BY_HAND)}",
    )


def _reproduce(add: Add) -> None:
    from lcbhd.experiments.design import SCALES

    add("experiment", nargs="?", metavar="EXPERIMENT", help="default: list them")
    add("--scale", choices=SCALES, help="minutes (the default) or hours of a CPU, or the paper's")
    add("--data-root", metavar="DIR", help="the folder that holds the datasets (default: data)")
    add("--out", metavar="DIR", help="for your runs and tables (default: runs/reproduce)")
    add("--rows", **LIST, metavar="ROW", help="run only these")
    add("--seeds", **LIST, metavar="SEED", help="which (usually: 0 1 2)")
    add("--device", help="as for train, or several with commas (default: cuda if full, else cpu)")
    add("--jobs", type=int, metavar="N", help="runs at once (default: one a GPU, or up to 4 cores)")
    add("--fresh", action="store_true", help="leave out the runs that ship with lcbhd")
    add("--set", **SET, help="a setting for every run, such as epochs=20")
    add("--draw", action="store_true", help="train nothing; without EXPERIMENT, draw every table")
    add("--dry-run", action="store_true", help="print a train command for each missing run")
    add("--json", **JSON, help="print the stored runs as JSON")


_COMMANDS: dict[str, tuple[Any, Any, str]] = {
    "lab": (commands.lab, _lab, "Copy the course to a folder and open it in JupyterLab."),
    "check": (commands.check, _check, "Grade your own notebook, before you hand it in."),
    "classroom": (commands.classroom, _classroom, "Build an nbgrader course of the lessons."),
    "train": (commands.train, _train, "Train a detector, then score it on the test set."),
    "predict": (commands.predict, _predict, "Draw a model's boxes, and write detections.json."),
    "eval": (commands.evaluate, _evaluate, "Score a model, or a file of detections."),
    "report": (commands.report, _report, "Show where a model goes wrong, on one page."),
    "explain": (commands.explain, _explain, "Draw heat maps of a model's stages over an image."),
    "side-by-side": (commands.side_by_side, _side_by_side, "Draw models' boxes beside the labels."),
    "export": (commands.export, _export, "Write a YOLO as an ONNX file."),
    "data": (None, None, "Look at a dataset, or download one."),
    "data show": (commands.show, _show, "Say what was read, and draw box sizes and samples."),
    "data get": (commands.get, _get, "Download a public dataset to data/, or say how to get it."),
    "reproduce": (commands.reproduce, _reproduce, "Run what a paper's table lacks, and draw it."),
    "doctor": (commands.doctor, None, "Show versions, devices and the scan in use."),
}
