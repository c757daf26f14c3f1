"""`predict` on a video. OpenCV, which has its own FFmpeg, reads what we write."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

import lcbhd
from lcbhd import Detector, UserError
from lcbhd.cli import main
from lcbhd.files import read_json
from lcbhd.inference import video

FRAMES = [sample.image()[:47, :63] for sample in lcbhd.data.scenes(12, size=64).samples]


def write(path, frames=FRAMES, times=None, rotation=0):
    """Without loss, so that the frames that are read are these."""
    codec, pixel_format = ("ffv1", "bgr0") if path.suffix == ".mkv" else ("png", "rgb24")
    options = {"movflags": "faststart"} if path.suffix == ".mov" else {}
    with av.open(path, "w", options=options) as file:
        stream = file.add_stream(codec, 10, pix_fmt=pixel_format, time_base=Fraction(1, 10))
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.set_display_rotation(rotation)
        for pixels, time in zip(frames, times or range(len(frames)), strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))
            frame.pts = time
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def read(path):
    capture, frames, seconds = cv2.VideoCapture(str(path)), [], []
    while (frame := capture.read()[1]) is not None:
        frames.append(frame[..., ::-1])
        seconds.append(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
    return np.array(frames), seconds


def test_each_frame_gets_its_own_boxes_and_keeps_its_time(learnt, tmp_path):
    times = [0, 1, 2, 3, 5, 8, 9, 10, 20, 21, 22, 23]
    source, out = write(tmp_path / "flight: 图.MOV", times=times), tmp_path / "out"
    assert main(["predict", str(learnt.run.folder), str(source), "--out", str(out)]) == 0
    rows, detector = read_json(out / "detections.json"), Detector.load(learnt.run.folder)
    frames, seconds = read(out / "flight: 图.mp4")
    assert len(rows) > 5 and seconds == pytest.approx(np.divide(times, 10))
    for number, (pixels, drawn) in enumerate(zip(FRAMES, frames, strict=True), 1):
        found, own = detector(pixels, conf=0.25), [r for r in rows if r["image_id"] == number]
        assert [row["score"] for row in own] == pytest.approx(found.scores, abs=1e-5)
        assert all(row["time"] == pytest.approx(seconds[number - 1]) for row in own)
        wanted = np.array(video.annotate(pixels, found, detector.card.classes), int)
        assert abs(drawn - wanted).mean() < 4


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_a_phones_video_is_turned_upright(tmp_path, rotation):
    source = write(tmp_path / "phone.mov", rotation=rotation)
    first = next(iter(video.Reader(source))).pixels
    assert (first == read(source)[0][0]).all() and not np.array_equal(first, FRAMES[0])


def test_an_odd_size_is_padded(learnt, tmp_path):
    source = write(tmp_path / "odd.mov", [np.zeros((33, 641, 3), np.uint8)] * 2)
    out = lcbhd.predict(learnt.run.folder, source, tmp_path / "out", conf=1)
    assert read(out / "odd.mp4")[0].shape == (2, 34, 642, 3)
    assert read_json(out / "detections.json") == []


@pytest.mark.parametrize("content", [b"", b"no video", b"ffconcat version 1.0\nfile other.mov\n"])
def test_a_file_that_is_no_video_leaves_nothing(learnt, tmp_path, content):
    write(tmp_path / "other.mov")
    (source := tmp_path / "bad.mp4").write_bytes(content)
    with pytest.raises(UserError, match="bad.mp4"):
        lcbhd.predict(learnt.run.folder, source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("suffix", ["mov", "avi", "mkv"])
def test_a_video_that_is_cut_short_keeps_its_first_frames(learnt, tmp_path, suffix):
    source = write(tmp_path / f"cut.{suffix}")
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 2 // 3])
    with pytest.raises(UserError, match=r"(?s)cut\..*the other frames"):
        lcbhd.predict(learnt.run.folder, source, tmp_path / "out")
    assert 5 <= len(read(tmp_path / "out/cut.mp4")[0]) < len(FRAMES)
    assert read_json(tmp_path / "out/detections.json")


def test_the_frames_after_a_damaged_one_are_read(tmp_path):
    source = write(tmp_path / "v.mov")
    parts = source.read_bytes().split(b"\x89PNG")
    source.write_bytes(b"\x89PNG".join(parts[:5]) + b"????" + b"\x89PNG".join(parts[5:]))
    reader = video.Reader(source)
    times = [round(10 * frame.seconds) for frame in reader]
    assert times == [0, 1, 2, 3, *range(5, 12)] and "damaged" in reader.fault


def test_an_interrupted_video_detects_only_on_the_rest(learnt, tmp_path, monkeypatch):
    source, add, stream = write(tmp_path / "v.mov"), video.Writer.add, Detector.stream
    whole, seen = lcbhd.predict(learnt.run.folder, source, tmp_path / "whole"), []

    def stopping(self, frame, found):
        if frame.number == 7:
            raise KeyboardInterrupt
        add(self, frame, found)

    def counting(self, images, slice):
        return stream(self, (seen.append(1) or image for image in images), slice)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(video.Writer, "add", stopping)
        lcbhd.predict(learnt.run.folder, source, tmp_path / "out")
    monkeypatch.setattr(Detector, "stream", counting)
    out = lcbhd.predict(learnt.run.folder, source, tmp_path / "out")
    ours, theirs = ([r["score"] for r in read_json(x / "detections.json")] for x in (out, whole))
    assert len(seen) == 5 and ours == pytest.approx(theirs, abs=1e-5)
    assert abs(read(out / "v.mp4")[0].astype(int) - read(whole / "v.mp4")[0]).mean() < 0.5


def test_a_video_in_a_folder_is_named(learnt, tmp_path, capsys):
    write(tmp_path / "v.mov")
    assert main(["predict", str(learnt.run.folder), str(tmp_path)]) == 1
    assert "v.mov. Give each by itself" in capsys.readouterr().err
