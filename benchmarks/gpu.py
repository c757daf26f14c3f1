"""Every GPU test and benchmark, stored in data/benchmarks/gpu-STEP.json as figures come.

--rehearse runs the same steps on a CPU at tiny sizes, in Triton's interpreter, and stores nothing.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from functools import partial
from itertools import product
from pathlib import Path
from unittest import mock

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("steps", nargs="*", help="tests scan memory sweep first_call training models")
parser.add_argument("--rehearse", action="store_true")
OPTIONS = parser.parse_args()
REAL = not OPTIONS.rehearse
os.environ["TRITON_INTERPRET"] = "0" if REAL else "1"  # read when Triton is imported

import torch  # noqa: E402
import triton.testing  # noqa: E402
from common import cold_and_warm, save, show  # noqa: E402
from scan import LEVELS, PASSES, call  # noqa: E402
from torch.utils.benchmark import Timer  # noqa: E402

from lcbhd import selective_scan  # noqa: E402
from lcbhd.runtime import devices  # noqa: E402
from lcbhd.ssm import Mamba, choice, mamba_cuda, triton_scan  # noqa: E402

ROOT = Path(__file__).parents[1]
STORE = ROOT / "data" / "benchmarks"
DEVICE, STATE = ("cuda", 16) if REAL else ("cpu", 1)
SHAPES = {  # (batch, dim, length)
    "batch 1": [(1, *level) for level in LEVELS],
    "batch 16": [(16, *level) for level in LEVELS],
    "other shapes": [(3, 200, 777), (8, 1536, 2048), (64, 768, 196), (1, 64, 65536)],
}
if not REAL:
    SHAPES = {"batch 1": [(1, 2, 3)]}
MODES = ("eager", "graph") if REAL else ("eager",)


def milliseconds(run, mode):
    """The median. Under a CUDA graph, Python and launching cost next to nothing."""
    run()
    if mode == "graph":
        return triton.testing.do_bench_cudagraph(run, rep=5, return_mode="median")
    return Timer("run()", globals={"run": run}).blocked_autorange(min_run_time=0.1).median * 1e3


def make(batch, dim, length, dtype=torch.float16, channels_last=True):
    """What a Mamba block passes to the scan."""

    def sequence(rows):
        x = torch.randn(batch, rows, length, device=DEVICE, dtype=dtype)
        return x.mT.contiguous().mT if channels_last else x

    u, delta, z, B, C = map(sequence, (dim, dim, dim, STATE, STATE))
    A = -torch.arange(1.0, STATE + 1, device=DEVICE).repeat(dim, 1)
    D, bias = torch.ones(dim, device=DEVICE), torch.full((dim,), -4.0, device=DEVICE)
    return [x.requires_grad_() for x in (u, delta, A, B, C, D, z, bias)]


ours = partial(selective_scan, delta_softplus=True, backend="triton")


def find_peer():
    """mamba-ssm's own entry point, so that it pays for none of our Python."""
    if not REAL:
        return partial(ours, backend="torch")
    if problem := mamba_cuda.problem():
        print(f"The comparison with mamba-ssm is not measured: {problem}")
        return None
    from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

    return partial(selective_scan_fn, delta_softplus=True)


def machine_limits():
    """Bytes and exponentials a millisecond. A multiprocessor takes 16 exponentials a cycle."""
    x = torch.zeros(2**28 if REAL else 64, device=DEVICE)
    bandwidth = 2 * x.nbytes / milliseconds(x.clone, "eager")
    if not REAL:
        return bandwidth, x.numel() / milliseconds(x.exp, "eager")
    chip = triton.runtime.driver.active.utils.get_device_properties(0)
    return bandwidth, 16 * chip["multiprocessor_count"] * chip["sm_clock_rate"]  # in kHz


def tests():
    files = [x for x in (ROOT / "tests").glob("test_*.py") if "cuda" in x.read_text("utf-8")]
    chosen = ["-k", "cuda", "-m", ""] if REAL else ["-k", "by_hand and interpreted"]
    workers = str(min(12, os.cpu_count()) if REAL else 0)  # most of their time goes on compiling
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-n", workers, *chosen, *files]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=3600)
    if done.returncode:
        raise RuntimeError(done.stdout[-6000:] + done.stderr[-2000:])
    yield {"passed": done.stdout.splitlines()[-1]}


def scan():
    peer, (bandwidth, exponentials) = find_peer(), machine_limits()
    yield {"copy_gb_per_s": bandwidth / 1e6, "exp_per_ns": exponentials / 1e6}
    speed_ups = []
    kinds = [(torch.float16, True), (torch.float16, False), (torch.float32, True)]
    for (dtype, channels_last), (title, shapes) in product(kinds, SHAPES.items()):
        if title == "other shapes" and channels_last:
            continue  # each new kind of shape costs seconds of compiling
        kind, ratios = {"dtype": str(dtype), "channels_last": channels_last}, {}
        for shape, (name, backward) in product(shapes, PASSES.items()):
            inputs = make(*shape, dtype, channels_last)
            if peer and not backward:
                y, expected = (call(x, inputs, False).float() for x in (ours, peer))
                assert (y - expected).abs().max() <= 1e-2 * expected.abs().max()
            # At best: one exp for each (token, channel, state) in each pass, and each of u, delta,
            # z and y moved once; then u, delta, z and dy read, and three gradients written.
            limit = max(
                (2 if backward else 1) * math.prod(shape) * STATE / exponentials,
                (11 if backward else 4) * inputs[0].nbytes / bandwidth,
            )
            for mode in MODES:
                ms = milliseconds(partial(call, ours, inputs, backward), mode)
                row = {"ms": ms, "times_the_limit": ms / limit, "mamba_ssm_ms": None}
                if peer:
                    row["mamba_ssm_ms"] = milliseconds(partial(call, peer, inputs, backward), mode)
                    ratios.setdefault((name, mode), []).append(row["mamba_ssm_ms"] / ms)
                yield {"shape": shape, **kind, "pass": name, "mode": mode, **row}
        for (name, mode), values in ratios.items():
            mean = statistics.geometric_mean(values)
            speed_ups += [mean] if mode == "eager" else []
            yield {"shapes": title, **kind, "pass": name, "mode": mode, "speed_up": mean}
    if speed_ups:
        faster = "triton" if statistics.geometric_mean(speed_ups) > 1 else "mamba_ssm"
        yield {"faster": faster}
        if faster != choice.CUDA_ORDER[0]:
            print("Swap CUDA_ORDER in lcbhd/ssm/choice.py, so that auto takes the faster.")


