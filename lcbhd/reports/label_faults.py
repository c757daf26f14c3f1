"""Signs that the labels are wrong, and not the detector."""

import numpy as np

from lcbhd.detections import CONFIDENT, centre_form
from lcbhd.metrics.errors import Errors, Kind
from lcbhd.reports.findings import NOTHING, Findings

LEAST = 5  # boxes: fewer are no pattern
UNLABELLED = 0.06  # of the sure detections
Fault = tuple[str, str]  # a sentence on the cause, and one on what to try


def sure(errors: Errors) -> np.ndarray:
    """Which detections score as highly as the better half of the right ones of their class."""
    found = np.zeros(len(errors.found), bool)
    for rows, right, _ in errors.by_class().values():
        scores = errors.found.scores[rows]
        found[rows] = scores >= max(np.median(scores[right]) if right.any() else 0, CONFIDENT)
    return found


def fault(findings: Findings) -> Fault | None:
    return _swapped(findings) or _shifted(findings) or _unlabelled(findings.errors)


def _swapped(findings: Findings) -> Fault | None:
    counts = findings.confusion
    for (a, b), count in counts.most_common():
        both = count + counts[b, a]
        if NOTHING in (a, b) or both < LEAST:
            continue
        if count > 2 * counts[a, a] and counts[b, a] > 2 * counts[b, b]:
            return (
                f"The classes {findings.classes[a]} and {findings.classes[b]} seem to be swapped: "
                f"{both} objects of one are detected as the other, and "
                f"{counts[a, a] + counts[b, b]} as their own.",
                "Check that these labels number their classes as the training labels do.",
            )
    return None


def _shifted(findings: Findings) -> Fault | None:
    """Nearly all boxes err in one direction, by more than their errors differ."""
    errors = findings.errors
    rows = np.isin(errors.kind, [Kind.RIGHT, Kind.LOCALISATION])
    rows &= errors.found.scores >= CONFIDENT
    if len(set(errors.target[rows])) < 4 * LEAST:
        return None
    labelled = centre_form(errors.truth.boxes[errors.target[rows]])
    gaps = labelled[:, :2] - centre_form(errors.found.boxes[rows])[:, :2]
    low, middle, high = np.quantile(gaps, [0.1, 0.5, 0.9], axis=0)
    if not ((low * high > 0) & (abs(middle) > 0.05 * np.median(labelled[:, 2:], 0))).any():
        return None
    return (
        f"The labelled boxes seem to be shifted: they lie about {middle[0]:+.1f} px in x and "
        f"{middle[1]:+.1f} px in y from the detected ones.",
        "Check how these labels were converted, and whether the images were cropped afterwards.",
    )


def _unlabelled(errors: Errors) -> Fault | None:
    kinds = errors.kind[sure(errors)]
    count = np.count_nonzero(kinds == Kind.BACKGROUND)
    if count < max(LEAST, UNLABELLED * len(kinds)) or np.sum(kinds == Kind.RIGHT) < 2 * count:
        return None
    return (
        f"Some labels may be missing: {count} of the {len(kinds)} surest detections lie where "
        "nothing is labelled.",
        "Look at the likeliest label mistakes below, and label the real objects among them.",
    )
