import math

import pytest
import torch
from torch.distributions import MultivariateNormal
from ultralytics.utils.metrics import bbox_iou, probiou

from lcbhd import bdl_loss
from lcbhd.losses import OVERLAP_LOSSES, to_scale_tril


def boxes(n=200):
    return torch.rand(n, 4).double() * 20 + 1


def test_bdl_matches_torch_distributions():
    pred, target, raw = (x.requires_grad_() for x in (boxes(), boxes(), torch.randn(200, 10)))
    L = to_scale_tril(raw.double())
    ours = bdl_loss(pred, target, L)
    theirs = -MultivariateNormal(target, covariance_matrix=L @ L.mT).log_prob(pred)
    torch.testing.assert_close(ours, theirs)
    grads = [torch.autograd.grad(x.sum(), (pred, raw), retain_graph=True) for x in (ours, theirs)]
    torch.testing.assert_close(*grads, rtol=1e-5, atol=1e-5)


def test_the_covariance_starts_at_identity_and_has_a_floor():
    torch.testing.assert_close(to_scale_tril(torch.zeros(10)), torch.eye(4))
    smallest = to_scale_tril(torch.tensor([-1e4] * 4 + [0] * 6))
    assert bdl_loss(torch.ones(4), torch.ones(4), smallest).item() == pytest.approx(
        -8.307, abs=1e-3
    )


def test_bdl_under_half_precision_and_with_no_boxes():
    pred, L = torch.full((3, 4), 300.0).half(), to_scale_tril(torch.zeros(3, 10).half())
    with torch.autocast("cpu", torch.bfloat16):
        loss = bdl_loss(pred, 0 * pred, L)
    assert loss.tolist() == pytest.approx([180_000 + 2 * math.log(2 * math.pi)] * 3)
    assert bdl_loss(pred[:0], pred[:0], L[:0]).shape == (0,)


@pytest.mark.parametrize("name", ["IoU", "GIoU", "DIoU", "CIoU"])
def test_iou_family_matches_ultralytics(name):
    pred, target = boxes(), boxes()
    expected = 1 - bbox_iou(pred, target, **({} if name == "IoU" else {name: True}))[:, 0]
    torch.testing.assert_close(OVERLAP_LOSSES[name.lower()](pred, target), expected)


def test_probiou_matches_ultralytics():
    pred, target = boxes(), boxes()
    upright = (torch.nn.functional.pad(x, (0, 1)) for x in (pred, target))
    ours = OVERLAP_LOSSES["probiou"](pred, target)
    torch.testing.assert_close(ours, 1 - probiou(*upright).flatten(), atol=1e-5, rtol=0)


def test_nwd_by_hand():
    loss = OVERLAP_LOSSES["nwd"](torch.tensor([3.0, 0, 14, 6]), torch.tensor([0.0, 0, 6, 6]))
    assert loss.item() == pytest.approx(1 - math.exp(-5 / 12.8))


@pytest.mark.parametrize("name", OVERLAP_LOSSES)
def test_a_perfect_box_costs_nothing_and_has_a_finite_gradient(name):
    pred = boxes().float().requires_grad_()
    loss = OVERLAP_LOSSES[name](pred, pred.detach())
    loss.sum().backward()
    assert loss.abs().max() < 1e-3 and pred.grad.isfinite().all()


@pytest.mark.parametrize("name, slope", [("iou", 0), ("ciou", 0.016), ("probiou", 4e-5)])
def test_slopes_of_boxes_apart(name, slope):
    pred = torch.tensor([20.0, 0, 8, 8], dtype=torch.float64, requires_grad=True)
    OVERLAP_LOSSES[name](pred, torch.tensor([0.0, 0, 8, 8])).backward()
    assert pred.grad[0].item() == pytest.approx(slope, rel=0.05)
