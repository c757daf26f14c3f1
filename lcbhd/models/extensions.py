"""A user's own losses, blocks and stand-ins for parts of the papers' models: docs/extending.md.

Each is registered under a name, and a switch takes that name. Files store only the name and a
description, so opening one imports nothing.
"""

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from lcbhd.models.checksum import code_checksum
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError, require_choice

MODULES = ("context", "hdpm", "bsmm", "pmfm")  # these switches take a factory of modules
PARTS = ("box_loss", "scan", "scan_order", *MODULES)
_RESERVED = {"on", "off", "true", "false", "yes", "no", "t", "f", "y", "n"}  # read as on or off
_registered: dict[str, dict[str, Callable[..., Any]]] = {part: {} for part in PARTS}
_as_registered: dict[tuple[str, str], str] = {}  # the checksum of each, lists and arrays included
_plugins: dict[Path, list[Callable[..., Any]]] = {}  # each file, and what it registered
Records = dict[str, dict[str, Any]]  # by switch


def register_loss(name: str, function: Callable[..., Any]) -> None:
    """Then train with `box_loss=name`. The function returns one loss for each pair of boxes.

    `function(pred, target)` is like `losses.ciou_loss`, with boxes in pixels.
    `function(pred, target, scale_tril)` is like `losses.bdl_loss`, with boxes in grid cells, and
    gives the model a covariance head.
    """
    register_part("box_loss", name, function)


def register_block(name: str, factory: Callable[[int], Any]) -> None:
    """Then train with `context=name`, which puts `factory(channels)` on each level of the pyramid.

    The module maps (batch, channels, height, width) to the same shape.
    """
    register_part("context", name, factory)


def register_part(part: str, name: str, implementation: Callable[..., Any]) -> None:
    """A stand-in for one part of a paper's model. Then train with the switch `part=name`.

    scan: a function with the arguments of `selective_scan`.
    scan_order: a function (height, width) -> the cells' raster indices, one row for each direction.
    hdpm, pmfm: `factory(channels)`, giving a module that is called as `nn.HDPM` or `nn.PMFM` is.
    bsmm: `factory(channels, top_channels)`, giving a module that is called as `nn.BSMM` is.
    Registering a name again replaces it, so a notebook's cell can be run twice.
    """
    from torch import nn

    require_choice("part", part, PARTS)
    if not isinstance(name, str) or not re.fullmatch(r"[a-zA-Z][\w+-]{0,63}", name, re.ASCII):
        raise UserError(f"A name is a letter, then letters, digits, _, + or -; got {name!r}.")
    if (name := name.lower()) in _RESERVED or name in _built_in(part):
        raise UserError(f"{part}={name} already has a meaning. Choose another name.")
    if not callable(implementation):
        raise UserError(f"{name} must be a function or a class; got {implementation!r}.")
    if part in MODULES and isinstance(implementation, nn.Module):
        raise UserError(
            f"Register the class of {name}, or a function that builds it: not a module."
        )
    _registered[part][name] = implementation
    _as_registered[part, name] = code_checksum(implementation, mutable=True)


