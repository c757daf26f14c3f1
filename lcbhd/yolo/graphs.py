"""The stock networks that our models are built on, as Ultralytics describes them."""

from typing import Any

from ultralytics.utils import ROOT, YAML


def graph(base: str) -> dict[str, Any]:
    """For a name such as yolov8s or yolo11n-p2."""
    sized, _, p2 = base.partition("-")
    family, scale = sized[:-1], sized[-1]
    # By full path: given a bare name, Ultralytics prefers a file in the working folder.
    folder = ROOT / "cfg/models"
    network = YAML.load(folder / family.removeprefix("yolo") / f"{family}.yaml")
    if p2:
        rows = YAML.load(folder / "v8/yolov8-p2.yaml")["head"]
        network["head"] = [_for_yolo11(*row) for row in rows] if family == "yolo11" else rows
    return network | {"scale": scale}


def _for_yolo11(source: Any, repeats: int, module: str, arguments: list[Any]) -> list[Any]:
    """A row of YOLOv8's neck with a stride-4 level, in YOLO11's blocks. YOLO11 ships with none."""
    if isinstance(source, list):  # YOLO11's backbone has one more layer at its end
        source = [index + (index >= 9) for index in source]
    if module == "C2f":
        return [source, 2, "C3k2", [arguments[0], arguments[0] == 1024]]  # c3k at P5 only
    return [source, repeats, module, arguments]
