"""Draws the scan's stored timings, as benchmarks/scan.py and benchmarks/gpu.py write them."""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

from lcbhd.course.figures import COLOURS
from lcbhd.files import read_json

_COLOURS = ["black", *(COLOURS[name] for name in ("blue", "orange", "green", "purple"))]
_LOOKS = list(zip("|os^D", _COLOURS, strict=True))


def draw_cpu(path: Path) -> None:
    record = read_json(path)
    rows = [row for row in record["speed"] if row["layout"] == "channels last"]
    names = {"ms": "our kernel", "loop_ms": "PyTorch loop", "mambapy_ms": "mambapy"}
    names["jax_ms"] = "JAX, compiled"
    _draw(record, rows, names, "one thread, float32, channels adjacent in memory")


def draw_gpu(path: Path) -> None:
    """In the layout that suits mamba-ssm, which would have to copy the other."""
    record = read_json(path) if path.exists() else {"rows": []}
    kind = {"dtype": "torch.float16", "channels_last": False, "mode": "eager"}
    rows = [row for row in record["rows"] if "shape" in row and kind.items() <= row.items()]
    if not rows:
        print("Speed on a GPU: not measured.")
        return
    names = {"ms": "our kernels", "mamba_ssm_ms": "mamba-ssm"}
    _draw(record, rows, names, "float16, tokens adjacent in memory, called from Python")


def _draw(record: Any, rows: list[Any], names: dict[str, str], setting: str) -> None:
    rows = [row | {"limit": row["ms"] / row["times_the_limit"]} for row in rows]
    figure, axes = plt.subplots(1, 2, figsize=(9.5, 4.2), sharex=True, sharey=True)
    series = {"limit": "the machine's limit", **names}
    for ax, title in zip(axes, ("forward", "forward + backward"), strict=True):
        for (key, name), (marker, colour) in zip(series.items(), _LOOKS, strict=False):
            timed = [row for row in rows if row["pass"] == title and row[key] is not None]
            times, shapes = [row[key] for row in timed], [str(tuple(row["shape"])) for row in timed]
            label = name if timed else f"{name}: not measured"
            ax.plot(times, shapes, marker, color=colour, label=label, markersize=7)
        ax.set(title=title, xscale="log", xlabel="time (ms); further left is faster")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.tick_params(which="minor", labelbottom=False)
        ax.grid(color="0.9")
    axes[0].set(ylabel="(batch, dim, length)")
    axes[0].invert_yaxis()
    figure.legend(handles=axes[0].lines, loc="outside lower center", ncols=len(series))
    heading = f"Measured on {record['hardware']}: {setting}\n{record['command']}"
    figure.suptitle(heading, fontsize=9)
    plt.show()
