import math

import numpy as np
import pytest
import torch
from scipy.signal import cont2discrete

from lcbhd.ssm import METHODS, discretise, discretise_diagonal, reference


@pytest.mark.parametrize("method", ["zoh", "bilinear", "euler"])
@pytest.mark.parametrize("delta", [1e-6, 0.1, 3.0])
@pytest.mark.parametrize("singular", [False, True])
def test_matches_scipy(method, delta, singular):
    A, B = torch.randn(4, 4).double() - torch.eye(4), torch.randn(4, 2).double()
    if singular:
        A[0] = 0
    expected = cont2discrete((A.numpy(), B.numpy(), np.eye(4), np.zeros((4, 2))), delta, method)
    for ours, theirs in zip(discretise(A, B, delta, method), expected, strict=False):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-13)


@pytest.mark.parametrize("method", METHODS)
def test_diagonal_form_equals_the_matrix_form(method):
    A = torch.tensor([0, -1e-9, -1e-4, -1e-3, -1, -50], dtype=torch.float64, requires_grad=True)
    B = torch.randn(6).double()
    A_bar, B_bar = discretise(A.diag(), B[:, None], 0.3, method)
    ours = discretise_diagonal(A, B, 0.3, method)
    torch.testing.assert_close(ours, (A_bar.diagonal(), B_bar[:, 0]))
    assert torch.autograd.gradcheck(lambda a: discretise_diagonal(a, B, 0.3, method)[0], A)
    assert torch.autograd.grad(sum(ours).sum(), A)[0].isfinite().all()


def test_mambas_form_by_hand():
    A_bar, B_bar = discretise_diagonal(torch.tensor(-2.0), torch.tensor(3.0), 0.5, "mamba")
    assert (A_bar.item(), B_bar.item()) == pytest.approx((math.exp(-1), 1.5))


def test_exact_hold_follows_the_differential_equation():
    """h' = -2h + 1 from rest is (1 - exp(-2t)) / 2, however uneven the steps."""
    delta, ones = torch.rand(1, 9), torch.ones(1, 9)
    y, _ = reference.recurrence(ones, delta, torch.tensor([[-2.0]]), ones, ones, "zoh")
    torch.testing.assert_close(y, (1 - torch.exp(-2 * delta.cumsum(1))) / 2)


def test_unknown_method_lists_the_choices():
    with pytest.raises(ValueError, match="zoh, bilinear, euler, mamba"):
        discretise(torch.eye(2), torch.ones(2, 1), 0.1, "tustin")
