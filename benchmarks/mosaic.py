"""A mosaic of test images with no option: AP, calibration and time, beside SAHI where installed.

SAHI gets the same network and its own defaults, with slices at the training scale. It is run
with all our boxes, and with only those that score 0.05, which spares its merging most of the work.
"""

import argparse
import time
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
from common import show

import lcbhd
from lcbhd.data import Sample
from lcbhd.data.images import GREY, resize
from lcbhd.detections import LOWEST_SCORE, Detections
from lcbhd.metrics import coverage, score


def mosaic(samples, long_side, megapixels):
    """Rows of images, each as long as `long_side` says. Returns it and the images that it holds."""
    side = round(1000 * megapixels**0.5)
    pixels, boxes, used = np.full((side, side, 3), GREY, np.uint8), [], []
    left = top = bottom = 0
    for sample in samples:
        image = resize(sample.image(), long_side(max(sample.width, sample.height)))
        height, width = image.shape[:2]
        if left + width > side:
            left, top = 0, bottom
        if top + height <= side:
            pixels[top : top + height, left : left + width] = image
            boxes.append(sample.boxes * width / sample.width + [left, top, left, top])
            used.append(replace(sample, ignored=np.zeros((0, 4))))
            left, bottom = left + width, max(bottom, top + height)
    labels = np.concatenate([sample.labels for sample in used])
    return Sample("mosaic", pixels, side, side, np.vstack(boxes), labels), used


def by_sahi(detector, image, side, lowest):
    from sahi.models.base import DetectionModel
    from sahi.predict import get_sliced_prediction
    from sahi.prediction import ObjectPrediction

    plain = lcbhd.Detector(detector.model, replace(detector.card, scale=None))  # it never tiles

    class Ours(DetectionModel):
        def perform_inference(self, image):
            self._original_predictions = plain(image).above(lowest)

        def _create_object_prediction_list_from_original_predictions(
            self, shift_amount_list=None, full_shape_list=None
        ):
            found = self._original_predictions
            place = {"shift_amount": np.ravel(shift_amount_list).tolist()}
            rows = zip(found.boxes.tolist(), found.labels.tolist(), found.scores, strict=True)
            self._object_prediction_list_per_image = [
                [ObjectPrediction(box, n, str(n), score=float(s), **place) for box, n, s in rows]
            ]

    model = Ours(confidence_threshold=lowest, device="cpu", load_at_init=False)
    found = get_sliced_prediction(image, model, side, side, verbose=0).object_prediction_list
    rows = [[*each.bbox.to_xywh(), each.score.value, each.category.id] for each in found]
    return Detections.from_table(np.array(sorted(rows, key=lambda row: -row[4])))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights")
    parser.add_argument("data")
    parser.add_argument("--split", help="default: the test set")
    parser.add_argument("--megapixels", type=float, default=30)
    options = parser.parse_args()
    detector, data = lcbhd.Detector.load(options.weights), lcbhd.data.load(options.data)
    scale, typical = detector.card.scale, round(detector.card.imgsz / detector.card.scale.zoom)
    samples = data.split(options.split or data.reported)
    samples = [samples[i] for i in np.random.default_rng(0).permutation(len(samples))]
    large, used = mosaic(
        samples, lambda own: own if scale.one_factor else typical, options.megapixels
    )
    ways = {
        "one by one": (used, lambda: detector.on_samples(used, quiet=True)),
        "mosaic": ([large], lambda: [detector(large.source)]),
        f"mosaic, slice={typical}": ([large], lambda: [detector(large.source, slice=typical)]),
    }
    for lowest in (LOWEST_SCORE, 0.05) if find_spec("sahi") else ():
        ways[f"SAHI from {lowest}"] = (
            [large],
            lambda lowest=lowest: [by_sahi(detector, large.source, typical, lowest)],
        )
    if find_spec("sahi"):  # imports and compilation are not timed, for either
        by_sahi(detector, large.source[: 2 * typical, :typical], typical, LOWEST_SCORE)
    print(f"{len(used)} images, {len(large.boxes)} objects")
    for name, (truth, run) in ways.items():
        started = time.process_time()
        found = run()
        row = {"way": name, "cpu_s": time.process_time() - started}
        row["AP"] = score(truth, found, data.classes, "aitod")["AP"]
        if found[0].calibration is not None:
            regions = coverage(truth, found)["calibrated"]
            row |= {f"holds_{level}": held["percent"] for level, held in regions.items()}
        show(row)
