"""The models on offer, and the framework that builds each."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from importlib import import_module
from typing import Any

from lcbhd import recipes
from lcbhd.models.switches import OURS, RCNNSwitches, Switches
from lcbhd.runtime.errors import UserError, require_choice
from lcbhd.runtime.settings import updated


@dataclass(frozen=True)
class Framework:
    """All that the rest of the package knows of Ultralytics or of mmdet."""

    package: str  # has the functions that docs/developing.md lists under Layout
    libraries: tuple[str, ...]  # whose versions a run records
    recipe: Callable[[str, str, str | None], tuple[Any, dict[str, Any]]]
    paper_init: str | None = None  # what the paper's models start from


YOLO = Framework("lcbhd.yolo", ("ultralytics",), recipes.for_yolo)
MMDET = Framework("lcbhd.mmdet", ("mmdet", "mmengine"), recipes.for_rcnn, "imagenet")


@dataclass(frozen=True)
class Spec:
    framework: Framework
    base: str  # the framework's network that the model is built on
    switches: Any
    has_p2: bool = True  # a stride-4 level


_LCB_NET = Switches(mamba=True, cbam=True, box_loss="bdl")
FREE_GAINS = {"centred": "on", "iou_power": "2"}  # lcbhd's switches that cost nothing in any YOLO
_LCBHD = updated(Switches(box_loss="ciou+bdl", merge=True), FREE_GAINS, "switch")
_RCNNS = ("faster-rcnn", "cascade-rcnn", "detectors")

MODELS = {
    **{name: Spec(YOLO, name, _LCBHD) for name in OURS},
    **{f"lcb-net-{size}": Spec(YOLO, f"yolov8{size}", _LCB_NET, False) for size in "ns"},
    **{
        base + level: Spec(YOLO, base + level, Switches(), bool(level))
        for base in ("yolov8n", "yolov8s", "yolo11n")
        for level in ("", "-p2")
    },
    **{base: Spec(MMDET, base, RCNNSwitches()) for base in _RCNNS},
}
MODELS |= {
    f"hd-bsnet-{base.removesuffix('-p2')}": replace(
        MODELS[base], switches=replace(MODELS[base].switches, hdpm=True, bsmm=True, pmfm=True)
    )
    for base in ("yolo11n-p2", *_RCNNS)
}


def spec(name: str) -> Spec:
    require_choice("model", name, MODELS)
    return MODELS[name]


def framework(name: str) -> Any:
    """The subpackage that builds, trains and runs this model."""
    return import_module(spec(name).framework.package)


def resolve(
    name: str, switches: Mapping[str, object], builder: Framework | None = None
) -> tuple[str, Any]:
    """The base network and the checked switches. `builder` refuses another framework's model."""
    model = spec(name)
    if builder not in (None, model.framework):
        raise UserError(f"Build {name} with {model.framework.package}.build_model.")
    return model.base, updated(model.switches, switches, "switch").checked(model.base, model.has_p2)


def configure(
    name: str,
    recipe: str,
    settings: Mapping[str, object],
    init: str | None = None,
    protocol: str = "coco",
    overhead: bool = False,
) -> tuple[Any, recipes.TrainingConfig]:
    """A model's switches and its recipe, each with its share of the user's settings.

    `protocol` and `overhead` are the dataset's. No setting is valid with one and not another.
    """
    model = spec(name)
    config, preset = model.framework.recipe(recipe, protocol, init)
    names = asdict(model.switches)
    for key in settings:
        require_choice("setting", key, names | asdict(config))
    _, switches = resolve(name, preset | {k: v for k, v in settings.items() if k in names})
    changes = {key: value for key, value in settings.items() if key not in names}
    return switches, recipes.fitted(config, overhead, switches.recipe_defaults | changes)
