"""Mistakes that a student might make in lesson 06. The visible tests must reject each one."""

import math

import torch


def edge_sigmas(covariance):
    """Adds the variances, and forgets that centre and size are correlated."""
    variances = covariance.diagonal()
    return (variances[:2] + variances[2:] / 4).sqrt().repeat(2)


def merge_boxes(boxes, covariances):
    """Weights each coordinate by its own variance alone."""
    weights = 1 / covariances.diagonal(dim1=1, dim2=2)
    return (weights * boxes).sum(0) / weights.sum(0), torch.diag(1 / weights.sum(0))


def student_loss(pred, target, scale_tril, nu):
    """Solves with L twice, where Σ⁻¹ r needs L and then its transpose."""
    e = torch.linalg.solve_triangular(scale_tril, (pred - target)[..., None], upper=False)
    d2 = e.square().sum((1, 2))
    constant = math.lgamma(nu / 2) - math.lgamma(nu / 2 + 2) + 2 * math.log(nu * math.pi)
    half_log_det = scale_tril.diagonal(dim1=1, dim2=2).log().sum(1)
    loss = (nu + 4) / 2 * torch.log1p(d2 / nu) + half_log_det + constant
    spring = torch.linalg.solve_triangular(scale_tril, e, upper=False)[..., 0]
    return loss, ((nu + 4) / (nu + d2))[:, None] * spring


def bdl_gradient(pred, target, scale_tril):
    """Gives the right numbers, but by autograd."""
    pred = pred.clone().requires_grad_()
    e = torch.linalg.solve_triangular(scale_tril, (pred - target)[..., None], upper=False)
    return torch.autograd.grad(e.square().sum() / 2, pred)[0]
