"""The four ways of counting AP. Lesson 11 works through them by hand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lcbhd.data import Sample
from lcbhd.detections import Detections
from lcbhd.metrics import curves
from lcbhd.metrics.evaluator import ANY, Evaluator
from lcbhd.metrics.matching import in_ignored
from lcbhd.runtime.errors import UserError, require_choice


@dataclass(frozen=True)
class Protocol:
    ap: Callable[[np.ndarray, np.ndarray], float]
    cap: int  # how many detections count
    cap_per: str = "image and class"
    recall_caps: tuple[int, ...] = ()
    sizes: dict[str, tuple[float, float]] = field(default_factory=dict)  # of √area, in pixels


PROTOCOLS = {
    "coco": Protocol(
        curves.sampled_ap, 100, recall_caps=(1, 10, 100),
        sizes={"s": (0, 32), "m": (32, 96), "l": (96, ANY)},
    ),
    "aitod": Protocol(
        curves.sampled_ap, 1500, recall_caps=(1, 100, 1500),
        sizes={"vt": (0, 8), "t": (8, 16), "s": (16, 32), "m": (32, ANY)},
    ),
    "visdrone": Protocol(curves.area_ap, 500, "image", recall_caps=(1, 10, 100, 500)),
    "ultralytics": Protocol(curves.trapezium_ap, 300, "image"),
}  # fmt: skip


def score(
    samples: Sequence[Sample],
    found: Sequence[Detections],
    classes: Sequence[str],
    protocol: str | None = None,
    *,
    default: str = "coco",
) -> dict[str, Any]:
    """Figures in percent. A size range or class with no object gets None, never a number.

    P and R are at IoU 0.5 and at `score_threshold`, the score that gives the best mean F1.
    A named `protocol` is followed exactly. Without one, `default` is followed, unless the ground
    truth itself exceeds its cap: then every detection counts, and `usual_cap` and `AR` are added.
    """
    exact, protocol = protocol is not None, default if protocol is None else protocol
    require_choice("protocol", protocol, PROTOCOLS)
    rules, ignored = PROTOCOLS[protocol], _counts(samples, found)
    images = list(zip(samples, found, strict=True))
    if len({type(sample.id) for sample in samples}) == 1:
        images.sort(key=lambda pair: pair[0].id or 0)  # pycocotools ranks equal scores by image id
    samples, found = without_ignored([s for s, _ in images], [d for _, d in images])
    if not any(len(sample.boxes) for sample in samples):
        raise UserError(f"None of the {len(samples)} images to score has a labelled object.")
    per_image, in_given_order = rules.cap_per == "image", protocol == "visdrone"
    evaluator = Evaluator(samples, found, len(classes), rules.ap, per_image, in_given_order)
    cap, fullest = rules.cap, evaluator.most_objects
    no_cap = max(fullest, int(evaluator.rank.max(initial=0)) + 1)
    if lifted := not exact and fullest > cap:
        cap = no_cap  # a cap of `fullest` would lose an object for each false positive
    elif protocol == "ultralytics":  # its validator raises the cap to fit the fullest image
        cap = max(cap, fullest)
    weights: np.ndarray = np.ones(len(classes))
    if protocol == "visdrone":  # its toolkit counts a class once for each image that holds it
        held = np.concatenate([np.unique(sample.labels) for sample in samples]).astype(int)
        weights = np.bincount(held, minlength=len(classes))

    def mean(table: np.ndarray) -> float | None:
        present = ~np.isnan(table[:, 0])
        if not present.any():
            return None
        return _percent(np.average(table[present].mean(1), weights=weights[present]))

    ap, recall, by_score = evaluator.tables(cap)
    sized = {name: evaluator.tables(cap, *sides) for name, sides in rules.sizes.items()}
    capped = {own: evaluator.tables(own)[1] if own < cap else recall for own in rules.recall_caps}
    could_match = (evaluator.rank[evaluator.pairs[0]] >= cap).any()
    gain = mean(evaluator.tables(no_cap)[0] - ap) if could_match else None
    best = curves.best_f1(*by_score[~np.isnan(ap[:, 0])].swapaxes(0, 1))
    tables = {"AP": ap, "AP50": ap[:, [0]], "AP75": ap[:, [5]]}
    at_best = {"P": by_score[:, 0, [best]], "R": by_score[:, 1, [best]]}
    return {
        "protocol": protocol,
        "cap": cap,
        "cap_per": rules.cap_per,
        "images": len(samples),
        "over_cap": int((evaluator.rank >= cap).sum()),
        "lost_AP": max(gain or 0.0, 0.0),
        **({"usual_cap": rules.cap, "AR": mean(recall)} if lifted else {}),
        "ignored": {
            "regions": sum(len(sample.ignored) for sample in samples),
            "crowds": sum(len(sample.crowds) for sample in samples),
            **{key: ignored[key] - left for key, left in _counts(samples, found).items()},
        },
        **{key: mean(table) for key, table in tables.items()},
        **{f"AP{name}": mean(table[0]) for name, table in sized.items()},
        **{f"AR{own}": mean(table) for own, table in capped.items()},
        **{f"AR{name}": mean(table[1]) for name, table in sized.items()},
        **{key: mean(table) for key, table in at_best.items()},
        "score_threshold": round(float(curves.SCORES[best]), 4),
        "classes": {
            name: {key: _percent(table[index].mean()) for key, table in (tables | at_best).items()}
            for index, name in enumerate(classes)
        },
    }


def coco_scores(
    samples: Sequence[Sample], found: Sequence[Detections], classes: Sequence[str]
) -> dict[str, Any]:
    return score(samples, found, classes, "coco")


def without_ignored(
    samples: Sequence[Sample], found: Sequence[Detections]
) -> tuple[list[Sample], list[Detections]]:
    """Without the objects and the detections that lie in ignored regions."""
    images = zip(samples, found, strict=True)
    kept = [d[~in_ignored(d.boxes, s)] if len(s.ignored) else d for s, d in images]
    return [_without_ignored(sample) for sample in samples], kept


def _without_ignored(sample: Sample) -> Sample:
    kept = ~in_ignored(sample.boxes, sample)
    areas = None if sample.areas is None else sample.areas[kept]
    return replace(sample, boxes=sample.boxes[kept], labels=sample.labels[kept], areas=areas)


def _counts(samples: Sequence[Sample], found: Sequence[Detections]) -> dict[str, int]:
    return {"objects": sum(len(s.boxes) for s in samples), "detections": sum(map(len, found))}


def _percent(value: float) -> float | None:
    return None if np.isnan(value) else round(100 * float(value), 4)
