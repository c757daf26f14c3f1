"""Mistakes that a student might make in lesson 02. The visible checks must reject each one."""

import torch

from lcbhd.ssm import discretise


def step_for_memory(a, tokens, remaining):
    """Treats the decay as linear in time."""
    return (remaining - 1) / (a * tokens)


def euler_limit(A):
    """The rule for real eigenvalues, applied to complex ones."""
    values = torch.linalg.eigvals(A)
    return 0.0 if (values.real >= 0).any() else 2 / values.abs().max().item()


def first_order_hold(A, B, delta):
    """Holds the mean of the two inputs, although the older one has longer to decay."""
    A_bar, B_bar = discretise(A, B, delta)
    return A_bar, B_bar / 2, B_bar / 2


def ramp_system(A, B):
    """Keeps the slope constant with an identity block, as a matrix of one time step would."""
    n, m = B.shape
    M = A.new_zeros(n + 2 * m, n + 2 * m)
    M[:n, :n], M[:n, n : n + m] = A, B
    M[n : n + m, n + m :] = M[n + m :, n + m :] = torch.eye(m)
    return M
