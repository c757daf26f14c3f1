"""An exported model in ONNX Runtime beside `Detector`: AP and time on a dataset's test set."""

import argparse
import tempfile
import time
from pathlib import Path

import onnxruntime
from common import show

import lcbhd
from lcbhd.detections import Detections

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", help="trained on DATA")
    parser.add_argument("data")
    options = parser.parse_args()
    samples = (data := lcbhd.data.load(options.data)).split(data.reported)
    with tempfile.TemporaryDirectory() as folder:
        session = onnxruntime.InferenceSession(
            lcbhd.export(options.weights, Path(folder, "a.onnx"))
        )
    for name, detect in {
        "lcbhd": lcbhd.Detector.load(options.weights),
        "onnxruntime": lambda image: Detections(*session.run(None, {"image": image})),
    }.items():
        started = time.perf_counter()
        found = [detect(sample.image()) for sample in samples]
        row = {"runtime": name, "ms": 1e3 * (time.perf_counter() - started) / len(samples)}
        scores = lcbhd.metrics.score(samples, found, data.classes, default=data.protocol)
        show(row | {key: scores[key] for key in ("AP", "AP50")})
