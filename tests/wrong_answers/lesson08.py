"""Mistakes that a student might make in lesson 08. The visible tests must reject each one."""

import torch


def aliased_frequency(frequency, stride):
    """Folds once about the Nyquist limit, which is not enough for the fastest waves."""
    return min(frequency, abs(1 / stride - frequency))


def field_of(layers):
    """Applies a layer's stride to its own kernel."""
    width, centre, spacing = 1, 0, 1
    for kernel, stride, padding in layers:
        spacing *= stride
        width += (kernel - 1) * spacing
        centre += ((kernel - 1) / 2 - padding) * spacing
    return width, centre


def sampled_spectrum(spectrum, stride):
    """Gives the right numbers, but by going back to the pixels."""
    return torch.fft.fft(_pixels(spectrum)[::stride])


def _pixels(spectrum):
    return torch.fft.ifft(spectrum)


def resized_spectrum(spectrum, stride):
    """Uses the real gain cos(πf), as if cell 0 were centred on pixel 0."""
    for _ in range(2):
        gain = torch.cos(torch.pi * torch.fft.fftfreq(spectrum.shape[1]))
        spectrum = (spectrum * gain).unflatten(1, (stride, -1)).mean(1).T
    return spectrum
