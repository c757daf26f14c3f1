"""Mistakes that a student might make in assignment A. The visible checks must reject each one."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from lcbhd.nn import position_encoding


def recurrence(a, b, h0):
    """Takes h0 for the state at token 0, and not for the state before it."""
    states = [h0]
    for k in range(1, len(a)):
        states.append(a[k] * states[-1] + b[k])
    return torch.stack(states)


def updates(u, delta, A, B):
    """Subtracts 1 from the exponential, which loses a tiny step size."""
    a = (delta[:, :, None] * A).exp()
    return a, (a - 1) / A * B[..., None] * u[:, :, None]


def recurrence_backward(scan, a, h0, h, d):
    """Reverses a without shifting it."""
    g = scan(a.flip(0), d.flip(0), torch.zeros_like(h0)).flip(0)
    return g * torch.cat([h0[None], h[:-1]]), g, a[0] * g[0]


def input_gradients(u, delta, A, B, db):
    """Differentiates Mamba's approximation, where w is Δ."""
    weighted = db * delta[:, :, None]
    return (weighted * B[..., None]).sum(2), (weighted * u[:, :, None]).sum(3)


def decay_gradients(u, delta, A, B, da, db):
    """Forgets that A is also in the denominator of w."""
    a, dw = (delta[:, :, None] * A).exp(), db * B[..., None] * u[:, :, None]
    dexponent = a * (da + dw / A)
    return (dexponent * A).sum(2), (dexponent * delta[:, :, None]).sum((0, 1))


class SelectiveScan(torch.autograd.Function):
    """Has the right gradients, but keeps the states in place of computing them again."""

    @staticmethod
    def forward(ctx, parts, u, delta, A, B, C):
        a, b = parts.updates(u, delta, A, B)
        h = parts.scan(a, b, torch.zeros_like(b[0]))
        ctx.parts = parts
        ctx.save_for_backward(u, delta, A, B, C, a, h)
        return (C[..., None] * h).sum(2)

    @staticmethod
    def backward(ctx, dy):
        *inputs, C, a, h = ctx.saved_tensors
        dy = dy[:, :, None]
        da, db, _ = ctx.parts.scan_backward(a, torch.zeros_like(h[0]), h, dy * C[..., None])
        du, dB = ctx.parts.input_gradients(*inputs, db)
        return None, du, *ctx.parts.decay_gradients(*inputs, da, db), dB, (dy * h).sum(3)


def chunked_recurrence(scan, a, b, h0, size):
    """Starts each chunk from its own end."""
    padding = a.new_zeros(-len(a) % size, *a.shape[1:])
    cut = [torch.cat([x, padding]).unflatten(0, (-1, size)).transpose(0, 1) for x in (a, b)]
    local, remaining = scan(*cut, torch.zeros_like(cut[1][0])), cut[0].cumprod(0)
    ends = scan(remaining[-1], local[-1], h0)
    return (local + remaining * ends).transpose(0, 1).flatten(0, 1)[: len(a)]


def row_conv(u, weight, width):
    """Is Mamba's own convolution, which runs on from one row into the next."""
    padded = F.pad(u.mT, (weight.shape[1] - 1, 0))
    return F.conv1d(padded, weight.flip(1)[:, None], groups=len(weight)).mT


def step_size_bias(dim, shortest, longest):
    """Returns the step sizes, and forgets the softplus that follows."""
    return 1 / torch.logspace(math.log10(shortest), math.log10(longest), dim)


class TwoWayMamba(nn.Module):
    """Leaves the second direction's output reversed."""

    def __init__(self, channels, dim, states, scan, conv, bias):
        super().__init__()
        self.scan, self.conv = scan, conv
        self.in_proj = nn.Linear(channels, 2 * dim, bias=False)
        self.filters = nn.Parameter(torch.randn(dim, 3))
        self.to_delta = nn.Linear(dim, dim)
        self.to_B, self.to_C = nn.Linear(dim, states), nn.Linear(dim, states)
        self.A_log = nn.Parameter(torch.zeros(states, dim))
        self.norm = nn.BatchNorm1d(dim)
        self.out_proj = nn.Linear(dim, channels, bias=False)

    def forward(self, tokens, width):
        u, z = self.in_proj(tokens).chunk(2, dim=-1)
        u = F.silu(self.conv(torch.cat([u, u.flip(1)]), self.filters, width)).transpose(0, 1)
        delta = F.softplus(self.to_delta(u))
        y = self.scan(u, delta, -self.A_log.exp(), self.to_B(u), self.to_C(u))
        y = sum(y.transpose(0, 1).chunk(2)) / 2
        return self.out_proj(self.norm(y.mT).mT * F.silu(z))


def soft_saliency(features, threshold=1.0):
    """Takes the square root, whose gradient at an empty cell is not finite."""
    r = features.square().mean(1, keepdim=True).sqrt()
    return r**4 / (r**4 + threshold**4)


class MySLMamba(nn.Module):
    """Reshapes where it must transpose, which only a map with several channels reveals."""

    def __init__(self, channels, block, mask):
        super().__init__()
        self.block, self.mask = block, mask
        self.position = nn.Linear(channels + 64, channels)

    def forward(self, P):
        batch, channels, height, width = P.shape
        tokens = (P * self.mask(P)).reshape(batch, -1, channels)
        encoding = position_encoding(height, width).expand(batch, -1, -1)
        tokens = tokens + self.position(torch.cat([tokens, encoding], dim=-1))
        return P + (tokens + self.block(tokens, width)).reshape(P.shape)
