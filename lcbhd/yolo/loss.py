"""YOLOv8's loss with another box term. The class loss and DFL stay as they are."""

from copy import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor
from ultralytics.utils.loss import v8DetectionLoss
from ultralytics.utils.ops import xyxy2xywh

from lcbhd.losses import OVERLAP_LOSSES, bdl_loss, ciou_loss, to_scale_tril
from lcbhd.recipes import BDL_GAIN, Recipe
from lcbhd.runtime.errors import UserError


class DetectionLoss(v8DetectionLoss):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.box_loss, self.likelihood = model.switches.box_loss, model.switches.likelihood
        ours = OVERLAP_LOSSES | {"bdl": bdl_loss, "ciou+bdl": ciou_loss}
        self.function: Any = model.switches.part("box_loss") or ours[self.box_loss]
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
        if self.likelihood:  # in cells of each box's own level
            each = self.function(pred, target, to_scale_tril(spread.mT[assigned]))
        elif self.box_loss == "ciou+bdl":  # CIoU places the box, and BDL only learns its error
            error = bdl_loss(pred.detach(), target, to_scale_tril(spread.mT[assigned]))
            each = self.function(pred, target) + error * BDL_GAIN / Recipe.box
        else:  # in pixels, which NWD needs and the others ignore
            pixels = stride.expand(len(assigned), -1, -1)[assigned]
            each = self.function(pred * pixels, target * pixels)
        if (shape := getattr(each, "shape", type(each))) != (len(pred),):  # a mean would broadcast
            raise UserError(
                f"box_loss={self.box_loss} must return one value for each pair of boxes, "
                f"shape ({len(pred)},); got {shape}."
            )
        if pred.requires_grad and not each.requires_grad:
            raise UserError(f"box_loss={self.box_loss} has no gradient. Use torch's operations.")
        weighted = (each * scores[assigned].sum(-1)).sum() / scores_sum
        return weighted, self.bbox_loss(*arguments)[1]
