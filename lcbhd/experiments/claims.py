"""The papers' claims about accuracy, each with the verdict that the stored runs give it."""

from dataclasses import dataclass
from pathlib import Path

from lcbhd.experiments.catalogue import EXPERIMENTS
from lcbhd.experiments.formats import NOT_MEASURED
from lcbhd.experiments.intervals import Difference
from lcbhd.experiments.planning import OUT, known
from lcbhd.experiments.sections import sections_of


@dataclass(frozen=True)
class Claim:
    """That `row` has a higher AP than `other`."""

    text: str
    experiment: str
    row: str
    other: str = "baseline"
    scale: str = "medium"


CLAIMS = [
    Claim("LCB-Net beats YOLOv8", "lcb-table1", "lcb-net"),
    Claim("The scan helps", "lcb-table3", "mamba"),
    Claim("The saliency mask helps", "lcb-table3", "mamba-sdm", "mamba"),
    Claim("CBAM helps", "lcb-table3", "mamba-sdm-cbam", "mamba-sdm"),
    Claim("BDL helps in LCB-Net", "lcb-table3", "lcb-net", "mamba-sdm-cbam"),
    Claim("BDL beats CIoU", "lcb-table4", "bdl", "ciou"),
    Claim("BDL beats ProbIoU", "lcb-table4", "bdl", "probiou"),
    Claim("HD-BSNet beats YOLO11", "hd-table3", "hd-bsnet", scale="small"),
    Claim("Its block adds to the stride-4 level", "hd-table3", "hd-bsnet", "control-p2"),
    Claim("HDPM helps", "hd-table4", "hdpm"),
    Claim("BSMM helps", "hd-table4", "bsmm"),
    Claim("PMFM helps", "hd-table4", "pmfm"),
    Claim("All three help together", "hd-table4", "hd-bsnet"),
    Claim("PMFM beats LAPM", "hd-table5", "pmfm", "lapm"),
    Claim("HD-BSNet beats Faster R-CNN", "hd-table1", "hd-bsnet-faster-rcnn", "faster-rcnn"),
]


def verdict(gap: Difference | None) -> str:
    if gap is None or gap.margin is None:  # one seed gives no interval
        return NOT_MEASURED
    if not gap.seen:
        return "too small to tell"
    return "supported" if gap.mean > 0 else "contradicted"


def verdicts(out: str | Path | None = OUT, fresh: bool = False) -> str:
    """A Markdown table, from our stored runs and, unless `out` is None, yours."""
    records = known(out, fresh)
    lines = ["| Claim | Table | The paper's gain | Measured | Verdict |", "|---|---|---|---|---|"]
    for claim in CLAIMS:
        name, row, other = claim.experiment, claim.row, claim.other
        section = sections_of(name, claim.scale, EXPERIMENTS[name], records)[0]
        gap, paper = section.difference(row, other), section.paper
        theirs = f"{paper[row]['AP'] - paper[other]['AP']:+.1f}" if other in paper else "–"
        cells = [claim.text, f"`{name}`, {claim.scale}", theirs, str(gap or "–"), verdict(gap)]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"