def memory():
    """The peak of a forward and backward pass, beyond its inputs."""
    for shape in [(1, 256, 6400), (1, 256, 25_600), (1, 256, 102_400)] if REAL else [(1, 2, 3)]:
        inputs, before = make(*shape), torch.cuda.memory_allocated()
        if REAL:
            torch.cuda.reset_peak_memory_stats()
        call(ours, inputs, True)
        peak = torch.cuda.max_memory_allocated() - before
        every_state = 4 * math.prod(shape) * STATE
        yield {"shape": shape, "peak_mb": peak / 1e6, "every_state_mb": every_state / 1e6}


def sweep():
    """Is `triton_scan.PROGRAMS` right for this GPU? Geometric means over the three levels."""
    titles = [title for title in SHAPES if title.startswith("batch")]
    for title, programs in product(titles, (512, 1024, 2048, 4096, 8192) if REAL else (1,)):
        row, cases = {"shapes": title, "programs": programs}, [make(*x) for x in SHAPES[title]]
        with mock.patch.object(triton_scan, "PROGRAMS", programs):
            for name, backward in PASSES.items():
                times = [milliseconds(partial(call, ours, x, backward), MODES[-1]) for x in cases]
                row[f"{name} ms"] = statistics.geometric_mean(times)
        yield row


def first_call():
    """Seconds for `auto`'s check, then for a block's first training step, in a new process."""
    code = f"""
import time, torch
from lcbhd.ssm import Mamba, choice
block = Mamba({128 if REAL else 1}, {STATE}, backend="triton").to("{DEVICE}")
tokens = torch.randn(1, {6400 if REAL else 3}, block.in_proj.in_features, device="{DEVICE}")
choice.TRIAL = {choice.TRIAL if REAL else (1, 2, 3, 1)}
start = time.perf_counter()
assert choice.triton_problem(tokens.device, tokens.dtype) is None
checked = time.perf_counter()
block(tokens).sum().backward()
block.D.grad.cpu()
print(checked - start, time.perf_counter() - checked)
"""
    return cold_and_warm(code, "TRITON_CACHE_DIR", ("check_s", "first_step_s"))


def training():
    """Both frameworks train, resume and predict. No time limit cuts their compiling short."""
    from gpu_training import runs

    yield from runs(DEVICE)


def models():
    """Batch 1, 640 px, prepared as `predict` prepares them, without NMS."""
    from lcbhd.yolo import build_model

    size = 640 if REAL else 32
    for mode, dtype in product(MODES, (torch.float16, torch.float32)):
        row = {"dtype": str(dtype), "mode": mode}
        for name in ("yolov8s", "lcb-net-s"):
            model = build_model(name, 10).to(DEVICE)
            model.freeze(list("0123456789"))
            model, image = model.to(dtype), torch.rand(1, 3, size, size)
            image = image.to(
                DEVICE, dtype, memory_format=devices.memory_format(torch.device(DEVICE))
            )
            for block in model.modules():
                if isinstance(block, Mamba):
                    block.backend = "triton" if REAL else "cpu"
            with torch.inference_mode():
                row[f"{name} ms"] = milliseconds(partial(model, image), mode)
        yield row | {"ratio": row["lcb-net-s ms"] / row["yolov8s ms"]}


def store(step, rows, complete):
    peer = REAL and not mamba_cuda.problem() and sys.modules["mamba_ssm"].__version__
    figures = {"triton": triton.__version__, "mamba_ssm": peer or None, "complete": complete}
    with tempfile.TemporaryDirectory() as nowhere:
        folder = STORE if REAL else Path(nowhere)
        save(folder / f"gpu-{step}.json", figures | {"rows": rows}, gpu=REAL)


def main():
    # A failed capture can spoil the CUDA context, so the models come last.
    steps = {x.__name__: x for x in (tests, scan, memory, sweep, first_call, training, models)}
    if unknown := set(OPTIONS.steps) - set(steps):
        parser.error(f"unknown steps {', '.join(unknown)}; choose from {', '.join(steps)}")
    if REAL and not torch.cuda.is_available():
        parser.error("no CUDA GPU was found; --rehearse needs none")
    failed = []
    for name in OPTIONS.steps or steps:
        print(f"== {name}" + ("" if REAL else " (a rehearsal: its figures mean nothing)"))
        torch.manual_seed(0)
        rows, started = [], time.perf_counter()
        try:
            for row in steps[name]():
                rows.append(show(row))
                store(name, rows, complete=False)
            store(name, rows, complete=True)
        except Exception:  # time on a GPU is dear: go on with the other steps
            traceback.print_exc()
            failed.append(name)
        print(f"{time.perf_counter() - started:.0f} s", flush=True)
    return f"Failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
