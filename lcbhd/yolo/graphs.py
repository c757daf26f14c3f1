"""The networks that our models are built on, in Ultralytics' notation."""

from typing import Any

from ultralytics.utils import ROOT, YAML

from lcbhd.models.switches import OURS

# lcbhd's levels, by stride: the width and depth of the backbone's stage, and the neck's width.
_LEVELS = {4: (192, 3, 256), 8: (384, 9, 384), 16: (512, 9, 512), 32: (512, 3, 512)}


def graph(base: str, strides: str = "own") -> dict[str, Any]:
    """For a name such as yolov8s or yolo11n-p2. `strides` is the switch of that name."""
    if base in OURS:
        finest, coarsest = (4, 16) if strides == "own" else map(int, strides.split("-"))
        return _ours(graph(f"yolov8{base[-1]}"), finest, coarsest)
    sized, _, p2 = base.partition("-")
    family, scale = sized[:-1], sized[-1]
    # By full path: given a bare name, Ultralytics prefers a file in the working folder.
    folder = ROOT / "cfg/models"
    network = YAML.load(folder / family.removeprefix("yolo") / f"{family}.yaml")
    if p2:
        rows = YAML.load(folder / "v8/yolov8-p2.yaml")["head"]
        network["head"] = [_for_yolo11(*row) for row in rows] if family == "yolo11" else rows
    return network | {"scale": scale}


def _ours(network: dict[str, Any], finest: int, coarsest: int) -> dict[str, Any]:
    """YOLOv8 with levels at these strides and between them, and wider and deeper at the fine ones.

    Small objects have little use for the stride-32 level, which holds most of YOLOv8's weights.
    Size n has at most 128 channels, so none of its layers is too wide for Muon.
    """
    rows, latest = network["backbone"][:1], {}  # by stride, the layer that last made that map
    for stride, (width, depth, _) in _LEVELS.items():
        if stride <= coarsest:
            rows += [[-1, 1, "Conv", [width, 3, 2]], [-1, depth, "C2f", [width, True]]]
            rows += [[-1, 1, "SPPF", [width, 5]]] * (stride == coarsest)
            latest[stride] = len(rows) - 1
    end, strides = len(rows), [stride for stride in latest if stride >= finest]
    down = [(stride, ["nn.Upsample", [None, 2, "nearest"]]) for stride in strides[-2::-1]]
    up = [(stride, ["Conv", [_LEVELS[stride // 2][2], 3, 2]]) for stride in strides[1:]]
    for stride, step in down + up:
        rows += [[-1, 1, *step], [[-1, latest[stride]], 1, "Concat", [1]]]
        rows += [[-1, 3, "C2f", [_LEVELS[stride][2]]]]
        latest[stride] = len(rows) - 1
    rows += [[[latest[stride] for stride in strides], 1, "Detect", ["nc"]]]
    return network | {"backbone": rows[:end], "head": rows[end:]}


def _for_yolo11(source: Any, repeats: int, module: str, arguments: list[Any]) -> list[Any]:
    """A row of YOLOv8's neck with a stride-4 level, in YOLO11's blocks. YOLO11 ships with none."""
    if isinstance(source, list):  # YOLO11's backbone has one more layer at its end
        source = [index + (index >= 9) for index in source]
    if module == "C2f":
        return [source, 2, "C3k2", [arguments[0], arguments[0] == 1024]]  # c3k at P5 only
    return [source, repeats, module, arguments]
