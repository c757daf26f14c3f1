"""The `cpu` scan beside a PyTorch loop and mambapy, on the same inputs in the same run."""

import argparse
import statistics
import time

import torch
from mambapy.mamba import MambaBlock

from lcbhd import selective_scan

STATE = 16
SHAPES = {
    "LCB-Net's levels at 640 px": [(1, 256, 6400), (1, 512, 1600), (1, 1024, 400)],
    "Other shapes": [(4, 256, 1600), (3, 200, 777), (16, 128, 256)],
}


# Each takes its inputs channels-last, as a Mamba block has them, and does the same arithmetic.
def ours(u, delta, A, B, C, D):
    return selective_scan(u.mT, delta.mT, A, B.mT, C.mT, D, backend="cpu").mT


def loop(u, delta, A, B, C, D):
    """Splits its inputs once, hoists what it can, and keeps each step's tensors in the cache."""
    h, ys, rates = u.new_zeros(len(u), STATE, u.shape[2]), [], A.T.contiguous()
    parts = delta[:, :, None], (delta * u)[:, :, None], B[..., None], C[:, :, None]
    for step, push, B_t, C_t in zip(*(x.unbind(1) for x in parts), strict=True):
        h = torch.addcmul(B_t * push, (step * rates).exp(), h)
        ys.append(torch.bmm(C_t, h))
    return torch.cat(ys, dim=1) + D * u


def mambapy(*inputs):
    return MambaBlock.selective_scan(None, *inputs)


def best_ms(scan, inputs, backward, repeats):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        with torch.set_grad_enabled(backward):
            y = scan(*inputs)
        if backward:
            torch.autograd.grad(y, inputs, y)
        times.append(time.perf_counter() - started)
    return min(times) * 1e3


def compare(batch, dim, length):
    """Print one row, and return the speed-ups over the faster peer."""
    u, delta = torch.randn(batch, length, dim), torch.rand(batch, length, dim) * 0.1
    B, C = torch.randn(2, batch, length, STATE)
    A = -torch.arange(1.0, STATE + 1).repeat(dim, 1)
    inputs = [x.requires_grad_() for x in (u, delta, A, B, C, torch.ones(dim))]
    with torch.no_grad():
        for peer in (loop, mambapy):
            torch.testing.assert_close(ours(*inputs), peer(*inputs), rtol=1e-3, atol=1e-3)
    cells, ratios = [f"{batch}, {dim}, {length}"], []
    for backward in (False, True):
        own = best_ms(ours, inputs, backward, repeats=10)
        peers = [best_ms(peer, inputs, backward, repeats=3) for peer in (loop, mambapy)]
        ratios.append(min(peers) / own)
        cells += [f"{own:.1f}", *(f"{ms:.0f}" for ms in peers), f"{ratios[-1]:.1f}×"]
    print("| " + " | ".join(cells) + " |", flush=True)
    return ratios


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    torch.set_num_threads(parser.parse_args().threads)
    torch.manual_seed(0)
    print("batch, dim, length | forward in ms: ours, loop, mambapy, speed-up | with backward")
    for title, shapes in SHAPES.items():
        columns = zip(*(compare(*shape) for shape in shapes), strict=True)
        forward, both = map(statistics.geometric_mean, columns)
        print(f"{title}: {forward:.1f}× forward, {both:.1f}× with backward (geometric means)")
