"""The three compiled operators that the R-CNNs need, from torchvision, where mmcv has none."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from typing import Any, NoReturn

from torch import Tensor
from torchvision import ops

from lcbhd.runtime.errors import UserError


def supply() -> None:
    if find_spec("mmcv._ext") is not None:
        return
    extension = sys.modules["mmcv._ext"] = module_from_spec(ModuleSpec("mmcv._ext", None))
    vars(extension).update(__getattr__=_absent, nms=_nms)
    # mmcv's own wrappers of these two call kernels that work in place, so they go whole.
    vars(import_module("mmcv.ops.roi_align"))["roi_align"] = _roi_align
    vars(import_module("mmcv.ops.saconv"))["deform_conv2d"] = _deform_conv2d


def _absent(name: str) -> Callable[..., NoReturn]:
    """On import, mmcv checks that each of its operators exists."""
    if name.startswith("__"):
        raise AttributeError(name)
    return lambda *_, **__: _refuse(name)


def _refuse(what: str) -> NoReturn:
    raise UserError(f"mmcv's {what} needs a compiled mmcv 2.1.0 in place of mmcv-lite.")


def _nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    if offset:
        _refuse("nms with an offset")
    return ops.nms(boxes.float(), scores.float(), iou_threshold)


def _roi_align(
    x: Tensor, rois: Tensor, size: Any, scale: float, samples: int, mode: str, aligned: bool
) -> Tensor:
    if mode != "avg":
        _refuse(f"roi_align with {mode} pooling")
    return ops.roi_align(x, rois, size, scale, samples, aligned)


def _deform_conv2d(x: Tensor, offset: Tensor, weight: Tensor, *geometry: Any) -> Tensor:
    if offset.is_cpu and not offset.isfinite().all():  # torchvision would crash the process
        raise UserError("A deformable convolution's offsets are not finite. Try a lower lr0.")
    stride, padding, dilation, *_ = geometry  # the groups follow from the shapes
    return ops.deform_conv2d(x, offset, weight, None, stride, padding, dilation)
