"""`lcbhd predict` on a video: an annotated copy, and each frame's detections."""

from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np

from lcbhd.detections import Detections, results
from lcbhd.drawing import annotate
from lcbhd.files import write_atomically
from lcbhd.inference import folders, journal
from lcbhd.inference.detector import Detector
from lcbhd.runtime import progress
from lcbhd.runtime.errors import UserError

TICK = Fraction(1, 90_000)  # of a second, in the times of the frames that are written
# FFmpeg also reads playlists, which would make it open other files and addresses.
FORMATS = "asf,avi,flv,m4v,matroska,mov,mpeg,mpegts,mpegvideo"
STATED = ("matroska", "mov")  # these record their length, where others leave it to be guessed


class Frame(NamedTuple):
    number: int  # from 1
    seconds: float
    pixels: np.ndarray


class Reader:
    """A video's frames, upright. Damaged ones are passed over, and `fault` says so."""

    def __init__(self, path: Path) -> None:
        self.path, self.fault = path, ""
        try:
            self.container: Any = av.open(path.absolute(), options={"format_whitelist": FORMATS})
        except av.FFmpegError as error:
            raise UserError(f"Cannot read {path} as a video: {error.strerror}.") from None
        if not self.container.streams.video:
            self.container.close()
            raise UserError(f"{path} holds no video frames.")
        self.stream = self.container.streams.video[0]
        self.rate: Any = self.stream.guessed_rate or Fraction(25)

    def __iter__(self) -> Iterator[Frame]:
        start, seconds = None, -1 / float(self.rate)
        for number, frame in enumerate(self._decoded(), 1):
            start = frame.time if start is None else start
            # The frame's own time, unless the file's times are absent or out of order.
            own = -1 if frame.time is None else frame.time - (start or 0)
            seconds = own if own > seconds + 2 * TICK else seconds + 1 / float(self.rate)
            pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
            yield Frame(number, seconds, pixels)

    def _decoded(self) -> Iterator[Any]:
        end = 0.0
        try:
            for packet in self.container.demux():  # with the sound, which may last longer
                if packet.pts is not None:
                    end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                try:
                    yield from packet.decode() if packet.stream.index == self.stream.index else ()
                except av.FFmpegError:
                    self._damage(end)
                if packet.is_corrupt:
                    self._damage(end)
        except av.FFmpegError:
            self._damage(end)
        stated = (self.container.duration or 0) / av.time_base
        if (
            self.container.format.name.startswith(STATED)
            and end + 3 / float(self.rate) < 0.98 * stated
        ):
            self.fault = f"{self.path} ends after {end:.1f} of its {stated:.1f} s."

    def _damage(self, seconds: float) -> None:
        self.fault = self.fault or f"{self.path} is damaged, first at about {seconds:.1f} s."


class Writer:
    """H.264 in MP4, which browsers play."""

    def __init__(self, container: Any, rate: Fraction, classes: list[str]) -> None:
        # Encoding in the background is slower: torch's threads then wait for each other.
        options = {"preset": "ultrafast", "tune": "zerolatency"}
        self.container, self.classes = container, classes
        self.stream = container.add_stream("libx264", rate, options)
        self.stream.cctx.time_base = TICK

    def add(self, frame: Frame, found: Detections) -> None:
        drawn = np.asarray(annotate(frame.pixels, found, self.classes))
        if any(odd := np.remainder(drawn.shape[:2], 2).tolist()):  # H.264 needs even sides
            drawn = cv2.copyMakeBorder(drawn, 0, odd[0], 0, odd[1], cv2.BORDER_REPLICATE)
        if frame.number == 1:
            self.stream.cctx.height, self.stream.cctx.width = drawn.shape[:2]
            self.stream.cctx.colorspace = 6  # BT.601, in which OpenCV converts
        planes = cv2.cvtColor(drawn, cv2.COLOR_RGB2YUV_I420)
        encoded = av.VideoFrame.from_ndarray(planes, "yuv420p")
        encoded.pts, encoded.time_base = round(frame.seconds / TICK), TICK
        self.container.mux(self.stream.encode(encoded))

    def flush(self) -> None:
        self.container.mux(self.stream.encode())


def predict_video(
    detector: Detector, path: Path, out: str | Path | None, slice: int | None, job: list[object]
) -> Path:
    """An interrupted job draws its earlier frames again, from the stored detections."""
    reader, card = Reader(path), detector.card
    with reader.container:
        frames = iter(reader)
        if (first := next(frames, None)) is None:
            raise UserError(reader.fault or f"{path} holds no video frames.")
        job = [*job, path.stat().st_mtime_ns]
        with folders.claimed(out, job) as folder, journal.start(folder, job) as file:
            done, partial = journal.Journal(file), folder / ".video.partial"
            options = {"unit": "frame", "total": reader.stream.frames or None}
            shown = progress.bar(chain([first], frames), "Detecting", **options)
            with av.open(partial.absolute(), "w", "mp4") as container:
                writer = Writer(container, reader.rate, card.classes)
                for frame, found in _detected(detector, iter(shown), slice, done):
                    if frame.number not in done:
                        rows = found.to_coco(frame.number, path.name, card.class_ids, card.classes)
                        done.add(frame.number, [[row | {"time": frame.seconds} for row in rows]])
                    writer.add(frame, found)
                writer.flush()
            partial.replace(folder / f"{path.stem}.mp4")
            write_atomically(folder / results.FILE_NAME, done.as_json(range(1, frame.number + 1)))
            file.close()  # Windows removes no open file
            (folder / journal.FILE_NAME).unlink()
    if reader.fault:
        raise UserError(f"{reader.fault}\nThe results for the other frames are in {folder}.")
    return folder


def _detected(
    detector: Detector, frames: Iterator[Frame], slice: int | None, done: journal.Journal
) -> Iterator[tuple[Frame, Detections]]:
    waiting: deque[Frame] = deque()  # read, and not yet detected on

    def read(frame: Frame) -> np.ndarray:
        waiting.append(frame)
        return frame.pixels

    for frame in frames:
        if frame.number in done:
            yield frame, Detections.from_coco(done.rows(frame.number), detector.card.class_ids)
            continue
        for found in detector.stream(map(read, chain([frame], frames)), slice):
            yield waiting.popleft(), found
