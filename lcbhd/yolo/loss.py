"""YOLOv8's loss with another box term. The class loss and DFL stay as they are."""

from copy import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor
from ultralytics.utils.loss import v8DetectionLoss
from ultralytics.utils.ops import xyxy2xywh

from lcbhd.losses import OVERLAP_LOSSES, bdl_loss, to_scale_tril
from lcbhd.recipes import BDL_GAIN, Recipe


class DetectionLoss(v8DetectionLoss):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.box_loss = model.switches.box_loss
        self.assigner.beta = model.switches.iou_power

    def loss(self, preds: dict[str, Any], batch: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
        """In float32. In bfloat16, a box past x = 512 could only lie on every fourth pixel."""
        wide = {key: value.float() for key, value in preds.items() if key != "feats"}
        with torch.autocast(self.device.type, enabled=False):
            return self._loss(wide | {"feats": [x.float() for x in preds["feats"]]}, batch)

    def _loss(self, preds: dict[str, Any], batch: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
        if self.box_loss == "ciou":  # the baseline is Ultralytics', to the last bit
            return super().loss(preds, batch)
        # The stock box term never sees the covariance. A copy carries it, so that this object,
        # which the model keeps, holds on to no part of a graph.
        this_step = copy(self)
        this_step.bbox_loss = partial(self._box_terms, preds.get("spread"))
        return v8DetectionLoss.loss(this_step, preds, batch)

    def _box_terms(self, spread: Any, *arguments: Tensor) -> tuple[Tensor, Tensor]:
        """(box loss, DFL), from the arguments of Ultralytics' BboxLoss."""
        _, pred, _, target, scores, scores_sum, assigned, _, stride = arguments
        pred, target = (xyxy2xywh(boxes[assigned]) for boxes in (pred, target))
        if self.box_loss == "bdl":  # in cells of each box's own level
            each = bdl_loss(pred, target, to_scale_tril(spread.mT[assigned]))
        elif self.box_loss == "ciou+bdl":  # CIoU places the box, and BDL only learns its error
            error = bdl_loss(pred.detach(), target, to_scale_tril(spread.mT[assigned]))
            each = OVERLAP_LOSSES["ciou"](pred, target) + error * BDL_GAIN / Recipe.box
        else:  # in pixels, which NWD needs and the others ignore
            pixels = stride.expand(len(assigned), -1, -1)[assigned]
            each = OVERLAP_LOSSES[self.box_loss](pred * pixels, target * pixels)
        weighted = (each * scores[assigned].sum(-1)).sum() / scores_sum
        return weighted, self.bbox_loss(*arguments)[1]
