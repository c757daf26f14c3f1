"""Mistakes that a student might make in assignment C. The visible tests must reject each one."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import stats
from torch import nn

from lcbhd.nn.hdpm import Pzconv, conv_norm_relu


def split_detail(image, stride):
    """Reshapes without moving the axes, so a cell gets pixels from all over the image."""
    batch, channels, height, width = image.shape
    pixels = image.reshape(batch, channels, stride**2, height // stride, width // stride)
    means = pixels.mean(2)
    return means, (pixels - means[:, :, None]).flatten(1, 2)


class MyHDPM(nn.Module):
    """Computes the gate from the difference, and not from its branch's output."""

    def __init__(self, channels, split):
        super().__init__()
        self.split = split
        self.recolour = nn.Conv2d(51, channels, 1)
        self.high = nn.Sequential(conv_norm_relu(channels, channels), Pzconv(channels))
        self.features = nn.Sequential(conv_norm_relu(channels, channels), Pzconv(channels))
        self.gate = nn.Conv2d(channels, 1, 1)

    def forward(self, image, p2):
        difference = self.recolour(torch.cat(self.split(image, 4), dim=1)) - p2
        return self.high(difference) * self.gate(difference).sigmoid() + self.features(p2)


def upsample(x, size):
    """Aligns the centres of the end cells."""

    def weights(n, m):
        positions = torch.linspace(0, n - 1, m).to(x)
        return (1 - (positions[:, None] - torch.arange(n)).abs()).clamp(min=0)

    return weights(x.shape[2], size[0]) @ x @ weights(x.shape[3], size[1]).T


def dilated_conv(x, weight, dilation):
    """Shifts with `roll`, so the map wraps around."""
    return sum(
        weight[:, i, j, None, None] * x.roll(((1 - i) * dilation, (1 - j) * dilation), (2, 3))
        for i, j in np.ndindex(3, 3)
    )


class MyBSMM(nn.Module):
    """Takes the mask to mark the foreground."""

    def __init__(self, channels, top_channels, upsample, convolve):
        super().__init__()
        self.upsample, self.convolve = upsample, convolve
        narrow = nn.Conv2d(top_channels, channels, 1, bias=False)
        self.mask = nn.Sequential(narrow, nn.BatchNorm2d(channels), nn.Sigmoid())
        self.kernels = nn.Parameter(torch.randn(6, channels, 3, 3) / 3)
        self.norm = nn.BatchNorm2d(8 * channels)
        self.fuse = conv_norm_relu(8 * channels, channels)

    def forward(self, p2, top):
        mask, views = self.upsample(self.mask(top), p2.shape[2:]), []
        for part, kernels in zip((p2 * mask, p2 * (1 - mask)), self.kernels.chunk(2), strict=True):
            views.append(part)
            views += [self.convolve(part, w, d) for w, d in zip(kernels, (3, 5, 7), strict=True)]
        return self.fuse(self.norm(torch.cat(views, dim=1)).relu())


def patch_mean(x, level):
    """Uses adaptive pooling, whose patches overlap if the grid does not divide the map."""
    return F.interpolate(F.adaptive_avg_pool2d(x, 2**level), x.shape[2:])


def attention(x, mean):
    """Adds ε after the square root."""
    centred = x - mean(x)
    sigma = mean(centred.square()).sqrt() + 1e-5
    return (centred / sigma).sigmoid(), centred / sigma, sigma


def attention_backward(upstream, A, z, sigma, mean):
    """Treats σ as a constant."""
    g = upstream * A * (1 - A)
    return (g - mean(g)) / sigma


class MyPMFM(nn.Module):
    """Takes the softmax over the channels."""

    def __init__(self, channels, attend, levels=2, theta=0.5):
        super().__init__()
        self.attend, self.theta = attend, theta
        self.logits = nn.Parameter(torch.zeros(levels + 1, channels))

    def forward(self, x):
        weights = self.logits.softmax(-1)[:, :, None, None]
        mixed = sum(alpha * self.attend(x, level) for level, alpha in enumerate(weights))
        return x * (self.theta + (1 - self.theta) * mixed)


class OnP2(nn.Module):
    """Has no path around the module, so a gain of zero erases P2."""

    def __init__(self, module, channels, place):
        super().__init__()
        self.module = module
        self.gain = nn.Parameter(torch.zeros(channels, 1, 1))

    def forward(self, *inputs):
        return self.gain * self.module(*inputs)


def controlled_pairs(rows):
    """Looks only at the later row's settings."""
    pairs, listed = [], list(rows.items())
    for index, (row, own) in enumerate(listed):
        for control, other in listed[:index]:
            different = [key for key in own if own[key] != other.get(key)]
            if len(different) == 1:
                pairs.append((row, control, *different))
    return pairs


def paired_interval(scores, control_scores):
    """Keeps NumPy's default, which divides by n."""
    gains, n = np.subtract(scores, control_scores), len(scores)
    return gains.mean(), stats.t.ppf(0.975, n - 1) * gains.std() / np.sqrt(n)
