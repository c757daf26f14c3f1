"""`predict` on a video against the network's own time, and its memory at two lengths.

The video shows the dataset's test images in turn. Each moves a little for ten frames.
"""

import argparse
import resource
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from unittest import mock

import av
import cv2
import numpy as np
from common import show

import lcbhd
from lcbhd.yolo.model import Model


def write(path, samples, size, count):
    images = (cv2.resize(sample.image(), size) for sample in cycle(samples))
    frames = (np.roll(image, 2 * step, 1) for image in images for step in range(10))
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", 25, {"preset": "veryfast"})
        stream.cctx.width, stream.cctx.height = size
        for pixels in islice(frames, count):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        file.mux(stream.encode())


def network_seconds(detector, image, repeats=30):
    """The forward passes for one frame, with nothing else running."""
    times, forward = [], Model.forward

    def timed(*arguments):
        started = time.perf_counter()
        output = forward(*arguments)
        times.append(time.perf_counter() - started)
        return output

    detector([image] * 3)
    with mock.patch.object(Model, "forward", timed):
        detector([image] * repeats)
    return sum(times) / repeats


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", help="of a YOLO")
    parser.add_argument("data")
    parser.add_argument("--size", type=int, nargs=2, help="default: the first image's")
    parser.add_argument("--frames", type=int, nargs="+", default=[100, 400])
    options = parser.parse_args()
    samples = (data := lcbhd.data.load(options.data)).split(data.reported)
    size = options.size or [samples[0].width // 2 * 2, samples[0].height // 2 * 2]
    detector, image = lcbhd.Detector.load(options.weights), cv2.resize(samples[0].image(), size)
    for count in options.frames:
        with tempfile.TemporaryDirectory() as folder:
            write(source := Path(folder, "in.mp4"), samples, size, count)
            before = network_seconds(detector, image)
            started = time.perf_counter()
            lcbhd.predict(options.weights, source, Path(folder, "out"))
            each = (time.perf_counter() - started) / count
        network = (before + network_seconds(detector, image)) / 2
        row = {"size": size, "frames": count, "ms": 1e3 * each, "network_ms": 1e3 * network}
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
        show(row | {"ratio": each / network, "peak_MB": peak})
