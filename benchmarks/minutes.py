"""The test AP of `lcbhd.train(data=DATA, minutes=M)`, for each dataset and seed.

Each run goes in its own folder under --out, so a second call trains only what is missing.
"""

import argparse
import statistics
from pathlib import Path

from common import save, show

import lcbhd

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--threads", type=int, default=0, help="default: all")
    parser.add_argument("--out", type=Path, default=Path("runs/minutes"))
    parser.add_argument("--save", type=Path, metavar="FILE", help="also write the figures as JSON")
    options, rows = parser.parse_args(), []
    for data in options.data:
        for seed in options.seeds:
            own = {"minutes": options.minutes, "seed": seed, "threads": options.threads}
            out = options.out / "-".join(map(str, [data.name, *own.values()]))
            run = lcbhd.train(data=data, out=out, resume=True, **own)
            scores, recipe = run.metrics, run.plan["recipe"]
            row = {
                "dataset": data.name,
                **own,
                **{k: scores[k] for k in ("protocol", "AP", "AP50")},
            }
            row["took"] = sum(epoch["seconds"] for epoch in scores["history"]) / 60
            row["steps"] = recipe["epochs"] * recipe["steps"]
            rows.append(show(row) | {"machine": scores["machine"], "choices": run.plan["reasons"]})
            if options.save:
                save(options.save, {"runs": rows})
        aps = [row["AP"] for row in rows if row["dataset"] == data.name]
        spread = statistics.stdev(aps) if len(aps) > 1 else float("nan")
        show({"dataset": data.name, "mean_AP": statistics.mean(aps), "deviation": spread})