def load_plugin(file: str | Path) -> None:
    """Run a Python file of the user's for its registrations, as `--plugin FILE.py` does."""
    path = Path(file).expanduser().resolve()
    spec = spec_from_file_location(f"lcbhd_plugin_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise UserError(f"The plugin {file} is not a Python file.")
    before = _everything()
    sys.modules[spec.name] = module = module_from_spec(spec)
    if str(path.parent) not in sys.path:  # as a script can, it may import the files beside it
        sys.path.append(str(path.parent))
    spec.loader.exec_module(module)
    _plugins[path] = _plugins.get(path, []) + [f for f in _everything() if f not in before]


def plugins() -> list[Path]:
    return list(_plugins)


def from_plugins(settings: Mapping[str, object]) -> bool:
    """Whether a new process that loads `plugins()` has every part that these settings name."""
    known = [each for parts in _plugins.values() for each in parts]
    return all(each in known for each in used(settings).values())


def find(part: str, value: object) -> Any:
    """What to call for a switch's value, or None if the value is a built-in one."""
    found = used({part: value}).get(part)
    return partial(_build, f"{part}={value}", found) if found and part in MODULES else found


def used(settings: Mapping[str, object]) -> dict[str, Callable[..., Any]]:
    """The registered parts that these settings name, by switch. An unknown name is refused."""
    found = {}
    for part in (part for part in PARTS if part in settings):
        name = str(settings[part]).strip().lower()
        if name in _registered[part]:
            found[part] = _registered[part][name]
        elif name not in (known := _built_in(part)) and not (
            "on" in known and name in {*_RESERVED, "0", "1"}
        ):
            raise UserError(
                f"Unknown {part} {name!r}. Choose from: {', '.join([*known, *_registered[part]])}. "
                f"For your own, {_advice(part)}."
            )
    return found


def takes_covariance(loss: Callable[..., Any] | None) -> bool:
    """Whether a loss needs a third argument, as `bdl_loss` does."""
    given = inspect.signature(getattr(loss, "forward", loss)).parameters.values() if loss else ()
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in given) > 2


def describe(settings: Mapping[str, object]) -> Records:
    """What a run and its weights record of the registered parts that they use."""
    records: Records = {}
    for part, found in used(settings).items():
        source = getattr(found, "__qualname__", type(found).__qualname__)
        name = str(settings[part]).strip().lower()
        records[part] = {"name": name, "source": source, "checksum": _checksum(part, name)}
        if part == "box_loss":
            records[part]["covariance"] = takes_covariance(found)
    return records


def for_prediction(
    switches: dict[str, Any], records: Mapping[str, Any], file: object
) -> dict[str, Any]:
    """The switches that rebuild a stored network. It needs its blocks, but never its loss."""
    for part, record in records.items():
        if part == "box_loss":
            switches = switches | {part: "bdl" if record.get("covariance") else "ciou"}
        elif (name := record["name"]) not in _registered.get(part, ()):
            raise UserError(
                f"{file} needs {part}={name!r}, which was {record['source']!r} and is not "
                f"registered here. To open it, first {_advice(part)}."
            )
        elif _checksum(part, name) != record["checksum"]:
            progress.note(f"The code of {part}={name} has changed since {file} was trained.")
    return switches


def _checksum(part: str, name: str) -> str:
    """A number that the code reads may have been changed since it was registered."""
    return _as_registered[part, name] + code_checksum(_registered[part][name], mutable=False)


def _built_in(part: str) -> list[str]:
    if part == "box_loss":
        from lcbhd.losses import OVERLAP_LOSSES

        return ["bdl", "ciou+bdl", *OVERLAP_LOSSES]
    usual = {"context": ["none"], "scan": ["default"], "scan_order": ["raster"]}
    return usual.get(part, ["on", "off"])


def _advice(part: str) -> str:
    function = {"box_loss": "loss", "context": "block"}.get(part, "part")
    return f"call lcbhd.register_{function}, or give --plugin FILE.py"


def _everything() -> list[Callable[..., Any]]:
    return [each for parts in _registered.values() for each in parts.values()]


def _build(label: str, factory: Callable[..., Any], *widths: int) -> Any:
    module = factory(*widths)
    if not hasattr(module, "register_forward_hook"):
        raise UserError(f"The factory of {label} must return a torch module; got {module!r}.")
    module.register_forward_hook(partial(_require_same_shape, label))
    return module


def _require_same_shape(label: str, _: Any, inputs: tuple[Any, ...], output: Any) -> None:
    """A map of another size would shift every box without an error."""
    wanted = inputs[-1 if label.startswith("hdpm=") else 0].shape
    if (got := getattr(output, "shape", type(output))) != wanted:
        raise UserError(f"{label} must return a map of its input's shape, {wanted}; got {got}.")
