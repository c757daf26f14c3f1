"""The kinds of error, the causes that a report names, and its page."""

import base64
import csv
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import lcbhd
from lcbhd.cli import main
from lcbhd.data import Dataset, Sample
from lcbhd.detections import Detections
from lcbhd.metrics import score
from lcbhd.metrics.errors import Errors, Kind
from lcbhd.reports import Findings, Report, findings
from lcbhd.reports.findings import NOTHING
from lcbhd.reports.summary import sentences


def squares(lefts):
    return np.array([[left, 0, left + 10, 10] for left in lefts], float).reshape(-1, 4)


def image(boxes, labels, **more):
    return Sample("a", np.zeros((64, 64, 3), np.uint8), 999, 999, boxes, np.array(labels), **more)


def findings_of(samples, found, classes):
    data = Dataset("any", "samples", classes, [*range(len(classes))], samples, {"val": samples})
    return Findings("a model", data, "val", found)


def simulated(classes=3, images=40, seed=0, noise=1.0):
    """A good detector, with some faint false positives."""
    rng, samples, found = np.random.default_rng(seed), [], []
    for _ in range(images):
        low = np.mgrid[:240:60, :240:60].reshape(2, -1).T + rng.uniform(0, 20, (16, 2))
        boxes, labels = np.c_[low, low + rng.uniform(15, 30, (16, 2))], rng.integers(0, classes, 16)
        samples.append(image(boxes[:12], labels[:12]))
        scores = np.r_[rng.uniform(0.4, 0.95, 12), rng.uniform(0, 0.45, 4)]
        found.append(Detections(boxes + rng.normal(0, noise, boxes.shape), scores, labels))
    return samples, found


def test_a_case_worked_by_hand():
    """Class 0 has objects at 0, 100, 200 and 300. Class 1 has one at 400."""
    sample = image(squares([0, 100, 200, 300, 400]), [0, 0, 0, 0, 1])
    rows = [  # left, class, kind; a box 5 px to the side has an IoU of 1/3
        (500, 0, Kind.BACKGROUND),
        (0, 0, Kind.RIGHT),
        (1, 0, Kind.DUPLICATE),
        (105, 0, Kind.LOCALISATION),
        (200, 1, Kind.CLASS),
        (305, 1, Kind.BOTH),
        (400, 1, Kind.RIGHT),
    ]
    lefts, labels, kinds = zip(*rows, strict=True)
    found = Detections(squares(lefts), np.linspace(0.9, 0.3, 7), np.array(labels))
    errors = Errors([sample], [found])
    assert errors.kind.tolist() == [*kinds] and np.flatnonzero(errors.missed).tolist() == [3]
    # Class 0 reaches a recall of 1/4 at a precision of 1/2, which is 26 of COCO's 101 samples.
    zero, one = 26 / 2 / 101, 1 / 3
    mended = {
        Kind.LOCALISATION: (51 / 2 / 101, one),
        Kind.CLASS: ((26 / 2 + 25 * 2 / 5) / 101, 1 / 2),
        Kind.DUPLICATE: (zero, one),
        Kind.BOTH: (zero, 1 / 2),
        Kind.BACKGROUND: (26 / 101, one),
        Kind.MISSED: (34 / 2 / 101, one),
    }
    assert errors.lost() == pytest.approx(
        {k: 50 * (sum(v) - zero - one) for k, v in mended.items()}
    )


@pytest.mark.parametrize("seed", range(10))
def test_kinds_agree_with_every_pair_of_boxes_and_ap50_with_the_protocol(seed):
    from pycocotools.mask import iou

    rng = np.random.default_rng(seed)
    objects, boxes = (
        np.c_[rng.uniform(0, 60, (n, 2)), rng.uniform(3, 40, (n, 2))] for n in (9, 90)
    )
    found = Detections.from_table(np.c_[boxes, np.linspace(1, 0.1, 90), rng.integers(0, 3, 90)])
    sample = image(np.c_[objects[:, :2], objects[:, :2] + objects[:, 2:]], rng.integers(0, 2, 9))
    errors, overlaps = Errors([sample], [found]), iou(boxes, objects, [0] * 9)
    assert errors.ap50() == pytest.approx(score([sample], [found], [*"abc"])["AP50"], abs=1e-3)
    for kind, label, row in zip(errors.kind, found.labels, overlaps, strict=True):
        own, other = (row[(sample.labels == label) == same].max(initial=0) for same in (1, 0))
        fits = [0.1 <= own < 0.5, other >= 0.5, own >= 0.5, other >= 0.1, True]
        assert kind == Kind.LOCALISATION + fits.index(True) or (kind == Kind.RIGHT and own >= 0.5)


