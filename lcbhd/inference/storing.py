"""From a model in memory back to the tensors of a weights file.

Loading fuses each BatchNorm into the convolution before it, so a loaded model's own tensors do not
have the stored names. A change to a fused layer is stored by undoing the fusion.
"""

from copy import deepcopy
from dataclasses import is_dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from lcbhd.runtime.errors import UserError

Tensors = dict[str, Tensor]


def storable(model: nn.Module, built: Any, classes: list[str], loaded: Tensors | None) -> Tensors:
    """Tensors with which `built`, a new model of the card's architecture, predicts as `model` does.

    `loaded` is what the model was loaded from, if it was. Whatever is unchanged comes from there.
    """
    now = {key: tensor.detach().cpu() for key, tensor in model.state_dict().items()}
    unfused = _shapes(now) == _shapes(built.state_dict())
    if loaded is None and unfused:
        return now
    if loaded is None or _shapes(loaded) != _shapes(built.state_dict()):
        loaded = {key: tensor.clone() for key, tensor in built.state_dict().items()}
    reference = _frozen(built, loaded, classes) if not unfused else built
    built.load_state_dict(loaded)
    _require_same_layers(model, reference)
    before, tensors = reference.state_dict(), dict(loaded)
    changed = {k: t.to(before[k].dtype) for k, t in now.items() if not _equal(t, before[k])}
    if not changed:
        return tensors
    tensors |= {key: tensor for key, tensor in changed.items() if key in loaded}
    layers = dict(built.named_modules())
    for conv, norm in pairwise(layers):
        fused = isinstance(layers[norm], nn.BatchNorm2d) and f"{norm}.running_var" not in now
        if fused and {f"{conv}.weight", f"{conv}.bias"} & changed.keys():
            weight, bias = (now[f"{conv}.{name}"].float() for name in ("weight", "bias"))
            own = _unfused(weight, bias, layers[conv], layers[norm])
            tensors |= {f"{(conv, norm)[place]}.{name}": t for (place, name), t in own.items()}
    again = tensors if unfused else _frozen(built, tensors, classes).state_dict()
    for key, tensor in now.items():
        if not torch.allclose(again[key].double(), tensor.double(), 1e-4, 1e-5, equal_nan=True):
            raise _refusal(key)
    return tensors


@torch.no_grad()
def _unfused(weight: Tensor, bias: Tensor, conv: Any, norm: Any) -> dict[tuple[int, str], Tensor]:
    """Tensors of the convolution (0) and the BatchNorm (1) that fuse into this weight and bias.

    The BatchNorm keeps its statistics, so that training can go on from the result.
    """
    gain = torch.where(norm.weight.abs() < 1e-6, 1, norm.weight)  # a dead channel may be revived
    scale = gain / (norm.running_var + norm.eps).sqrt()
    shift = (0 if conv.bias is None else conv.bias) - norm.running_mean
    own = {(0, "weight"): weight / scale[:, None, None, None], (1, "weight"): gain}
    own |= {} if conv.bias is None else {(0, "bias"): conv.bias}
    return own | {(1, "bias"): bias - shift * scale}


def _frozen(built: Any, tensors: Tensors, classes: list[str]) -> nn.Module:
    copy = deepcopy(built)
    copy.load_state_dict(tensors)
    copy.freeze(classes)
    return copy


def _require_same_layers(model: nn.Module, reference: nn.Module) -> None:
    ours, theirs = (dict(each.named_modules(remove_duplicate=False)) for each in (model, reference))
    for name in theirs | ours:
        if name not in ours or name not in theirs:
            raise _refusal(name)
        own, usual = _settings(ours[name]), _settings(theirs[name])
        if any(own.get(key) != value for key, value in usual.items()):
            raise _refusal(name or "the model's settings")
    shapes = (_shapes(each.state_dict()).items() for each in (model, reference))
    for key, _ in sorted(next(shapes) ^ next(shapes)):
        raise _refusal(key)


def _settings(layer: nn.Module) -> dict[str, Any]:
    """What a layer computes with, apart from its tensors."""
    plain = {
        key: value
        for key, value in vars(layer).items()
        if isinstance(value, int | float | str) or is_dataclass(value) or key == "test_cfg"
    }
    forward = getattr(layer.forward, "__func__", layer.forward)
    return plain | {"training": None, "type": (type(layer), layer.extra_repr(), forward)}


def _shapes(tensors: Tensors) -> dict[str, torch.Size]:
    return {key: tensor.shape for key, tensor in tensors.items()}


def _equal(tensor: Tensor, other: Tensor) -> bool:
    return torch.equal(tensor.to(other.dtype), other)


def _refusal(name: str) -> UserError:
    return UserError(
        f"Cannot save the model, because of a change to {name}. A weights file holds only the "
        "values of tensors, for the architecture that its card names. Undo the change, or train "
        "the new architecture with a switch or with lcbhd.register_block."
    )
