"""Mistakes that a student might make in lesson 03. The visible checks must reject each one."""

import torch


def pack_steps(a, b, starts):
    """Zeroes the state at a first token, and so loses that token's input."""
    return a * ~starts, b * ~starts


def scan_matrix(delta, A, B, C):
    """Masks by multiplying after the exponential, which gives 0 × infinity for large steps."""
    clock = delta.cumsum(0)
    decay = torch.exp(A[:, None, None] * (clock[:, None] - clock))
    mask = torch.ones(len(delta), len(delta)).tril()
    return (C[:, :, None] * decay * (delta * B)[:, None, :]).sum(0) * mask


def shallow_scan(join, items):
    """Swaps earlier and later, which a sum does not notice."""
    gap = 1
    while gap < len(items):
        items = torch.cat([items[:gap], join(items[gap:], items[:-gap])])
        gap *= 2
    return items


def decay_table(delta, a):
    """Decays from token j to k - 1, one time step too early."""
    clock = delta.cumsum(0) - delta
    return torch.exp(a * (clock[:, None] - clock).tril()).tril()
