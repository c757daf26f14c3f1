"""The networks that our models are built on, in Ultralytics' notation."""

from typing import Any

from ultralytics.utils import ROOT, YAML

from lcbhd.models.registry import OURS


def graph(base: str) -> dict[str, Any]:
    """For a name such as yolov8s or yolo11n-p2."""
    if base in OURS:
        return _finer(graph(f"yolov8{base[-1]}"))
    sized, _, p2 = base.partition("-")
    family, scale = sized[:-1], sized[-1]
    # By full path: given a bare name, Ultralytics prefers a file in the working folder.
    folder = ROOT / "cfg/models"
    network = YAML.load(folder / family.removeprefix("yolo") / f"{family}.yaml")
    if p2:
        rows = YAML.load(folder / "v8/yolov8-p2.yaml")["head"]
        network["head"] = [_for_yolo11(*row) for row in rows] if family == "yolo11" else rows
    return network | {"scale": scale}


def _finer(network: dict[str, Any]) -> dict[str, Any]:
    """YOLOv8 with a stride-4 level in place of its stride-32 one, and wider and deeper below that.

    Small objects have little use for the coarsest level, which holds most of YOLOv8's weights.
    Size n has at most 128 channels, so none of its layers is too wide for Muon.
    """

    def stage(width: int, depth: int) -> list[list[Any]]:
        return [[-1, 1, "Conv", [width, 3, 2]], [-1, depth, "C2f", [width, True]]]

    def join(step: list[Any], source: int, width: int) -> list[list[Any]]:
        return [[-1, 1, *step], [[-1, source], 1, "Concat", [1]], [-1, 3, "C2f", [width]]]

    up = ["nn.Upsample", [None, 2, "nearest"]]
    network["backbone"][1:] = [
        *stage(192, 3),  # ends at layer 2
        *stage(384, 9),  # 4
        *stage(512, 9),
        [-1, 1, "SPPF", [512, 5]],  # 7
    ]
    network["head"] = [
        *join(up, 4, 384),  # 10
        *join(up, 2, 256),  # 13: P2
        *join(["Conv", [256, 3, 2]], 10, 384),  # 16: P3
        *join(["Conv", [384, 3, 2]], 7, 512),  # 19: P4
        [[13, 16, 19], 1, "Detect", ["nc"]],
    ]
    return network


def _for_yolo11(source: Any, repeats: int, module: str, arguments: list[Any]) -> list[Any]:
    """A row of YOLOv8's neck with a stride-4 level, in YOLO11's blocks. YOLO11 ships with none."""
    if isinstance(source, list):  # YOLO11's backbone has one more layer at its end
        source = [index + (index >= 9) for index in source]
    if module == "C2f":
        return [source, 2, "C3k2", [arguments[0], arguments[0] == 1024]]  # c3k at P5 only
    return [source, repeats, module, arguments]
