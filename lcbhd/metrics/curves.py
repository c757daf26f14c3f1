"""From one class's verdicts, best score first, to the figures of its precision-recall curve."""

import numpy as np

RECALLS = np.linspace(0, 1, 101)
SCORES = np.linspace(0, 1, 1000)


def curve(right: np.ndarray, objects: int) -> tuple[np.ndarray, np.ndarray]:
    """Recall and precision after each detection."""
    hits = right.cumsum()
    return hits / objects, hits / np.arange(1, len(right) + 1)


def envelope(precision: np.ndarray) -> np.ndarray:
    """The best precision from here on."""
    return np.maximum.accumulate(precision[::-1])[::-1]


def sampled_ap(recall: np.ndarray, precision: np.ndarray) -> float:
    """COCO's: the envelope's mean at 101 recalls, with 0 at those never reached."""
    return np.append(envelope(precision), 0)[recall.searchsorted(RECALLS)].mean()


def area_ap(recall: np.ndarray, precision: np.ndarray) -> float:
    """VisDrone's: the whole area under the envelope."""
    return (np.diff(recall, prepend=0) * envelope(precision)).sum()


def trapezium_ap(recall: np.ndarray, precision: np.ndarray) -> float:
    """Ultralytics 8.4.190's: 100 trapezia under an envelope that ends at 0, so 0.995 at best."""
    if not len(recall):
        return 0.0
    heights = np.interp(
        RECALLS, np.r_[0, recall, recall[-1], 1], envelope(np.r_[1, precision, 0, 0])
    )
    return (heights[1:] + heights[:-1]).mean() / 2


def by_score(right: np.ndarray, scores: np.ndarray, objects: int) -> np.ndarray:
    """(2, 1000): precision and recall at each of SCORES, interpolated as Ultralytics does."""
    if not len(right):
        return np.zeros((2, len(SCORES)))
    recall, precision = curve(right, objects)
    ends = ((precision, 1), (recall, 0))
    return np.array([np.interp(-SCORES, -scores, values, left=start) for values, start in ends])


def best_f1(precision: np.ndarray, recall: np.ndarray) -> int:
    """Where in SCORES the classes' mean F1 peaks, after Ultralytics' smoothing over ±0.05."""
    f1 = (2 * precision * recall / (precision + recall + 1e-16)).mean(0)
    return int(np.convolve(np.pad(f1, 50, "edge"), np.ones(101) / 101, "valid").argmax())