def test_crowds_and_ignored_regions_hold_no_errors():
    places = {"crowds": squares([100]), "crowd_labels": np.array([0]), "ignored": squares([200])}
    found = Detections(squares([100, 200, 0]), np.array([0.9, 0.8, 0.7]), np.zeros(3, int))
    made = findings_of([image(squares([0]), [0], **places)], [found], ["a"])
    assert not any(made.lost.values()) and made.confusion == {(0, 0): 1}


FAULTS = {
    "classes a and b seem to be swapped|classes b and a": lambda s, _: replace(
        s, labels=np.array([1, 0, 2])[s.labels]
    ),
    r"shifted: they lie about \+4\.\d px in x": lambda s, _: replace(
        s, boxes=s.boxes + [4.5, 0, 4.5, 0]
    ),
    "labels may be missing": lambda s, kept: replace(s, boxes=s.boxes[kept], labels=s.labels[kept]),
    "limited most by how tightly": lambda s, _: s,
}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("cause", FAULTS)
def test_the_first_sentences_name_a_planted_fault(cause, seed):
    (samples, found), rng = simulated(seed=seed), np.random.default_rng(seed)
    samples = [FAULTS[cause](sample, rng.random(12) > 0.1) for sample in samples]
    assert re.search(cause, sentences(findings_of(samples, found, [*"abc"]))[1])


def test_the_matrix_and_the_sizes_count_each_object_and_each_box_once(monkeypatch):
    monkeypatch.setattr(findings, "IMAGES", 20)
    samples, found = simulated(noise=4)
    made = findings_of(samples, [replace(d, labels=d.labels % 2) for d in found], [*"abc"])
    objects, boxes = (
        sum(count for pair, count in made.confusion.items() if pair[side] != NOTHING)
        for side in (0, 1)
    )
    assert objects == sum(row["objects"] for row in made.by_size) == 20 * 12
    assert boxes == sum(len(d.above(made.scores["score_threshold"])) for d in found[::2])
    assert made.confusion[2, 0] > made.confusion[2, 2] == 0 and made.scores["images"] == 40


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.words = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.words += data


@pytest.mark.parametrize("classes", [1, 3, 1000])
@pytest.mark.parametrize("detects", [True, False])
def test_odd_input_gives_a_page_and_names_stay_text(classes, detects, tmp_path):
    names = ["<i>", "=1+1", r"_$\frac$ 車", *map(str, range(997))][:classes]
    samples, found = simulated(classes, noise=3)
    made = findings_of(samples, found if detects else [Detections.none()] * 40, names)
    file = Report([made]).save(tmp_path / "report.html")
    page = Page(file.read_text("utf-8"))
    assert "i" not in page.tags and file.stat().st_size < 5e6
    assert all(row["name"] in page.words for row in made.by_class)
    assert ("finds almost nothing" in page.words) != detects and "nan" not in page.words.split()
    assert page.sources and all(source.startswith("data:image/") for source in page.sources)
    charts = [base64.b64decode(s.partition(",")[2]) for s in page.sources if "svg+xml" in s]
    words = {text for chart in charts for text in ElementTree.fromstring(chart).itertext()}
    assert classes != 3 or {*names} <= words


def test_a_run_leaves_the_report_that_the_command_redraws(learnt, tmp_path, capsys):
    run, out = learnt.run, tmp_path / "out"
    rows = list(csv.DictReader(run.history_file.read_text().splitlines()))
    assert [float(row["box_loss"]) for row in rows] == [
        r["box_loss"] for r in run.metrics["history"]
    ]
    assert 0 < float(rows[-1]["lr"]) < float(rows[1]["lr"]) <= run.plan["recipe"]["lr0"]
    again = lcbhd.report(run.folder, learnt.data)
    assert " ".join(sentences(again.runs[0])) in Page(run.report.read_text("utf-8")).words
    assert "Confusion" in again["confusion"] and "Classes" not in again["confusion"]
    words = ["report", str(run.folder), str(run.weights), "--data", str(learnt.data), "--out"]
    assert main([*words, str(out)]) == 0
    assert Page((out / "report.html").read_text("utf-8")).words.count("Confusion matrix") == 2
    assert main([*words, str(out)]) != 0 and "not an empty folder" in capsys.readouterr().err
