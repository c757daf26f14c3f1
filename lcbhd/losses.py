"""Box losses: LCB-Net's BDL, and the overlap losses it is compared with. Lessons 05 and 06.

Boxes are (..., 4) as (centre x, centre y, width, height), in any one unit. Every loss returns one
value for each pair of boxes, computed in float32 or wider.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision import ops

EPS = 1e-7
MIN_SCALE = 0.05  # without a floor, eq. 24 falls without bound as Σ shrinks


def bdl_loss(pred: Tensor, target: Tensor, scale_tril: Tensor) -> Tensor:
    """The box distribution loss, eq. 24: -ln N(pred | target, Σ), with Σ = L Lᵀ.

    `scale_tril` is L, (..., 4, 4), lower triangular with a positive diagonal.
    A density can exceed 1, so the loss can be negative.
    """
    pred, target, scale_tril = _widen(pred, target, scale_tril)
    residual = (pred - target).unsqueeze(-1)
    # rᵀ Σ⁻¹ r = ‖L⁻¹ r‖², and ½ ln|Σ| = Σᵢ ln Lᵢᵢ: no inverse and no determinant.
    whitened = torch.linalg.solve_triangular(scale_tril, residual, upper=False)
    half_log_det = scale_tril.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    return whitened.square().sum((-2, -1)) / 2 + half_log_det + 2 * math.log(2 * math.pi)


def to_scale_tril(raw: Tensor) -> Tensor:
    """Any ten numbers (..., 10) -> a valid L (..., 4, 4). Zeros give the identity.

    The paper lets the network output Σ itself, which need not be positive definite; L Lᵀ is.
    The first four numbers make the diagonal, and the other six lie below it, row by row.
    """
    (raw,) = _widen(raw)
    offset = math.log(math.expm1(1 - MIN_SCALE))  # softplus(offset) + MIN_SCALE = 1
    scale_tril = torch.diag_embed(F.softplus(raw[..., :4] + offset) + MIN_SCALE)
    scale_tril[..., [1, 2, 2, 3, 3, 3], [0, 0, 1, 0, 1, 2]] = raw[..., 4:]
    return scale_tril


def iou_loss(pred: Tensor, target: Tensor) -> Tensor:
    """1 - intersection / union. Flat, with no gradient, once the boxes are apart."""
    a, b = _corners(pred, target)
    sides = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    intersection = sides.clamp(min=0).prod(-1)
    areas = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1)
    return 1 - intersection / (areas - intersection + EPS)


def giou_loss(pred: Tensor, target: Tensor) -> Tensor:
    """IoU loss + the empty share of the enclosing box (Rezatofighi et al., 2019)."""
    return ops.generalized_box_iou_loss(*_corners(pred, target))


def diou_loss(pred: Tensor, target: Tensor) -> Tensor:
    """IoU loss + (centre distance / enclosing diagonal)² (Zheng et al., 2020)."""
    return ops.distance_box_iou_loss(*_corners(pred, target))


def ciou_loss(pred: Tensor, target: Tensor) -> Tensor:
    """DIoU loss + a penalty on aspect ratio (Zheng et al., 2020). YOLOv8's own."""
    return ops.complete_box_iou_loss(*_corners(pred, target))


def probiou_loss(pred: Tensor, target: Tensor) -> Tensor:
    """The Hellinger distance between the boxes, seen as Gaussians (Murrugarra-Llerena et al.).

    A uniform box has variances (w², h²) / 12.
    """
    pred, target = _widen(pred, target)
    var_p, var_t = (box[..., 2:].square() / 12 + EPS for box in (pred, target))
    shift = (pred[..., :2] - target[..., :2]).square() / (4 * (var_p + var_t))
    shape = torch.log((var_p + var_t) / (2 * var_p.sqrt() * var_t.sqrt())) / 2
    bhattacharyya = (shift + shape).sum(-1).clamp(min=EPS)  # √ has no slope at 0
    return torch.sqrt(-torch.expm1(-bhattacharyya))


def nwd_loss(pred: Tensor, target: Tensor, scale: float = 12.8) -> Tensor:
    """1 - exp(-W / scale), W the Wasserstein distance between box Gaussians (Wang et al., 2021).

    The one loss here with a unit: the default scale is AI-TOD's mean object size, in pixels.
    """
    pred, target = _widen(pred, target)
    gap = (pred - target) * pred.new_tensor([1, 1, 0.5, 0.5])
    return -torch.expm1(-torch.linalg.vector_norm(gap, dim=-1) / scale)


OVERLAP_LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "iou": iou_loss,
    "giou": giou_loss,
    "diou": diou_loss,
    "ciou": ciou_loss,
    "probiou": probiou_loss,
    "nwd": nwd_loss,
}


def _widen(*tensors: Tensor) -> list[Tensor]:
    dtype = torch.float64 if any(x.dtype == torch.float64 for x in tensors) else torch.float32
    return [x.to(dtype) for x in tensors]


def _corners(pred: Tensor, target: Tensor) -> list[Tensor]:
    boxes = torch.broadcast_tensors(*_widen(pred, target))
    return [ops.box_convert(box, "cxcywh", "xyxy") for box in boxes]
