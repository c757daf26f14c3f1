"""Scores as text."""

from typing import Any

FIGURES = ["AP", "AP50", "AP75", "APvt", "APt", "APs", "APm", "APl"]
FIGURES += ["AR1", "AR10", "AR100", "AR500", "AR1500", "AR"]
NOTABLE_COST = 0.5  # points of AP; any cap cuts a few lucky detections with very low scores


def describe(scores: dict[str, Any]) -> str:
    """A few lines for a person to read. The scores of version 0.1 have only the first two."""
    shown = {key: scores[key] for key in FIGURES if key in scores}
    lines = [
        f"{scores['dataset']}, split {scores['split']}, {scores['images']} images; protocol "
        f"{scores['protocol']}, at most {scores['cap']} detections an "
        f"{scores.get('cap_per', 'image and class')}",
        "  ".join(f"{key} {'-' if v is None else format(v, '.1f')}" for key, v in shown.items()),
    ]
    if "P" in scores:
        text = "P {P:.1f}  R {R:.1f}, at IoU 0.5 and score {score_threshold:.3f}, where F1 is best"
        lines.append(text.format(**scores))
    if count := scores.get("sampled_from"):
        lines.append(f"These images are a random sample of {count}. `lcbhd eval` scores them all.")
    if count := scores.get("left_out_as_trained"):
        lines.append(f"Left out {count} more images: the model was trained on them, or on copies.")
    if count := scores.get("trained_on"):
        lines.append(f"The model was trained on {count} of these images, so this is no test score.")
    if "usual_cap" in scores:
        lines.append(
            f"The ground truth exceeds this protocol's usual cap of {scores['usual_cap']}, so "
            f"every detection counts. To keep that cap, use eval --protocol {scores['protocol']}."
        )
    if scores.get("lost_AP", 0) >= NOTABLE_COST:
        text = "The cap leaves out {over_cap} detections, which lowers AP by {lost_AP:.1f}."
        lines.append(text.format(**scores))
    ignored = scores.get("ignored", {})
    if ignored.get("regions"):
        text = "Left out in {regions} ignored regions: {detections} detections, {objects} objects"
        lines.append(text.format(**ignored))
    if ignored.get("crowds"):
        lines.append(f"In {ignored['crowds']} crowds, detections are neither right nor wrong")
    if (regions := scores.get("coverage")) and regions["matched"]:
        lines.append(
            f"Of {regions['matched']} matched ground-truth boxes (95% intervals over images):"
        )
        for kind in filter(regions.get, ("raw", "calibrated")):
            parts = (
                f"the {level}% region holds {held['percent']:.1f}%"
                + (" ({:.1f}-{:.1f})".format(*held["interval"]) if held["interval"] else "")
                for level, held in regions[kind].items()
            )
            lines.append(f"  {kind + ':':11} {'; '.join(parts)}")
    return "\n".join(lines)
