"""The scan as `jax.lax.scan` under `jit`, on one CPU thread: scan.py's compiled peer."""

import os
from functools import partial

os.environ |= {"JAX_PLATFORMS": "cpu", "PJRT_NPROC": "1"}  # the second sizes XLA's thread pool

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import torch  # noqa: E402

jax.config.update("jax_cpu_enable_async_dispatch", False)
# The fastest settings found for JAX 0.10. By default XLA leaves half of an AVX-512 vector unused,
# and hands each time step's small sums to a library whose calls cost more than the sums.
TUNING = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_experimental_ynn_fusion_type": ""}
recomputed = partial(jax.checkpoint, prevent_cse=False)


def scan(u, delta, A, B, C, D, chunk=None):
    """Sequences are (length, batch, ...). The backward pass recomputes each `chunk` of tokens."""
    rates = A.T  # channels innermost, so that XLA vectorises over them

    def time_step(h, token):
        u, delta, B, C = token
        h = jnp.exp(delta[:, None] * rates) * h + B[..., None] * (delta * u)[:, None]
        return h, jnp.einsum("bn,bnd->bd", C, h)

    run, tokens = partial(jax.lax.scan, recomputed(time_step)), (u, delta, B, C)
    if chunk:
        run = partial(jax.lax.scan, recomputed(run))
        tokens = tuple(x.reshape(-1, chunk, *x.shape[1:]) for x in tokens)
    return run(jnp.zeros((u.shape[1], *rates.shape)), tokens)[1].reshape(u.shape) + D * u


def gradients(*inputs):
    chunk = max(size for size in range(1, 41) if len(inputs[0]) % size == 0)
    y, pull_back = jax.vjp(partial(scan, chunk=chunk), *inputs)
    return pull_back(y)


def prepare(inputs, backward):
    """A call to time, and its results as `scan.call` gives them. Compiling and copying are free."""
    inputs = (x.permute(2, 0, 1) if x.ndim == 3 else x for x in inputs)
    arrays = [jnp.asarray(x.detach().contiguous().numpy()) for x in inputs]
    compiled = jax.jit(gradients if backward else scan, compiler_options=TUNING)

    def run():
        return jax.block_until_ready(compiled(*arrays))

    def as_torch(array):
        x = torch.from_dlpack(array)
        return x.permute(1, 2, 0) if x.ndim == 3 else x

    return run, jax.tree.map(as_torch, run())
