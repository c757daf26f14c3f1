"""A report's first three sentences: how good the detector is, what limits it, and what to try."""

from lcbhd.metrics.errors import Kind
from lcbhd.reports import label_faults
from lcbhd.reports.findings import Findings

_LONGER = "Train for more minutes"
_LARGER = "Train for more minutes, with a larger imgsz or zoom if the objects are small."
# For each kind of error: its name, what it is, and what to try.
KINDS = {
    Kind.LOCALISATION: ("Localisation", "boxes of the right class that are badly placed", _LARGER),
    Kind.CLASS: (
        "Class",
        "objects that are given the wrong class",
        f"{_LONGER}, and label more of the classes that the confusion matrix shows to be mixed up.",
    ),
    Kind.DUPLICATE: ("Duplicate", "second boxes on objects that are already found", f"{_LONGER}."),
    Kind.BOTH: ("Both", "boxes that are badly placed and of the wrong class", _LARGER),
    Kind.BACKGROUND: (
        "Background",
        "detections where nothing is labelled",
        f"{_LONGER}, and add training images of the ground that is mistaken for objects.",
    ),
    Kind.MISSED: ("Missed", "objects that get no box at all", _LARGER),
}


def sentences(findings: Findings) -> tuple[str, str, str]:
    scores = findings.scores
    first = f"The detector scores {scores['AP']:.1f} AP and {scores['AP50']:.1f} AP50"
    if scores["R"]:
        first += (
            f"; from a score of {scores['score_threshold']:.2f}, it finds {scores['R']:.0f}% of "
            f"the objects, and {scores['P']:.0f}% of its boxes are right"
        )
    return f"{first}.", *(label_faults.fault(findings) or _limit(findings))


def _limit(findings: Findings) -> tuple[str, str]:
    ap, ap50 = findings.scores["AP"], findings.scores["AP50"]
    if ap50 < 1:
        return "It finds almost nothing.", f"{_LONGER}, and check the labels with lcbhd data show."
    if ap50 - ap > 100 - ap50:
        return (
            "It is limited most by how tightly its boxes fit, which is the gap of "
            f"{ap50 - ap:.1f} points between AP and AP50.",
            _LARGER,
        )
    kind, points = max(findings.lost.items(), key=lambda pair: pair[1])
    if not points:
        return "It makes no error that lowers its AP50.", "Test it on more and harder images."
    _, what, advice = KINDS[kind]
    return f"It is limited most by {what}, which cost {points:.1f} points of AP50.", advice
