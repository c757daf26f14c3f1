"""Aerial scenes: exact boxes, and classes that only the ground tells apart."""

import numpy as np
import pytest

from lcbhd import UserError
from lcbhd.data import scenes
from lcbhd.data.duplicates import leaks


def aerial(count, **dials):
    return scenes(count, look="aerial", **dials)


def region(box, before=0, after=0):
    (x0, y0), (x1, y1) = np.floor(box[:2] - before).clip(0), np.ceil(box[2:] + after)
    return np.s_[int(y0) : int(y1), int(x0) : int(x1)]


def test_contrast_changes_only_the_objects_and_their_shadows():
    for shown, hidden in zip(aerial(8).samples, aerial(9, contrast=0).samples, strict=False):
        changed = np.abs(shown.image().astype(int) - hidden.image()).max(2) > 1
        for box in shown.boxes:
            rows, columns = changed[region(box)].nonzero()
            assert (np.array([np.ptp(columns), np.ptp(rows)]) >= box[2:] - box[:2] - 2).all()
        for box in shown.boxes:
            changed[region(box, 1, 3)] = False
        assert not changed.any()


def test_boats_and_only_boats_are_on_water():
    data, seen = aerial(40, contrast=0), set()
    for sample in data.samples:
        for box, label in zip(sample.boxes, sample.labels, strict=True):
            red, _, blue = np.median(sample.image()[region(box)], axis=(0, 1))
            seen.add((data.classes[label], bool(blue > 1.8 * red)))
    assert seen == {("car", False), ("boat", True), ("plane", False)}


def test_the_dials_work_and_no_two_scenes_are_alike():
    noisy, exact = aerial(3, label_noise=np.eye(4)).samples[2], aerial(3).samples[2]
    assert np.array_equal(noisy.image(), exact.image()) and (noisy.boxes != exact.boxes).any()
    for sample in aerial(10, size=48, object_size=(8, 14), far_cue=True).samples:
        orange = (sample.image()[:8] == (235, 110, 30)).all(2).sum() >= 128
        assert set(sample.labels) == {0 if orange else 1}
    assert not leaks(aerial(150, size=64).splits)
    with pytest.raises(UserError, match="aerial"):
        scenes(1, look="arial")


@pytest.mark.parametrize("seed", range(20))
def test_any_sizes_give_a_scene(seed):
    rng = np.random.default_rng(seed)
    size, most = int(rng.integers(16, 200)), int(rng.integers(12))
    sides = np.sort(rng.uniform(2, size - 1, 2) / [1, 1 + seed % 4]).clip(2)
    (sample,) = aerial(1, size=size, objects=(0, most), object_size=(*sides,), seed=seed).samples
    assert sample.image().shape == (size, size, 3) and len(sample.labels) == len(sample.boxes)
